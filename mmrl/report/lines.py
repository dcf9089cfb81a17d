"""Line charts that tell their values under the pointer. They need no script, so reports have them too."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from mmrl.report.page import element, legend

COLOURS = ("#4c78e8", "#f28e2b", "#21a67a", "#d6479b", "#9467e0", "#c9a400", "#20b2d6", "#e05252", "#8c6d55", "#7d8590")
SMOOTHED_FROM, DOTTED_UP_TO = 30, 20  # points of a line
MOST_POINTS, MOST_READINGS = 400, 100
Points = Sequence[tuple[float, float]]


class Mark(NamedTuple):
    """An upright line, such as the start of a stage."""

    x: float
    text: str
    colour: str = "currentColor"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[float]

    def place(self, value: float) -> float:
        """In hundredths of its length."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def palette(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(COLOURS)))


def line_chart(
    title: str,
    labels: tuple[str, str],
    lines: Mapping[str, Points],
    colours: Mapping[str, str] | None = None,
    bands: Mapping[str, Sequence[tuple[float, float, float]]] | None = None,
    marks: Sequence[Mark] = (),
) -> Markup:
    """`labels` name the axes. There is a legend unless `colours` are given."""
    hues, bands, lines = colours or palette(lines), bands or {}, {name: own for name, own in lines.items() if own}
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    across = _horizontal(min(xs), max(xs))
    up = _vertical([*ys, *(end for band in bands.values() for _, *ends in band for end in ends)])

    def placed(points: Iterable[Sequence[float]]) -> str:
        return " ".join(f"{across.place(x):g},{100 - up.place(y):.2f}" for x, y in points)

    stroke = Markup('<polyline class="{}" stroke="{}" points="{}"/>')
    shapes = [stroke.format("grid", "", placed([(across.low, y), (across.high, y)])) for y in up.ticks]
    for name, band in bands.items():
        outline = [*((x, low) for x, low, _ in band), *((x, high) for x, _, high in reversed(band))]
        shapes.append(Markup('<polygon fill="{}" points="{}"/>').format(hues[name], placed(outline)))
    for name, points in lines.items():
        shapes += (stroke.format(kind, hues[name], placed(own)) for kind, own in _strokes(points))
    drawing = Markup('<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="{}">{}</svg>')
    frame = [
        drawing.format(f"A line chart: {title}", Markup().join(shapes)),
        *(Markup('<span class="x" style="left: {}%">{:,.0f}</span>').format(across.place(x), x) for x in across.ticks),
        *(Markup('<span class="y" style="bottom: {}%">{:.4g}</span>').format(up.place(y), y) for y in up.ticks),
        *_marks(marks, across),
        element("span", "x-label", labels[0]),
        element("span", "y-label", labels[1]),
        *_readings(labels[0], lines, hues, across),
    ]
    key = legend(hues) if colours is None and len(lines) > 1 else ""
    return element("figure", "plot", element("figcaption", "", title), element("div", "frame", *frame), key)


def _marks(marks: Sequence[Mark], across: Axis) -> Iterator[Markup]:
    """Each text is cut where the next begins."""
    shown = sorted(mark for mark in marks if across.low <= mark.x < across.high)
    edges = [*(across.place(mark.x) for mark in shown), 110]
    span = Markup('<span class="mark" style="left: {}%; max-width: {:.2f}%; border-color: {}">{}</span>')
    for mark, (start, end) in zip(shown, itertools.pairwise(edges), strict=True):
        yield span.format(start, end - start, mark.colour, mark.text)


def _horizontal(first: float, last: float) -> Axis:
    """From the step before the first, which is where its stage starts."""
    low, high = max(first - 1, 0), max(last, 1)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(low, high)
    return Axis(low, high, [x for x in ticks if low <= x <= high])


def _vertical(values: Sequence[float]) -> Axis:
    """It ends at ticks, so that no point lies beyond the outermost."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-3):
        low, high = min(low, 0), max(high, 1)
    ticks = [round(float(y), 12) + 0.0 for y in MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)]
    return Axis(ticks[0], ticks[-1], ticks)


def _strokes(points: Points) -> Iterator[tuple[str, Iterable[Sequence[float]]]]:
    """A long line is drawn faintly, under its moving mean. A line without length is a dot."""
    if len(points) < SMOOTHED_FROM:
        yield "line", points
        yield from (("dot", [point, point]) for point in points if len(points) <= DOTTED_UP_TO)
        return
    xs, ys = np.array(points, float).T
    window, kept = np.ones(len(xs) // 20 * 2 + 1), _thinned(len(xs), MOST_POINTS)
    means = np.convolve(ys, window, "same") / np.convolve(np.ones(len(xs)), window, "same")
    yield "faint", zip(xs[kept], ys[kept], strict=True)
    yield "line", zip(xs[kept], means[kept], strict=True)


def _thinned(count: int, most: int) -> list[int]:
    return [round(index) for index in np.linspace(0, count - 1, min(count, most))]


def _readings(label: str, lines: Mapping[str, Points], hues: Mapping[str, str], across: Axis) -> Iterator[Markup]:
    """Upright strips, each of which shows the values at one x when it is pointed at or tapped."""
    values = {name: dict(points) for name, points in lines.items()}
    every = sorted({x for own in values.values() for x in own})
    xs = [every[index] for index in _thinned(len(every), MOST_READINGS)]
    edges = [0, *(across.place((a + b) / 2) for a, b in itertools.pairwise(xs)), 100]
    strip = Markup(
        '<div class="reading" tabindex="-1" style="--from: {}%; --to: {}%; --at: {}%"><p class="{}">{}</p></div>'
    )
    entry = Markup('<span><i style="background: {}"></i>{}{}</span>')
    for x, ends in zip(xs, itertools.pairwise(edges), strict=True):
        known = {name: own[x] for name, own in values.items() if x in own}
        entries = (entry.format(hues[name], f"{name}: " * (len(lines) > 1), _value(y)) for name, y in known.items())
        text, at = Markup().join([element("b", "", f"{label} {x:,.0f}"), *entries]), across.place(x)
        yield strip.format(*ends, at, "left" if at > 50 else "right", text)


def _value(y: float) -> str:
    return f"{y:.2e}" if 0 < abs(y) < 0.01 else f"{y:.3f}"
