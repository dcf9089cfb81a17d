"""A run's folder: who may write to it, whether a config belongs in it, and its logs."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from mmrl import files
from mmrl.config.plan import Plan, flatten
from mmrl.config.schema import Config
from mmrl.config.validation import validate
from mmrl.errors import UserError, brief
from mmrl.training.checkpoints import Checkpoints

Fingerprints = Mapping[str, list[dict[str, str]]]  # by kind, stage and dataset
OWN_NAMES = ("config.yaml", "metrics.jsonl", "rollouts", "checkpoints", "final", "report.html")
# Settings about where and how fast a run goes. Data is compared by content, so it may move.
MAY_CHANGE = re.compile(
    r"output|parallel|trackers.*|media\.(cache_mb|decode_seconds)|model\.(activation_checkpointing|device)"
    r"|judge\.(url|device|seconds|tries|concurrency)"
    r"|rollout\.(batch_size|engine|vllm\..*|max_staleness)"
    r"|train\.(steps|save_every|eval_every|keep_checkpoints|micro_batch_tokens|max_logprob_gap)"
    r"|data\.\d+\.((train|eval)\.(path|images)|task_options\.(browsers|deadline))"
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.final = path / "final"
        self.generated = path / "data"
        self._record = path / "run.json"
        self._metrics = path / "metrics.jsonl"
        self._rollouts = path / "rollouts"
        self.views = path / "views"
        self.engine = path / "vllm"
        self.judge = path / "judge"
        self.report = path / "report.html"

    @staticmethod
    def essence(stage: Config) -> list[tuple[str, Any]]:
        """The settings that decide what is learned, less those at their defaults, so that new ones change nothing."""
        given = flatten(stage.model_dump(mode="json", exclude_defaults=True))
        return [(key, value) for key, value in given.items() if value != {} and not MAY_CHANGE.fullmatch(key)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock if the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"{self.path}: is in use by another process. Wait for it, or set another output.") from None
        except OSError as error:
            raise UserError(f"output: {self.path} cannot be written to ({error.strerror})") from None
        try:
            yield
        finally:
            lock.release()

    def check_config(self, plan: Plan) -> None:
        """Refuse a folder that holds something else than this run."""
        if not self._record.exists():
            for name in OWN_NAMES:
                if (self.path / name).exists():
                    raise UserError(f"{self.path}: holds {name} but is not an mmrl run. Set another output.")
        elif self.final.exists() and not self.checkpoints.latest():
            raise UserError(f"{self.path}: is a finished run without checkpoints. To train on, give it as model.name.")
        elif self._has_trained():
            stored = [flatten(stage.model_dump(mode="json")) for stage in self.stages()]
            if differences := list(self._differences(stored, plan)):
                raise UserError(
                    f"{self.path}: holds a run with a different config ({'; '.join(differences[:5])}). "
                    "Set another output, or restore the setting to resume."
                )

    def check_data(self, fingerprints: Fingerprints) -> None:
        if not (self._record.exists() and self._has_trained()):
            return
        record, begun = self.record(), self._last_stage_begun() + 1
        for kind, stages in fingerprints.items():
            for before, now in zip(record.get(kind, [])[:begun], stages, strict=False):
                for name in (name for name in now if before.get(name) != now[name]):
                    raise UserError(
                        f"{self.path}: dataset {name} has changed since this run began. Set another output."
                    )

    def begin(self, plan: Plan, fingerprints: Fingerprints) -> None:
        """Record the config, and drop what was logged after the last checkpoint, as it will be done again."""
        self.check_data(fingerprints)
        stages = [stage.model_dump(mode="json") for stage in plan.stages]
        earlier = self.record().get("places", []) if self._record.exists() else []
        places = list(dict.fromkeys([*earlier, os.path.abspath(self.path)]))  # noqa: PTH100 (as its data's paths are)
        files.write_versioned(self._record, {"stages": stages, **fingerprints, "places": places})
        files.write_text(
            self.path / "config.yaml", yaml.safe_dump(plan.resolved(), sort_keys=False, allow_unicode=True)
        )

        latest = self.checkpoints.latest()
        step = latest.step if latest else -1
        self._write_metrics(row for row in self.metrics() if row["step"] <= step)
        for kind in ("step", "eval"):
            for later in (own for own in self.logged_steps(kind) if own > step):
                self.rollouts_file(kind, later).unlink()
        for pattern in ("final*", "checkpoints/step-*"):
            for path in self.path.glob(pattern + files.PARTIAL):
                shutil.rmtree(path)

    def write_final(self) -> None:
        """One that is already there stays as it is, with whatever its user has added."""
        from mmrl.models.manifest import read_manifest  # reading a run needs no transformers

        latest, written = self.checkpoints.all()[-1], read_manifest(str(self.final))
        if written is None or written.step != latest.step:
            latest.copy_model(self.final)

    def record(self) -> dict[str, Any]:
        return files.read_versioned(self._record)

    def stages(self) -> list[Config]:
        """Validating gives settings that are newer than the run their defaults."""
        return [validate(Config, stage, self._record) for stage in self.record()["stages"]]

    def rollouts_file(self, kind: str, step: int) -> Path:
        return self._rollouts / f"{kind}-{step:06d}.jsonl"

    def logged_steps(self, kind: str) -> list[int]:
        numbers = (path.stem.removeprefix(f"{kind}-") for path in self._rollouts.glob(f"{kind}-*.jsonl"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def metrics(self) -> list[dict[str, Any]]:
        return files.read_whole_lines(self._metrics)

    def log_step(self, row: Mapping[str, Any]) -> None:
        files.append_text(self._metrics, files.json_line(_versioned(row)))

    def log_evaluation(self, row: Mapping[str, Any]) -> None:
        """Add to the line of the row's step, which is the last; step 0 has none yet."""
        rows = self.metrics()
        earlier = rows.pop() if rows and rows[-1]["step"] == row["step"] else {}
        self._write_metrics([*rows, _versioned({**earlier, **row})])

    def save_rollouts(self, kind: str, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        files.write_text(self.rollouts_file(kind, step), (files.json_line(_versioned(row)) for row in rows))

    def _write_metrics(self, rows: Iterable[Mapping[str, Any]]) -> None:
        files.write_text(self._metrics, map(files.json_line, rows))

    def _has_trained(self) -> bool:
        return self.checkpoints.latest() is not None or any(row["step"] for row in self.metrics())

    def _last_stage_begun(self) -> int:
        """Later stages have left nothing, so they may still change."""
        return max([0, *(saved.stage for saved in self.checkpoints.all()), *(row["stage"] for row in self.metrics())])

    def _differences(self, stored: list[dict[str, Any]], plan: Plan) -> Iterator[str]:
        if len(stored) != len(plan.stages):
            yield f"stages: {len(stored)} there, {len(plan.stages)} here"
            return
        latest = self.checkpoints.latest()
        for index, (before, stage) in enumerate(zip(stored[: self._last_stage_begun() + 1], plan.stages, strict=False)):
            now, prefix = flatten(stage.model_dump(mode="json")), f"stages.{index}." if len(stored) > 1 else ""
            # A stage's length is settled once the next has begun, and it cannot end before the last checkpoint.
            settled = latest is not None and (
                index < latest.stage or (index == latest.stage and plan.steps_of(index)[-1] < latest.step)
            )
            for key in dict.fromkeys([*before, *now]):
                was, is_ = before.get(key), now.get(key)
                if was != is_ and ((key == "train.steps" and settled) or not MAY_CHANGE.fullmatch(key)):
                    yield f"{prefix}{key}: {brief(was)} there, {brief(is_)} here"


def _versioned(row: Mapping[str, Any]) -> dict[str, Any]:
    return {**row, "format_version": files.FORMAT_VERSION}
