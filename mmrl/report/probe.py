"""The page of `mmrl data probe`."""

from collections.abc import Sequence
from pathlib import Path

from mmrl.ownership import Ledger
from mmrl.report.answers import Illustrator, key_to
from mmrl.report.page import aside, heading, notice, paragraph, write_page
from mmrl.report.rollouts import commonest
from mmrl.scoring.rollout_log import RolloutLog

MOST_SHOWN, ANSWERS_SHOWN = 60, 2


def write_probe_page(
    path: Path,
    title: str,
    summary: Sequence[str],
    warnings: Sequence[str],
    suspects: Sequence[Sequence[RolloutLog]],
    illustrator: Illustrator,
) -> None:
    """`suspects` has each record's answers."""
    cases = [illustrator.case(*commonest(rows, ANSWERS_SHOWN)) for rows in suspects]
    caveat = "The model's answers are furthest from these labels. A record that is only hard looks the same to it."
    parts = [*map(paragraph, summary), *map(notice, warnings), heading("Most likely mislabelled")]
    parts += [aside(caveat if cases else "The model doubts no label."), key_to(cases)]
    write_page(path, "probe", title, [*parts, *cases], Ledger.in_cache())
