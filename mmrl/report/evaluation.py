"""The report of `mmrl eval`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from mmrl.evaluation.scores import Scores
from mmrl.report.answers import Illustrator
from mmrl.report.changes import changes, examples
from mmrl.report.page import aside, heading, is_page, table, write_page
from mmrl.scoring.answer_row import Row

KIND = "evaluation"


def write_evaluation_report(
    path: Path, title: str, scores: Scores, ours: Sequence[Row], theirs: Sequence[Row], illustrator: Illustrator
) -> None:
    """report.html beside it is a copy of the latest, unless that name is taken by something else."""
    header, *rows = scores.table()
    parts: list[str] = [
        aside(scores.headline),
        *(aside(f"In the data: {flaw}: {n}") for flaw, n in scores.flaws.items()),
    ]
    parts.append(table(header, rows))
    if scores.groups:
        header, *rows = scores.group_table()
        parts += [heading("By group"), table(header, rows)]
    parts += [heading("Examples"), *examples(changes(theirs, ours), illustrator, ["Baseline", "Model"])]
    write_page(path, KIND, title, parts)
    latest = path.with_name("report.html")
    if not latest.exists() or is_page(latest, KIND):
        shutil.copyfile(path, latest)
