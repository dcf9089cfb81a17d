"""What the experiments share: a tiny model's settings, and folders that let them resume."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mmrl
from mmrl.datasets.generation import generate_dataset
from mmrl.files import json_line, read_whole_lines, write_file
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.registry import load_task
from mmrl.training.result import TrainingResult

Figures = dict[str, dict[str, float]]  # by variant
HELD_OUT = 400
UNTRAINED = "tiny-qwen3-vl"


def imitating(steps: int, lr: float = 1e-3, **train: Any) -> dict[str, Any]:
    return {"method": "sft", "steps": steps, "prompts_per_step": 16, "lr": lr, "warmup_steps": steps // 20} | train


def reinforcing(method: str, steps: int, lr: float = 1.5e-4, **train: Any) -> dict[str, Any]:
    return imitating(steps, lr, method=method, prompts_per_step=8, schedule="linear") | train


@dataclass(frozen=True)
class Trial:
    out: Path
    name: str
    seed: int

    @property
    def folder(self) -> Path:
        return self.out / self.name / str(self.seed)

    def shared(self, name: str | None = None) -> "Trial":
        """For a cold start, which is the same for every seed."""
        return Trial(self.out, f"{name or self.name}-start", 1000)

    def data(self, task: str, count: int, use: str, **options: Any) -> str:
        if not (path := self.folder / f"{use}-data/data.jsonl").exists():
            generate_dataset(load_task(task, options), count, path.parent, f"{self.seed} {use}")
        return str(path)

    def rewritten(self, path: str, use: str, rows: list[dict[str, Any]]) -> str:
        """Beside the file, so that its pictures' paths hold."""
        write_file(other := Path(path).with_name(f"{use}.jsonl"), map(json_line, rows))
        return str(other)

    def train(
        self, name: str, model: object, data: Mapping[str, Any] | list, train: Mapping[str, Any], **sections: Any
    ) -> TrainingResult:
        # A model without language has no use for the instruction, and learns two digits sooner than three.
        entries = [
            {"name": "d", "template": "{question}"} | own for own in (data if isinstance(data, list) else [data])
        ]
        config = {
            "output": str(self.folder / name.replace(" ", "-")),
            "seed": self.seed,
            "model": {"name": str(model), "train_vision": True, "coords": "pixels"},
            "media": {"max_pixels": 96 * 96},
            "data": entries,
            "train": {"eval_every": 0, "save_every": 10_000} | dict(train),
        }
        if (run := RunFolder(Path(config["output"]))).report.exists():
            return TrainingResult(run.path, run.metrics(), str(model), None)
        return mmrl.train(config | sections)


def records(path: str) -> list[dict[str, Any]]:
    return read_whole_lines(Path(path))


def pictures(path: str) -> list[Path]:
    return [Path(path).parent / row["image"] for row in records(path)]


def figures(scores: Mapping[str, float], *names: str) -> dict[str, float]:
    return {name: scores[f"d/{name}"] for name in names}
