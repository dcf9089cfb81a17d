"""The report of a run on several datasets or levels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmrl.report.page import chart, heading, table, write_page


def write_run_report(path: Path, metrics: Sequence[Mapping[str, Any]]) -> None:
    def names(prefix: str, suffix: str = "") -> list[str]:
        keys = (key for row in metrics for key in row if key.startswith(prefix) and key.endswith(suffix))
        return [key.removeprefix(prefix).removesuffix(suffix) for key in dict.fromkeys(keys)]

    def series(key: str) -> list[tuple[int, float]]:
        return [(row["step"], row[key]) for row in metrics if row.get(key) is not None]

    arms = names("share/")
    parts: list[str] = [heading("Weights over time")]
    steps = [row for row in metrics if row["step"]]
    with chart(parts, "Each dataset's chance of being drawn, by step", 8, 3) as axes:
        shares = [[row.get(f"share/{arm}", 0) for row in steps] for arm in arms]
        areas = axes.stackplot([row["step"] for row in steps], shares, step="mid")
        axes.set(xlabel="Step", ylabel="Share of the draws", ylim=(0, 1), xmargin=0)
        axes.figure.legend(areas, arms, loc="outside right center", frameon=False, reverse=True)
    if rewarded := names("data/", "/reward"):
        parts.append(heading("Reward by dataset"))
        with chart(parts, "Each dataset's mean reward, by step", 8, 3) as axes:
            lines = [axes.plot(*zip(*series(f"data/{name}/reward"), strict=True), linewidth=1)[0] for name in rewarded]
            axes.set(xlabel="Step", ylabel="Reward", xmargin=0)
            axes.figure.legend(lines, rewarded, loc="outside right center", frameon=False)
    if evaluated := names("eval/"):
        rows = ([name, series(f"eval/{name}")[0][1], series(f"eval/{name}")[-1][1]] for name in evaluated)
        parts += [heading("Held-out scores"), table(["Metric", "First", "Last"], rows)]
    write_page(path, f"Run {path.absolute().parent.name}", parts)
