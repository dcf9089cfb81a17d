"""The parts of a report. Whatever is not one of them is escaped."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from mmrl import files

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; font-size: 1.2rem }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem 1.2rem .3rem 0; border-bottom: 1px solid #d9dee3; text-align: left }
"""
PAGE = Markup(
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
    "<title>{0}</title><style>{1}</style><h1>{0}</h1>{2}</html>"
)
CHART_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def write_page(path: Path, title: str, parts: Iterable[str]) -> None:
    files.write_text(path, PAGE.format(title, Markup(STYLE), Markup("\n").join(parts)))


def heading(text: str) -> Markup:
    return Markup("<h2>{}</h2>").format(text)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    def line(cell: str, values: Sequence[object]) -> Markup:
        texts = (f"{value:.3f}" if isinstance(value, float) else value for value in values)
        return Markup("<tr>{}</tr>").format(Markup().join(Markup("<{0}>{1}</{0}>").format(cell, t) for t in texts))

    lines = Markup().join([line("th", header), *(line("td", row) for row in rows)])
    return Markup('<div class="table"><table>{}</table></div>').format(lines)


@contextmanager
def chart(parts: list[str], description: str, width: float, height: float) -> Iterator[Any]:
    """Axes to draw on. The picture is then added to `parts`."""
    with matplotlib.rc_context(CHART_STYLE):
        figure, picture = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        yield figure.subplots()
        figure.savefig(picture, format="svg", metadata={"Date": None})
    source = base64.b64encode(picture.getvalue()).decode()
    parts.append(Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, source))
