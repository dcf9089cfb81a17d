"""A finished run's held-out scores, before and after, with their intervals."""

from typing import Any, NamedTuple

from mmrl.config.plan import Plan
from mmrl.evaluation.scores import Scores, summarise
from mmrl.files import read_whole_lines
from mmrl.models.family import Family
from mmrl.scoring.transcript import Transcript
from mmrl.training.data import TaskData
from mmrl.training.run_folder import RunFolder


class Gain(NamedTuple):
    dataset: str
    since: int | None  # the step of `scores.baseline`
    scores: Scores


def held_out_gains(plan: Plan, data: list[list[TaskData]], family: Family, run: RunFolder) -> list[Gain]:
    """Since the start, and since the last stage began, where the same samples were scored then."""
    last = len(plan.stages) - 1
    starts = {0: 0} | ({plan.steps_of(last).start - 1: last - 1} if last else {})

    def predictions(step: int, stage: int, entry: TaskData) -> list[Any]:
        family.limit_media(plan.stages[stage].media)  # pixel coordinates depend on it
        rows = [row for row in read_whole_lines(run.rollouts_file("eval", step)) if row["dataset"] == entry.name]
        pairs = zip(map(Transcript.from_row, rows), entry.eval.samples if entry.eval else (), strict=False)
        return [entry.rubric.grade_episode(episode, s, family.view_of(s)).prediction for episode, s in pairs]

    gains = []
    for entry in data[last]:
        if not entry.eval or not (after := predictions(plan.total_steps, last, entry)):
            continue
        earlier: dict[int | None, list[Any] | None] = {
            step: before
            for step, stage in starts.items()
            for own in data[stage]
            if _scores_alike(own, entry) and (before := predictions(step, stage, own))
        }
        for since, baseline in (earlier or {None: None}).items():
            gains.append(
                Gain(entry.name, since, summarise(entry.rubric.task, entry.eval, after, [None] * len(after), baseline))
            )
    return gains


def _scores_alike(ours: TaskData, theirs: TaskData) -> bool:
    if not (
        ours.eval
        and theirs.eval
        and (ours.name, ours.rubric.settings.task) == (theirs.name, theirs.rubric.settings.task)
    ):
        return False
    return ours.eval is theirs.eval or ours.eval.fingerprint() == theirs.eval.fingerprint()
