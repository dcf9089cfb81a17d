"""Charts by matplotlib, as pictures within a page. Their grey suits a light and a dark ground."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

GREY = "#7d8590"
STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("text.parse_math", "axes.spines.top", "axes.spines.right", "axes.formatter.useoffset"), False),
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "mmrl",
}


@contextmanager
def chart(parts: list[str], description: str, width: float, height: float) -> Iterator[Any]:
    """Axes to draw on. The picture is then added to `parts`."""
    with matplotlib.rc_context(STYLE):
        figure, picture = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
        yield figure.subplots()
        figure.savefig(picture, format="svg", metadata={"Date": None}, transparent=True)
    source = base64.b64encode(picture.getvalue()).decode()
    parts.append(Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, source))
