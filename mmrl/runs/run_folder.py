"""A run's folder: who may write to it, whether a config belongs in it, and its logs."""

import filecmp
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
from mmrl.config.plan import Plan, chosen_settings, flatten, is_cold_start
from mmrl.config.schema import Config
from mmrl.config.validation import validate
from mmrl.console import say
from mmrl.errors import UserError, brief
from mmrl.media.probe import file_stamp
from mmrl.ownership import Ledger
from mmrl.plugins import code_digest
from mmrl.runs.checkpoints import Checkpoint, Checkpoints
from mmrl.runs.migration import former_defaults, in_former_order, upgraded_record

Fingerprints = Mapping[str, list[dict[str, str]]]  # by kind, stage and dataset
OWN_NAMES = ("config.yaml", "metrics.jsonl", "rollouts", "checkpoints", "final", "report.html")
# Settings about where and how fast a run goes. Data is compared by content, so it may move.
MAY_CHANGE = re.compile(
    r"output|parallel|trackers.*|media\.(cache_mb|decode_seconds)|model\.(activation_checkpointing|compile|device)"
    r"|judge\.(url|device|seconds|tries|concurrency)"
    r"|rollout\.(batch_size|engine|vllm\..*|max_staleness)"
    r"|train\.(steps|epochs|save_every|save_minutes|eval_every|keep_checkpoints|micro_batch_tokens|max_logprob_gap)"
    r"|data\.\d+\.test(\..*)?"  # a holdout shows in the training data
    r"|data\.\d+\.(train|eval)\.(path|images|files.*|skip_missing|format|boxes|units|orientation)"
    r"|data\.\d+\.(reward_seconds|task_options\.(browsers|deadline))"
)


