"""How far a run's held-out scores have moved, from what it has stored. It may still be training."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrl.runs.logged_answers import asked_sample, prediction_of, question_key, with_label
from mmrl.runs.metrics import main_scores
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.metrics import Indices, Means, Metrics
from mmrl.scoring.rollout_log import RolloutLog
from mmrl.scoring.task import Task
from mmrl.stats.intervals import Interval, paired_intervals, written


@dataclass(frozen=True)
class Progress:
    """One eval set's main metric at a step, beside that of an earlier step if it scored the same samples."""

    dataset: str
    metric: str
    count: int
    step: int
    score: float
    constant: float | None
    since: int | None = None
    before: float | None = None
    interval: Interval | None = None  # of the gain; None where the stored answers do not give the logged scores

    @property
    def steps(self) -> str:
        return f"{self.step}" if self.since is None else f"{self.since} → {self.step}"

    @property
    def scores(self) -> str:
        return f"{self.score:.3f}" if self.before is None else f"{self.before:.3f} → {self.score:.3f}"

    @property
    def gain(self) -> str:
        return "" if self.before is None else written(self.score - self.before, self.interval, signed=True)


def progress_by_stage(run: StoredRun) -> Iterator[tuple[str, Progress]]:
    """Of the whole run, and then of each stage if there are several, each with its title."""
    ends = {row["stage"]: row["step"] for row in run.evaluations()}
    spans = {"Whole run" if run.stages[1:] else "": (0, max(ends.values()))} if ends else {}
    for index, end in ends.items():
        if run.stages[1:] and end:
            spans[f"Stage {index}: {run.stages[index].train.method}"] = run.stage_starts[index], end
    return ((title, own) for title, span in spans.items() for own in progress_between(run, *span))


def progress_between(run: StoredRun, since: int | None, step: int) -> list[Progress]:
    return _progress(run, since, step, run.rollouts_stamp("eval", since or 0) + run.rollouts_stamp("eval", step))


@functools.lru_cache(maxsize=64)  # an interval for AP takes seconds
def _progress(run: StoredRun, since: int | None, step: int, _stamp: str) -> list[Progress]:
    lines, found = {row["step"]: row for row in run.evaluations()}, []
    for key, score in main_scores(lines.get(step, {})).items():
        _, dataset, metric = key.split("/", 2)
        old, new = ([row for row in run.rollouts("eval", at or 0) if row["dataset"] == dataset] for at in (since, step))
        now = dataset, metric, len(new), step, score, lines[step].get(f"constant/{dataset}")
        before = lines.get(since, {}).get(key) if since != step else None
        # Without the rows, only the stages' settings can tell whether the same samples were scored.
        earlier, later = (run.stages[run.stage_at(at or 0)].eval_sets for at in (since, step))
        is_alike = list(map(question_key, old)) == list(map(question_key, new)) if old and new else earlier == later
        if before is None or not is_alike:
            found.append(Progress(*now))
            continue
        task, interval = run.tasks_at(step).get(dataset), None
        if (theirs := _metrics(run, task, old, metric, before)) and (ours := _metrics(run, task, new, metric, score)):
            interval = paired_intervals(ours, theirs, np.arange(len(new)), _clusters(new)).get(metric)
        found.append(Progress(*now, since, before, interval))
    return found


def _metrics(
    run: StoredRun, task: Task[Any] | None, rows: Sequence[RolloutLog], metric: str, logged: float
) -> Metrics | None:
    """The metric as a function of the samples, if the rows hold enough to give the score that was logged."""

    if not rows:
        return None

    def gives_score(metrics: Metrics) -> bool:
        return math.isclose(metrics(np.arange(len(rows))).get(metric, math.nan), logged, abs_tol=1e-6)

    # Where the metric is only the reward's mean, the stored rewards spare calling it again.
    if task and (type(task).metrics is not Task.metrics or type(task).measure is not Task.measure):
        with suppress(Exception):  # a task may need a field or a picture that the row does not have
            samples = [with_label(task, asked_sample(row, run.locate if task.spatial else None), row) for row in rows]
            predictions = [prediction_of(task, *pair) for pair in zip(samples, rows, strict=True)]
            if gives_score(metrics := task.metrics(predictions, samples)):
                return metrics
    accuracies = Means([{metric: row["terms"]["accuracy"] or 0.0} for row in rows])
    rewards = Means([{} if row["reward"] is None else {metric: row["reward"]} for row in rows])
    return next(filter(gives_score, (accuracies, rewards)), None)


def _clusters(rows: Sequence[RolloutLog]) -> Indices:
    """As `image_clusters` numbers the samples."""

    def shown(row: RolloutLog) -> str:
        if "video" in row:
            return str(row["video"]["path"])
        return row["images"][row.get("image_index", -1)] if row["images"] else f"#{row['id']}"

    return np.unique(list(map(shown, rows)), return_inverse=True)[1]
