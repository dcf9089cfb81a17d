"""A stage's datasets, loaded and checked before anything trains."""

import functools
import hashlib
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmrl.config.given import is_data_name
from mmrl.config.plan import Plan
from mmrl.config.schema import Config, DatasetSettings, Source
from mmrl.console import say
from mmrl.datasets.dataset import Dataset
from mmrl.datasets.generation import generate_dataset
from mmrl.datasets.layouts.base import Purpose
from mmrl.datasets.loading import limited, load_for
from mmrl.datasets.splits import contents, hold_out, own_content, shared_images
from mmrl.datasets.table_reading import is_library_dataset
from mmrl.datasets.trusted import trusted_samples
from mmrl.datasets.unlabelled import Unlabelled
from mmrl.errors import RunError, ScorerError, UserError
from mmrl.plugins import code_digest
from mmrl.records.sample import Sample
from mmrl.scoring.rubric import Rubric
from mmrl.stats.constant import best_constant


@dataclass(frozen=True)
class TaskData:
    name: str
    rubric: Rubric
    train: Dataset
    eval: Dataset | None
    eval_source: Source | None
    other_style: Rubric | None = None  # for `think_share`
    think_share: float = 0.0
    whole_holdout: Dataset | None = None  # where `eval` is only the part that no earlier stage has seen
    test: Dataset | None = None
    trusted: Sequence[Sample] = ()  # taken from the eval set, for `mixture.alignment`

    @property
    def tested(self) -> "TaskData":
        """With the test set in the place of the eval set."""
        return replace(self, eval=self.test)

    @property
    def score_key(self) -> str:
        """Of its main metric, in a run's metrics."""
        return f"eval/{self.name}/{self.rubric.task.main_metric}"

    @functools.cached_property
    def constant_score(self) -> float | None:
        """The main metric of the best constant answer on the eval set."""
        try:
            constant = self.eval and best_constant(self.rubric, self.eval.samples)
        except (ScorerError, RunError):  # the run's summary says why
            return None
        everything = np.arange(len(self.eval.samples) if self.eval else 0)
        return constant.metrics(everything).get(self.rubric.task.main_metric) if constant else None

    @property
    def thinks(self) -> bool:
        """Whether any of its training prompts asks for reasoning."""
        return bool(self.think_share) if self.other_style else self.rubric.thinks

    def training_rubric(self, rng: random.Random) -> Rubric:
        return self.rubric_in("think" if rng.random() < self.think_share else "direct")

    def rubric_in(self, style: str) -> Rubric:
        """In this style, if the dataset has both."""
        return self.rubric if style == self.rubric.settings.style else self.other_style or self.rubric


def load_plan_data(plan: Plan, generated: Path) -> list[list[TaskData]]:
    """Each stage's datasets. Generated ones are written below `generated`, once."""
    loaded: dict[str, TaskData] = {}
    stages = []
    for stage, config in enumerate(plan.stages):
        earlier, entries = list(loaded.values()), []
        for index, (name, settings) in enumerate(zip(config.dataset_names, config.data, strict=True)):
            key = name + settings.model_dump_json(exclude={"weight"}) + str(_takes_unlabelled(config))
            if key not in loaded:
                where = f"data.{index}.{{}}" + (f" of stage {stage}" if plan.stages[1:] else "")
                loaded[key] = _load(name, settings, config, generated, where)
            entries.append(_apart_from(loaded[key], earlier))
        _warn_of_overlap(entries)
        stages.append(entries)
    _check_tests(stages)
    return _with_trusted(plan, stages) if any(config.mixture.alignment for config in plan.stages) else stages


def epoch_samples(config: Config, entries: Sequence[TaskData]) -> int:
    """An epoch draws as many prompts as the weighted datasets have samples."""
    return sum(len(e.train.samples) for e, dataset in zip(entries, config.data, strict=True) if dataset.weight)


def with_epochs_as_steps(plan: Plan, data: list[list[TaskData]]) -> Plan:
    steps = {}
    for index, (config, entries) in enumerate(zip(plan.stages, data, strict=True)):
        if epochs := config.train.epochs:
            count = epoch_samples(config, entries)
            steps[index] = max(math.ceil(round(epochs * count / config.train.prompts_per_step, 6)), 1)
            say(f"train.epochs: {epochs:g} over {count} samples makes {steps[index]} steps.")
    return plan.with_steps(steps, settled=True)


