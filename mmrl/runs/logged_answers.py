"""A stored row's label and prediction, as its task's own objects. The dataset may be gone, so a row must do."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mmrl.errors import UserError
from mmrl.media.images import image_size
from mmrl.records.sample import Sample
from mmrl.scoring.rollout_log import RolloutLog, clip_of
from mmrl.scoring.task import Task


def asked_sample(row: RolloutLog, locate: Callable[[str], str] | None = None) -> Sample:
    """Without its pictures and its label. It has a size if `locate` finds its picture."""
    size = None
    if locate and row["images"]:
        with suppress(UserError):
            size = image_size(locate(row["images"][row.get("image_index", -1)]))
    return Sample(
        row["id"],
        row["question"],
        options=tuple(row.get("options", ())),
        label_set=tuple(row.get("label_set", ())),
        size=size,
        extra=row.get("fields", {}),
        video=clip_of(row) if "video" in row else None,
    )


def with_label(task: Task[Any], sample: Sample, row: RolloutLog) -> Sample:
    return replace(sample, answer=task.read_logged(replace(sample, answer=row["answer"])))


def prediction_of(task: Task[Any], sample: Sample, row: RolloutLog) -> Any:
    """A text or a number is stored as it is, and need not be fit for a label."""
    stored = row["prediction"]
    return task.read_logged(replace(sample, answer=stored)) if isinstance(stored, list | dict) else stored


def question_key(row: RolloutLog) -> str:
    """Equal for the rows of two evaluations that are about one sample."""
    return repr([row["dataset"], row["id"], row["question"], row["answer"]])


def label_to_grade_by(task: Task[Any], sample: Sample, row: RolloutLog) -> Sample | None:
    """The sample with the row's label; None if the row holds too little to give its own answer its stored reward."""
    try:
        labelled = with_label(task, sample, row)
        if row.get("prediction") is None:
            return labelled
        again = task.reward(prediction_of(task, labelled, row), labelled)
    except Exception:  # a task may need a field that the row does not have
        return None
    return labelled if math.isclose(again or 0, row["terms"]["accuracy"] or 0, abs_tol=1e-6) else None
