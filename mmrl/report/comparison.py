"""The page of `mmrl compare`."""

from collections.abc import Mapping
from pathlib import Path

from markupsafe import Markup

from mmrl.ownership import Ledger
from mmrl.report.lines import line_chart, palette
from mmrl.report.page import aside, element, legend, require_page_name, table, write_page
from mmrl.runs.comparison import COSTS, Comparison

KIND = "comparison"


def write_comparison(path: Path, comparison: Comparison) -> None:
    require_page_name(path, KIND, "--out")
    header, *rows = comparison.table()
    colours = palette(variant.name for variant in comparison.variants)
    costs = [name for name in COSTS if any(any(v.costs.get(name, {}).values()) for v in comparison.variants)]
    plots = [_plot(comparison, axis, colours) for axis in ("step", *costs)]
    parts = [
        table(header, rows),
        *map(aside, comparison.notes),
        legend(colours),
        element("div", "charts large", *plots),
    ]
    write_page(path, KIND, "Comparison", parts, Ledger.in_cache())


def _plot(comparison: Comparison, axis: str, colours: Mapping[str, str]) -> Markup:
    """The score against the step, or against one of the costs."""
    curves = {
        variant.name: [(step if axis == "step" else variant.costs[axis][step], y) for step, y in variant.curve.items()]
        for variant in comparison.variants
        if axis == "step" or axis in variant.costs
    }
    lines = {name: [(x, y.mean) for x, y in curve] for name, curve in curves.items()}
    bands = {name: [(x, *y.interval) for x, y in curve if y.interval] for name, curve in curves.items()}
    return line_chart(f"{comparison.metric}, by {axis}", (axis.capitalize(), "score"), lines, colours, bands)