def _with_trusted(plan: Plan, stages: list[list[TaskData]]) -> list[list[TaskData]]:
    """The trusted samples steer training, so no stage scores them, nor any other question on their pictures."""
    chosen = [
        trusted_samples(config.mixture.alignment, {e.name: e.eval.samples for e in entries if e.eval})
        for config, entries in zip(plan.stages, stages, strict=True)
    ]
    seen = contents([sample for of_stage in chosen for samples in of_stage.values() for sample in samples])

    def unseen(dataset: Dataset | None) -> Dataset | None:
        samples = [sample for sample in dataset.samples if seen.isdisjoint(own_content(sample))] if dataset else []
        return replace(dataset, samples=samples) if dataset and samples else None

    return [
        [
            replace(e, eval=unseen(e.eval), test=unseen(e.test), eval_source=None, trusted=trusted.get(e.name, ()))
            for e in entries
        ]
        for trusted, entries in zip(chosen, stages, strict=True)
    ]


def _check_tests(stages: list[list[TaskData]]) -> None:
    """A test set is scored after the last stage, and should share nothing with what any stage has seen."""
    entries = [entry for stage in stages for entry in stage]
    tests = {entry.name: entry.test for entry in stages[-1] if entry.test}
    if unscored := [entry.name for entry in entries if entry.test and entry.name not in tests]:
        raise UserError(f"dataset {unscored[0]}: its test would not be scored. Give it in the last stage.")
    for side in ("train", "eval") if tests else ():
        seen = contents([sample for entry in entries if (part := getattr(entry, side)) for sample in part.samples])
        for name, test in tests.items():
            if leaked := [sample for sample in test.samples if not seen.isdisjoint(own_content(sample))]:
                say(f"Warning: {name}: {len(leaked)} test samples overlap with {side}, first {leaked[0].where}")


def _warn_of_overlap(entries: list[TaskData]) -> None:
    """Also across datasets, which may be cut from one pool of images."""
    if not any(entry.eval for entry in entries):
        return
    trained = {entry.name: contents(entry.train.samples) for entry in entries}
    everything = set().union(*trained.values())
    for entry in entries:
        if entry.eval and (leaked := [s for s in entry.eval.samples if not everything.isdisjoint(own_content(s))]):
            shared = contents(leaked)
            names = ["train" if n == entry.name else f"{n}'s train" for n in trained if shared & trained[n]]
            trains = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
            say(f"Warning: {entry.name}: {len(leaked)} eval samples overlap with {trains}, first {leaked[0].where}")


def _apart_from(entry: TaskData, earlier: list[TaskData]) -> TaskData:
    """What an earlier stage has trained on is not held out. An eval set that the user named is reported instead."""
    if not entry.eval:
        return entry
    trained = [sample for other in earlier if other is not entry for sample in other.train.samples]
    if not (trained and (leaked := shared_images(trained, entry.eval.samples))):
        return entry
    seen = f"{len(leaked)} of {len(entry.eval.samples)} eval samples overlap with an earlier stage's train"
    if entry.eval_source:
        say(f"Warning: {entry.name}: {seen}, first {leaked[0].where}")
        return entry
    say(f"Warning: {entry.name}: {seen}, and are not scored. To keep them, give that stage the same holdout.")
    ids = {sample.id for sample in leaked}
    unseen = [sample for sample in entry.eval.samples if sample.id not in ids]
    return replace(entry, eval=Dataset(unseen) if unseen else None, whole_holdout=entry.eval)


def fingerprints(plan: Plan, data: list[list[TaskData]], further: bool = False) -> list[dict[str, str]]:
    """For each stage, by dataset."""
    has_tools = any(stage.rollout.tools for stage in plan.stages)

    def of(entry: TaskData) -> str:
        interactive = has_tools or entry.rubric.task.interactive
        sides = [*filter(None, (entry.train, entry.whole_holdout or entry.eval))]
        sides += [Dataset(list(entry.trusted))] if entry.trusted else []
        return " ".join(side.further_fingerprint() if further else side.fingerprint(interactive) for side in sides)

    known = {key: of(entry) for key, entry in {id(entry): entry for stage in data for entry in stage}.items()}
    return [{entry.name: known[id(entry)] for entry in stage} for stage in data]


