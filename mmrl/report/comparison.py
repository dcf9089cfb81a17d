"""The page of `mmrl compare`."""

from pathlib import Path

from mmrl.errors import UserError
from mmrl.evaluation.comparison import Comparison
from mmrl.report.charts import by_step
from mmrl.report.page import aside, is_page, table, write_page

KIND = "comparison"


def write_comparison(path: Path, comparison: Comparison) -> None:
    if path.suffix.lower() not in (".html", ".htm") or (path.exists() and not is_page(path, KIND)):
        raise UserError(f"{path}: --out should name an .html file that is new, or an earlier comparison")
    curves = {own.name: own.curve.items() for own in comparison.variants}
    lines = {name: [(step, own.mean) for step, own in curve] for name, curve in curves.items()}
    bands = {name: [(step, *own.interval) for step, own in curve if own.interval] for name, curve in curves.items()}
    header, *rows = comparison.table()
    plot = by_step(comparison.metric, lines, bands=bands, size=(8, 3.6))
    write_page(path, KIND, "Comparison", [table(header, rows), *map(aside, comparison.notes), plot])
