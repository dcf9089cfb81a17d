"""A run's folder, for looking at: finished or still training, where it was made or moved elsewhere."""

import bisect
import functools
import itertools
import os
import re
from pathlib import Path
from typing import Any

from mmrl import files
from mmrl.errors import UserError
from mmrl.media.probe import file_stamp
from mmrl.plugins import is_trusted
from mmrl.runs.diagnoses import Diagnosis, diagnose
from mmrl.runs.metrics import main_scores
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.registry import load_task
from mmrl.scoring.rollout_log import MetricsRow, RolloutLog
from mmrl.scoring.task import Task

OWN_MEDIA = re.compile(r".*/(data/[^/]+-(?:train|eval)-[0-9a-f]{6}/.*|views/[0-9a-f]{24}\.png)")


def is_run(path: Path) -> bool:
    return RunFolder(path).exists


class StoredRun:
    def __init__(self, path: Path, name: str = "") -> None:
        if not is_run(path):
            raise UserError(f"{path}: is not the folder of an mmrl run")
        self.folder = RunFolder(Path(os.path.abspath(path)))  # noqa: PTH100
        self.name = name or self.folder.path.name
        self.stages = self.folder.stages()
        # The step before each stage's first.
        self.stage_starts = [0, *itertools.accumulate(stage.train.steps for stage in self.stages[:-1])]
        self._places: list[str] = self.folder.record()["places"]
        self.stores_whole_questions = self.folder.record()["whole_questions"]
        self._tasks: dict[int, dict[str, Task[Any] | None]] = {}

    @property
    def stamp(self) -> str:
        """The stamp of metrics.jsonl, which changes with each step."""
        return file_stamp(str(self.folder.path / "metrics.jsonl"))

    def metrics(self) -> list[MetricsRow]:
        return _lines(self.folder.path / "metrics.jsonl", self.stamp)

    def rollouts(self, kind: str, step: int) -> list[RolloutLog]:
        return _lines(self.folder.rollouts_file(kind, step), self.rollouts_stamp(kind, step))

    def rollouts_stamp(self, kind: str, step: int) -> str:
        return file_stamp(str(self.folder.rollouts_file(kind, step)))

    def evaluations(self) -> list[MetricsRow]:
        """The lines of the steps that have held-out scores."""
        return list(filter(main_scores, self.metrics()))

    def rollouts_of(self, dataset: str, id_: str | int) -> dict[int, list[RolloutLog]]:
        """One training sample's, by step."""
        paths = {step: self.folder.rollouts_file("step", step) for step in self.folder.logged_steps("step")}
        found = {step: _lines_of(path, file_stamp(str(path)), dataset, id_) for step, path in paths.items()}
        return {step: rows for step, rows in found.items() if rows}

    def stage_at(self, step: int) -> int:
        return max(bisect.bisect_left(self.stage_starts, step) - 1, 0)

    def diagnoses(self) -> list[tuple[int, Diagnosis]]:
        """Each fault with its stage, as things stood at its end."""
        metrics = self.metrics()
        return [(index, found) for index in range(len(self.stages)) for found in diagnose(metrics, self.stages, index)]

    def tasks_at(self, step: int) -> dict[str, Task[Any] | None]:
        """The tasks of this step's stage, by dataset; None for a task that cannot be loaded here."""
        if (stage := self.stage_at(step)) not in self._tasks:
            named = zip(self.stages[stage].dataset_names, self.stages[stage].data, strict=True)
            self._tasks[stage] = {name: _task(dataset.task, dataset.task_options) for name, dataset in named}
        return self._tasks[stage]

    def located(self, row: RolloutLog) -> RolloutLog:
        row = row | {"images": list(map(self.locate, row["images"]))}
        return row | {"video": row["video"] | {"path": self.locate(row["video"]["path"])}} if "video" in row else row

    def locate(self, path: str) -> str:
        """Where a picture is now: in the run's folder, where it was, or moved together with the run."""
        inside = [self.folder.path / match[1]] if (match := OWN_MEDIA.fullmatch(path)) else []
        moved = [self.folder.path / os.path.relpath(path, place) for place in reversed(self._places)]
        return next((os.path.normpath(found) for found in (*inside, Path(path), *moved) if found.exists()), path)


@functools.lru_cache(maxsize=16)
def _lines(path: Path, _stamp: str) -> list[Any]:
    return files.read_whole_lines(path)


@functools.lru_cache(maxsize=2**15)
def _lines_of(path: Path, _stamp: str, dataset: str, id_: str | int) -> list[RolloutLog]:
    """Only the lines that hold the id are parsed, as a whole run's would take seconds."""
    mention, text = files.json_line({"id": id_})[1:-2].encode() + b",", path.read_bytes()
    lines = (line for line in text.split(b"\n")[:-1] if mention in line) if mention in text else ()
    rows = (files.parse_json(line.decode(), str(path)) for line in lines)
    return [row for row in rows if (row["dataset"], row["id"]) == (dataset, id_)]


def _task(name: str, options: dict[str, Any]) -> Task[Any] | None:
    """The task, if it is trusted and loads. Looking at someone's run must not run the code that it names."""
    try:
        return load_task(name, options) if is_trusted(name) else None
    except UserError:
        return None