def data_record(plan: Plan, data: list[list[TaskData]]) -> dict[str, list[dict[str, str]]]:
    """What a resume is checked against."""
    return {"data": fingerprints(plan, data), "further_fields": fingerprints(plan, data, further=True)}


def close_tasks(data: list[TaskData]) -> None:
    for entry in data:
        entry.rubric.task.close()


def on_disk(settings: DatasetSettings, name: str, side: str, seed: int, generated: Path) -> Source:
    """A dataset's "train", "eval" or "test", written below `generated` first if it is to be generated."""
    source: Source = getattr(settings, side)
    if source.generate is None:
        return source
    own_seed = f"{name} {side} {seed if source.seed is None else source.seed}"
    file, _, task = settings.task.rpartition(":")
    recipe = repr((task, settings.task_options, source.generate, own_seed, *filter(None, [source.mislabel]))).encode()
    if file:  # an edited generator must run again
        recipe += Path(file).read_bytes() if Path(file).is_file() else code_digest(settings.task).encode()
    path = generated / f"{name}-{side}-{hashlib.sha256(recipe).hexdigest()[:6]}" / "data.jsonl"
    if not path.exists():
        generate_dataset(Rubric(settings).task, source.generate, path.parent, own_seed, source.mislabel or 0)
    return source.model_copy(update={"path": str(path), "generate": None, "mislabel": None})


def _takes_unlabelled(config: Config) -> bool:
    return not config.train.needs_rewards and not config.train.imitates


def _load(name: str, settings: DatasetSettings, config: Config, generated: Path, where: str) -> TaskData:
    """`where` names the dataset's keys in a message, with a gap for the side."""
    rubric, deadline = Rubric(settings), config.media.decode_seconds

    def found(side: str) -> Source:
        source = on_disk(settings, name, side, config.seed, generated)
        is_elsewhere = source.files or is_data_name(source.path) or is_library_dataset(Path(str(source.path)))
        if not (is_elsewhere or Path(str(source.path)).expanduser().exists()):
            raise UserError(f"{source.path}: does not exist ({where.format(side)})")
        return source

    sides: dict[Purpose, Source | None] = {"eval": settings.eval, "test": settings.test}
    holdouts = {str(side): source for side, source in sides.items() if source and source.holdout}
    own: dict[Purpose, Source] = {side: found(str(side)) for side in sides if sides[side] and side not in holdouts}
    train_source, eval_source = settings.train and found("train"), own.get("eval")
    held_out = {str(side): load_for(rubric, source, side, deadline) for side, source in own.items()}
    unlabelled = None
    if _takes_unlabelled(config) and not holdouts:
        unlabelled = Unlabelled.like(held_out["eval"].samples if "eval" in held_out else (), rubric.task)
    train = load_for(rubric, train_source, "train", deadline, unlabelled=unlabelled) if train_source else Dataset([])
    remaining = 1.0  # the share of train that no holdout has taken
    for side, source in holdouts.items():
        share, split_seed = source.holdout or 0, source.seed or 0  # not the run's seed, so that runs stay comparable
        train.samples, samples = hold_out(train.samples, share / remaining, split_seed)
        held_out[side], remaining = Dataset(limited(samples, source)), remaining - share
    for part, dataset in {"train": train, **held_out}.items():
        for flaw, count in dataset.flaws.items():
            say(f"{name} ({part}): {flaw}: {count}")
    entry = TaskData(name, rubric, train, held_out.get("eval"), eval_source, test=held_out.get("test"))
    if settings.think_share is None:
        return entry
    other_style = Rubric(settings.model_copy(update={"style": "think" if settings.style == "direct" else "direct"}))
    other_style.task, other_style.functions = rubric.task, rubric.functions  # one set of browsers and clients
    return replace(entry, other_style=other_style, think_share=settings.think_share)
