"""From a source to validated samples. Every row is used, counted under a documented flaw, or reported."""

import gc
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mmrl.config.schema import Source
from mmrl.console import say_once
from mmrl.datasets.attaching import MediaUse, attach_media, is_opened, missing_field, warn_of_turned_images
from mmrl.datasets.box_rows import merge_box_rows
from mmrl.datasets.conventions import to_pixel_corners
from mmrl.datasets.dataset import Dataset
from mmrl.datasets.layouts.base import Purpose
from mmrl.datasets.layouts.object_tables import hf_objects
from mmrl.datasets.reading import check_ids, read_dataset
from mmrl.datasets.suspect_boxes import check_convention, check_order
from mmrl.datasets.unlabelled import Unlabelled
from mmrl.errors import UserError, raise_problems
from mmrl.media.video import DEFAULT_DEADLINE
from mmrl.records.sample import Sample
from mmrl.scoring.open_task import Open
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.task import Task
from mmrl.tools.recordings import recorded_call_problem


def load_for(
    rubric: Rubric,
    source: Source,
    purpose: Purpose,
    deadline: float = DEFAULT_DEADLINE,
    media: MediaUse = "all",
    unlabelled: Unlabelled | None = None,
) -> Dataset:
    """With the columns that the rubric's functions read, if it has any."""
    dataset = load_dataset(source, rubric.task, media, purpose, deadline, bool(rubric.functions.names), unlabelled)
    if rubric.functions.names:
        rubric.functions.check(dataset.samples)
    return dataset


def load_dataset(
    source: Source,
    task: Task[Any],
    media: MediaUse = "all",
    purpose: Purpose = None,
    deadline: float = DEFAULT_DEADLINE,
    keeps_columns: bool = False,
    unlabelled: Unlabelled | None = None,
) -> Dataset:
    dataset = inspect_dataset(source, task, media, purpose, deadline, keeps_columns, unlabelled)
    for warning in dataset.warnings:
        say_once(f"Warning: {source.path}: {warning}")
    raise_problems(dataset.problems)
    if not dataset.samples:
        raise UserError(f"{source.path}: gives no samples for this task ({', '.join(dataset.flaws)})")
    return dataset


def inspect_dataset(
    source: Source,
    task: Task[Any],
    media: MediaUse = "all",
    purpose: Purpose = None,
    deadline: float = DEFAULT_DEADLINE,
    keeps_columns: bool = False,
    unlabelled: Unlabelled | None = None,
) -> Dataset:
    """Like `load_dataset`, but leaves the problems with single rows for the caller to report."""

    def read_answer(sample: Sample) -> None:
        if sample.answer is None and unlabelled:
            unlabelled.complete(sample)
        elif sample.answer is None and task.needs_answer:
            raise ValueError(missing_field("answer", sample, dataset))
        if not (sample.question or task.default_question or (isinstance(task, Open) and sample.files)):
            raise ValueError(missing_field("question", sample, dataset))
        if sample.answer is not None:
            sample.answer = task.read_answer(sample)
            sample.answer = task.repair(sample, dataset.flaws)

    with _collector_paused():
        needs_media = partial(is_opened, task=task, media=media)
        dataset = read_dataset(
            source, purpose, keeps_columns, not isinstance(task, Open), needs_media, task.reads_masks
        )
        merge_box_rows(dataset, with_questions=task.lists_objects)
        check_ids(dataset, renumbers=isinstance(task, Open))
        if dataset.layout == hf_objects.name and not source.boxes:
            check_order(dataset, str(source.path))
        to_pixel_corners(dataset, source, task.spatial)
        if task.spatial and dataset.boxes and not source.units:
            check_convention(dataset, str(source.path))
        dataset.revise(lambda sample: task.derive(sample, dataset.flaws))
        if source.limit:
            dataset.left_out.update(str(sample.id) for sample in dataset.samples)
            dataset.samples = limited(dataset.samples, source)
        attach_media(dataset, task, media, deadline)
        dataset.revise(read_answer)
        task.survey([sample for sample in dataset.samples if sample.answer is not None or not unlabelled])
    if task.spatial and not source.orientation:
        warn_of_turned_images(dataset)
    if media == "all":
        recorded = (sample for sample in dataset.samples if "tool_calls" in sample.extra)
        dataset.problems += filter(None, (recorded_call_problem(sample, dataset.warnings) for sample in recorded))
    return dataset


def limited(samples: list[Sample], source: Source) -> list[Sample]:
    """A seeded choice of `source.limit` samples, as the first rows of a sorted file would be lopsided."""
    if not source.limit or source.limit >= len(samples):
        return samples
    chosen = random.Random(source.seed or 0).sample(range(len(samples)), source.limit)
    return [samples[index] for index in sorted(chosen)]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause Python's cycle collector, which would walk a million fresh samples again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
