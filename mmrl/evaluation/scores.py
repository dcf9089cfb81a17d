"""From predictions to the figures that `mmrl eval` and `mmrl score` print."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmrl.datasets.dataset import Dataset
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError, suggestion
from mmrl.evaluation.benchmarks import Average
from mmrl.evaluation.intervals import Interval, difference, image_clusters, intervals, paired_intervals, written
from mmrl.evaluation.target import Target
from mmrl.scoring.task import Indices, Metrics, Task
from mmrl.scoring.transcript import Transcript

# Fields by which published layouts break their scores down.
USUAL_GROUPS = ("category", "platform", "data_type", "ui_type", "group", "action", "problem_type")
MAX_USUAL_VALUES = 20


@dataclass
class Figures:
    count: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]

    def written(self, name: str, signed: bool = False) -> str:
        """Such as "0.91 [0.84, 0.95]"."""
        return written(self.metrics[name], self.intervals.get(name), signed) if name in self.metrics else ""


@dataclass
class Scores(Figures):
    samples: list[dict[str, Any]]  # each one's id, and the task's reward without any format term
    unparsed: int
    flaws: dict[str, int]
    groups: dict[str, Figures] = field(default_factory=dict)
    baseline: Figures | None = None
    baseline_unparsed: int | None = None
    difference: Figures | None = None
    predictions: str | None = None  # the file that holds the responses
    report: str | None = None
    episodes: dict[str, Any] | None = None  # turns, tool use and so on, where there can be several turns

    @property
    def headline(self) -> str:
        theirs = "" if self.baseline_unparsed is None else f" ({self.baseline_unparsed} for the baseline)"
        return f"{self.count} samples, {self.unparsed} without a parsable answer{theirs}. In brackets: 95% intervals."

    def table(self, ours: str = "model", theirs: str = "baseline") -> list[list[str]]:
        """With a header."""
        columns = {title: own for title, own in ((theirs, self.baseline), (ours, self)) if own}
        rows = [[name, *(own.written(name) for own in columns.values())] for name in self.metrics]
        if self.difference is None:
            return [["", *columns], *rows]
        return [["", *columns, "difference"], *([*row, self.difference.written(row[0], signed=True)] for row in rows)]

    def group_table(self) -> list[list[str]]:
        names = list(self.intervals)[:3]
        rows = ([group, str(own.count), *map(own.written, names)] for group, own in self.groups.items())
        return [["", "samples", *names], *rows]


def summarise(
    task: Task[Any],
    dataset: Dataset,
    predictions: Sequence[Any],
    rewards: Sequence[float | None],
    baseline: Sequence[Any] | None = None,
    target: Target | None = None,
) -> Scores:
    samples = dataset.samples
    everything, clusters = np.arange(len(samples)), image_clusters(samples)
    exact, quick = task.metrics(predictions, samples), task.quick_metrics(predictions, samples)

    def overall(metrics: Metrics) -> Metrics:
        return _averaged(metrics, samples, target.average) if target and target.average else metrics

    scores = Scores(
        count=len(samples),
        metrics=overall(exact)(everything),
        intervals=intervals(overall(quick), everything, clusters),
        samples=[{"id": sample.id, "reward": reward} for sample, reward in zip(samples, rewards, strict=True)],
        unparsed=_unparsed(predictions),
        flaws=dict(dataset.flaws),
    )
    for name, indices in (subgroups(samples, target.group_by) if target else {}).items():
        scores.groups[name] = Figures(len(indices), quick(indices), intervals(quick, indices, clusters))
    if baseline is not None:
        theirs, their_quick = overall(task.metrics(baseline, samples)), overall(task.quick_metrics(baseline, samples))
        scores.baseline = Figures(len(samples), theirs(everything), intervals(their_quick, everything, clusters))
        scores.baseline_unparsed = _unparsed(baseline)
        paired = paired_intervals(overall(quick), their_quick, everything, clusters)
        scores.difference = Figures(len(samples), difference(overall(exact), theirs)(everything), paired)
    return scores


def _unparsed(predictions: Sequence[Any]) -> int:
    return sum(own is None or (isinstance(own, Transcript) and own.has_unread_action) for own in predictions)


def subgroups(samples: Sequence[Sample], fields: Sequence[str]) -> dict[str, Indices]:
    """The samples of each value of each field. "a+b" crosses two fields."""
    present = {key for sample in samples for key in sample.extra}
    for name in {name for crossed in fields for name in crossed.split("+")} - present:
        raise UserError(f"no record has a field '{name}' to group by. {suggestion(name, present)}")
    found: dict[str, Indices] = {}
    for crossed in fields or [name for name in USUAL_GROUPS if name in present]:
        members = defaultdict(list)
        for index, sample in enumerate(samples):
            members[", ".join(f"{name}={sample.extra.get(name)}" for name in crossed.split("+"))].append(index)
        if fields or 1 < len(members) <= MAX_USUAL_VALUES:
            found |= {name: np.array(members[name]) for name in sorted(members)}
    return found


def _averaged(metrics: Metrics, samples: Sequence[Sample], average: Average) -> Metrics:
    values = np.array([str(sample.extra.get(average.field)) for sample in samples])
    for sample in (sample for sample, value in zip(samples, values, strict=True) if value not in average.weights):
        raise UserError(f"{sample.where}: '{average.field}' should be one of {', '.join(average.weights)}")

    def weighted(indices: Indices) -> dict[str, float]:
        parts = [(weight, indices[values[indices] == value]) for value, weight in average.weights.items()]
        scored = [(weight, metrics(part)) for weight, part in parts if len(part)]
        total = sum(weight for weight, _ in scored)
        names = [name for name in scored[0][1] if all(name in part for _, part in scored)]
        return {name: sum(weight * part[name] for weight, part in scored) / total for name in names}

    return weighted