def code_digests(stage: Config) -> dict[str, str]:
    """A digest of each of the user's own classes and functions in a stage."""
    objective = stage.train.objective
    names = [*(dataset.task for dataset in stage.data), *stage.rollout.tools, objective.advantage, objective.loss]
    names += (name for dataset in stage.data for name in dataset.reward_functions)
    names += (part.name for part in objective.parts or ())
    return {name: code_digest(name) for name in names if name and ":" in name}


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
        self.ledger = Ledger.within(path)

    @property
    def exists(self) -> bool:
        return self._record.is_file()

    @property
    def is_preparing(self) -> bool:
        """Whether a run has claimed the folder, and has not got past checking its data."""
        names = {path.name for path in self.path.glob("*") if not path.name.startswith(self._record.name)}
        return ".lock" in names and not self.exists and names <= {".lock", self.generated.name, self.views.name}

    @property
    def record_stamp(self) -> str:
        """It changes whenever the run begins or resumes."""
        return file_stamp(str(self._record))

    @staticmethod
    def essence(stage: Config) -> list[tuple[str, Any]]:
        """The settings that decide what is learned, less those at their defaults, so that new ones change nothing."""
        given = flatten(in_former_order(stage.model_dump(mode="json", exclude_defaults=True)))
        return [(key, value) for key, value in given.items() if value != {} and not MAY_CHANGE.fullmatch(key)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. The operating system frees it if the process dies."""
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

    def trained_stages(self) -> list[Config]:
        """The stored configs, once there is something to resume."""
        return self.stages() if self.exists and self._has_trained() else []

    def with_stored_choices(self, plan: Plan) -> Plan:
        """The plan, with what was chosen for each stage that has begun; and for now, the stored steps for epochs."""
        if not (stages := self.trained_stages()):
            return plan
        begun = stages[: self._last_stage_begun() + 1]
        plan = plan.with_steps({index: stage.train.steps for index, stage in enumerate(stages)}, settled=False)
        for index, (stored, stage) in enumerate(zip(begun, plan.stages, strict=False)):
            was = stored.train.model_dump()
            plan = plan.with_left_out(index, {k: v for k, v in former_defaults(was).items() if was.get(k) == v})
            if stage.train.method == "sft" and stage.train.lr is None:
                plan = plan.with_left_out(index, chosen_settings(stored) | {"steps": stage.train.steps})
        return plan.with_lengths({index: stage.rollout.max_new_tokens for index, stage in enumerate(begun)})

    def check_config(self, plan: Plan, accept_edits: bool = False) -> None:
        """Refuse a folder that holds something else than this run."""
        if not self._record.exists():
            if any(self.path.glob("*.safetensors")) and any(self.path.glob("*config.json")):
                raise UserError(f"{self.path}: holds a model, which a run in it would hide. Set another output.")
            for name in OWN_NAMES:
                if (self.path / name).exists():
                    raise UserError(f"{self.path}: holds {name} but is not an mmrl run. Set another output.")
        elif self.final.exists() and not self.checkpoints.latest():
            raise UserError(f"{self.path}: is a finished run without checkpoints. To train on, give it as model.name.")
        elif stages := self.trained_stages():
            if plan.leaves_method_open and is_cold_start(stages):
                if key := plan.stages[0].rl_setting:
                    raise UserError(f"{self.path}: holds a run that began without {key}. Set another output.")
                plan = plan.with_cold_start(*map(chosen_settings, stages))
            stored = [flatten(stage.model_dump(mode="json")) for stage in stages]
            if differences := list(self._differences(stored, plan)):
                raise UserError(
                    f"{self.path}: holds a run with a different config ({'; '.join(differences[:5])}). "
                    "Set another output, or restore the setting to resume."
                )
            if not accept_edits and (edited := self.edited_code(plan)):
                raise UserError(
                    f"{self.path}: the code of {', '.join(edited)} has changed since this run began. Set another "
                    "output; or if the edit is meant, such as a mended bug, resume with --accept-edits "
                    "(in Python, accept_edits=True)."
                )

    def edited_code(self, plan: Plan) -> list[str]:
        if not (self.exists and self._has_trained()):
            return []
        begun = zip(self.record()["code"][: self._last_stage_begun() + 1], plan.stages, strict=False)
        names = {name for was, stage in begun for name, now in code_digests(stage).items() if was.get(name, now) != now}
        return sorted(names)

    def edits(self) -> list[str]:
        """A sentence for each edit that a resume has accepted."""
        return [
            f"The code of {', '.join(edit['names'])} was edited after step {edit['step']}. Earlier held-out answers "
            "were scored again; the rewards of earlier steps were not."
            for edit in self.record()["edits"]
        ]

    def check_data(self, fingerprints: Fingerprints, accept_edits: bool = False) -> None:
        if not (self._record.exists() and self._has_trained()):
            return
        record, begun = self.record(), self._last_stage_begun() + 1
        for kind, stages in fingerprints.items():
            is_beside_labels = kind == "further_fields"
            for before, now in zip(record[kind][:begun], stages, strict=False):
                changed = [name for name in now if before.get(name) != now[name]]
                if changed and not (is_beside_labels and accept_edits):
                    meant = ", or resume with --accept-edits if that is meant" if is_beside_labels else ""
                    raise UserError(
                        f"{self.path}: dataset {changed[0]} has changed since this run began. Set another "
                        f"output{meant}. To keep what was learned, give a folder in its checkpoints as model.name."
                    )

    def begin(self, plan: Plan, fingerprints: Fingerprints) -> None:
        """Record the config, and drop what was logged after the last checkpoint, as it will be done again."""
        latest, earlier = self.checkpoints.latest(), self.record() if self.exists else {"places": [], "edits": []}
        places = [*earlier["places"], os.path.abspath(self.path)]  # noqa: PTH100 (as its data's paths are)
        edits = earlier["edits"]
        if latest and (names := self.edited_code(plan)):
            edits.append({"step": latest.step, "names": names})
        record = {
            "stages": [stage.model_dump(mode="json") for stage in plan.stages],
            **fingerprints,
            "places": list(dict.fromkeys(places)),
            "code": [code_digests(stage) for stage in plan.stages],
            "edits": edits,
        }
        files.write_versioned(self._record, record)
        config = yaml.safe_dump(plan.resolved(), sort_keys=False, allow_unicode=True)
        self.ledger.write(self.path / "config.yaml", config)

        step = latest.step if latest else -1
        self.write_metrics(row for row in self.metrics() if row["step"] <= step)
        for kind in ("step", "eval", "test"):
            for later in (logged for logged in self.logged_steps(kind) if logged > step):
                self.rollouts_file(kind, later).unlink()
        for pattern in ("final*", "checkpoints/step-*"):
            for path in self.path.glob(pattern + files.PARTIAL):
                shutil.rmtree(path)

    def stages_like(self, stage: int) -> list[int]:
        """The stages whose held-out scores compare with this one's."""
        stages = self.stages()
        return [index for index, other in enumerate(stages) if other.eval_sets == stages[stage].eval_sets]

    def best_checkpoint(self) -> Checkpoint | None:
        """The highest scoring of the checkpoints that were scored on the same samples as the latest scored one."""
        if not (scored := [checkpoint for checkpoint in self.checkpoints.all() if checkpoint.score is not None]):
            return None
        alike = self.stages_like(scored[-1].stage)
        return max((saved for saved in scored if saved.stage in alike), key=lambda saved: (saved.score, saved.step))

    def prune(self, keep: int) -> None:
        """Remove old checkpoints, but not the best, nor the source of final/, which tells the user's files there."""
        best = self.best_checkpoint()
        self.checkpoints.prune(keep, also=(self._final_step(), best.step if best else None))

    def write_final(self) -> None:
        """Copy the latest model to final/. Files that the user added there stay; edited ones move to a subfolder."""
        latest, step = self.checkpoints.all()[-1], self._final_step()
        weights = [path.name for path in self.final.glob("*.safetensors") if (latest.path / path.name).exists()]
        # After a return to an earlier checkpoint, the same step has other weights.
        if step == latest.step and filecmp.cmpfiles(self.final, latest.path, weights)[0] == weights:
            return
        original = next((checkpoint.path for checkpoint in self.checkpoints.all() if checkpoint.step == step), None)
        with files.writing_folder(self.final) as partial:
            latest.copy_model(partial)
            for path in sorted(path for path in self.final.rglob("*") if path.is_symlink() or not path.is_dir()):
                name = path.relative_to(self.final)
                if original and (original / name).is_file() and path.is_file() and filecmp.cmp(path, original / name):
                    continue
                if (partial / name).exists():
                    say(f"{path} is not its checkpoint's, and is kept in edited-at-step-{step} beside it.")
                    name = f"edited-at-step-{step}" / name
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, partial / name, follow_symlinks=False)

    def _final_step(self) -> int | None:
        from mmrl.models.manifest import read_manifest  # reading a run needs no transformers

        manifest = read_manifest(str(self.final))
        return manifest.step if manifest else None

    def record(self) -> dict[str, Any]:
        return upgraded_record(files.read_versioned(self._record))

    def stages(self) -> list[Config]:
        """The stored configs. Settings that are newer than the run get their defaults."""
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
        self.write_metrics([*rows, _versioned({**earlier, **row})])

    def save_rollouts(self, kind: str, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        files.write_file(self.rollouts_file(kind, step), (files.json_line(_versioned(row)) for row in rows))

    def write_metrics(self, rows: Iterable[Mapping[str, Any]]) -> None:
        files.write_file(self._metrics, map(files.json_line, rows))

    def _has_trained(self) -> bool:
        return self.checkpoints.latest() is not None or any(row["step"] for row in self.metrics())

    def _last_stage_begun(self) -> int:
        """The index of the last stage with a checkpoint or metrics. Later ones may still change."""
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
