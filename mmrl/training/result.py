"""What training returns."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmrl.config.schema import Source


@dataclass(frozen=True)
class TrainingResult:
    output: Path
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl
    base_model: str
    eval_example: tuple[str, Source] | None  # a task and data to evaluate it on
    interactive_task: str | None = None  # such a task cannot be predicted
    diagnoses: Sequence[str] = ()  # the faults that the last stage ended with

    @property
    def before(self) -> dict[str, float]:
        """The eval metrics at step 0, as "<dataset>/<metric>"."""
        return _evaluation(self.metrics[0]) if self.metrics[0]["step"] == 0 else {}

    @property
    def after(self) -> dict[str, float]:
        return _evaluation(self.metrics[-1])

    def summary(self) -> str:
        lines = [f"Trained for {self.metrics[-1]['step']} steps. The model is in {self.output / 'final'}."]
        for name, after in self.after.items():
            before = f"before {self.before[name]:.3f}, " if name in self.before else ""
            lines.append(f"  {name}: {before}after {after:.3f}")
        lines += [f"Warning: {diagnosis}" for diagnosis in self.diagnoses]
        lines.append(
            f"To look at it, open {self.output / 'report.html'}, or run: mmrl demo {shlex.quote(str(self.output))}"
        )
        command = ["predict", str(self.output), "FILES", "--out", "predictions.jsonl"]
        if self.interactive_task:
            command = ["eval", str(self.output), "--task", self.interactive_task, "--data", "RECORDS"]
        if self.eval_example:
            task, source = self.eval_example
            command = ["eval", str(self.output), "--task", task, *_data_options(source), "--baseline", self.base_model]
        return "\n".join([*lines, f"Next: mmrl {shlex.join(command)}"])


def _evaluation(row: dict[str, Any]) -> dict[str, float]:
    return {key.removeprefix("eval/"): value for key, value in row.items() if key.startswith("eval/")}


def _data_options(source: Source) -> list[str]:
    path = str(source.path)
    words = ["--data", min(path, os.path.relpath(path), key=len)]
    for name, value in source.model_dump(
        include={"format", "split", "subset", "images", "limit"}, exclude_none=True
    ).items():
        words += [f"--{name}", str(value)]
    return words + [word for field, column in source.columns.items() for word in ("--column", f"{field}={column}")]
