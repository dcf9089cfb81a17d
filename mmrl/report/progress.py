"""A table of how far held-out scores have moved."""

from collections.abc import Sequence

from markupsafe import Markup

from mmrl.report.page import aside, element, table
from mmrl.runs.progress import Progress

HEADER = ("Held out", "Steps", "Score", "Gain [95% interval]", "Constant answer")


def progress_table(rows: Sequence[tuple[str, Progress]]) -> Markup:
    """Each row has a title, which may be empty."""
    if not rows:
        return aside("No held-out score has been logged.")

    def cells(title: str, own: Progress) -> list[str | float]:
        scored = element("span", "quiet", f"{own.dataset}: {own.metric}" + f", {own.count:,} samples" * (own.count > 1))
        named = element("strong", "", title) + " " + scored
        return [named, own.steps, own.scores, own.gain, "" if own.constant is None else own.constant]

    return element("div", "progress", table(HEADER, (cells(*row) for row in rows)))
