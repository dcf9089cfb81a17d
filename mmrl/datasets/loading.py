"""From a source to validated samples. Every row is used, counted under a documented flaw, or reported."""

import gc
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

from mmrl.config.schema import Source
from mmrl.datasets.dataset import Dataset
from mmrl.datasets.layouts.base import Purpose
from mmrl.datasets.reading import read_dataset
from mmrl.datasets.records import media_kind
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError, raise_problems
from mmrl.media.frame_store import FrameStore, for_each_clip
from mmrl.media.probe import ImageFile, probe_images
from mmrl.media.video import DEFAULT_DEADLINE, Clip
from mmrl.scoring.task import Flaw, Task

# all: every image and video must open. sizes: they are opened only for a size or a duration that the record lacks.
MediaUse = Literal["all", "sizes"]


def load_dataset(
    source: Source,
    task: Task[Any],
    media: MediaUse = "all",
    purpose: Purpose = None,
    deadline: float = DEFAULT_DEADLINE,
) -> Dataset:
    dataset = inspect_dataset(source, task, media, purpose, deadline)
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
) -> Dataset:
    """Like `load_dataset`, but leaves the problems with single rows for the caller to report."""

    def read_answer(sample: Sample) -> None:
        if sample.answer is None:
            raise ValueError(_missing("answer", sample))
        if not sample.question and not task.default_question:
            raise ValueError(_missing("question", sample))
        sample.answer = task.read_answer(sample)
        sample.answer = task.repair(sample, dataset.flaws)

    with _collector_paused():
        dataset = read_dataset(source, purpose)
        dataset.revise(lambda sample: task.derive(sample, dataset.flaws))
        if source.limit:
            dataset.left_out.update(str(sample.id) for sample in dataset.samples)
            dataset.samples = limited(dataset.samples, source)
        attach_media(dataset, task, media, deadline)
        dataset.revise(read_answer)
    return dataset


def limited(samples: list[Sample], source: Source) -> list[Sample]:
    """A seeded choice, as the first rows of a sorted file would be lopsided."""
    if not source.limit or source.limit >= len(samples):
        return samples
    return [
        samples[index] for index in sorted(random.Random(source.seed or 0).sample(range(len(samples)), source.limit))
    ]


def attach_media(dataset: Dataset, task: Task[Any], media: MediaUse, deadline: float = DEFAULT_DEADLINE) -> None:
    _attach_images(dataset, task, media)
    if task.timed or any(sample.video for sample in dataset.samples):
        _attach_videos(dataset, task, media, deadline)
    if media == "all":
        dataset.revise(_check_media_column)


def _attach_images(dataset: Dataset, task: Task[Any], media: MediaUse) -> None:
    """Probe the images, and give each sample the size that its coordinates refer to."""
    spatial = task.spatial
    wanted: Iterable[Sample] = dataset.samples
    if media == "sizes":
        wanted = (sample for sample in dataset.samples if spatial and sample.size is None)
    probed = probe_images(image.path for sample in wanted for image in sample.images)

    def attach(sample: Sample) -> None:
        files = [probed.get(image.path, image) for image in sample.images]
        images = tuple(file for file in files if isinstance(file, ImageFile))
        if len(images) < len(files):
            if media == "sizes":
                return
            raise ValueError(next(file for file in files if isinstance(file, str)))
        sample.images = images
        if not images:
            if spatial and media == "all":
                raise ValueError(_missing("image", sample))
            return
        if spatial and sample.image_index is None and len({image.size for image in images}) > 1:
            raise ValueError("has images of several sizes; say in 'image_index' which one its coordinates refer to")
        if actual := sample.image.size:
            if spatial and sample.size and sample.size != actual:
                raise ValueError(
                    f"states a size of {sample.size.width}x{sample.size.height}, but {sample.image.path} is "
                    f"{actual.width}x{actual.height}. Labels use pixels of the upright image, as a viewer shows it."
                )
            sample.size = actual

    dataset.revise(attach)


def _attach_videos(dataset: Dataset, task: Task[Any], media: MediaUse, deadline: float) -> None:
    """Probe the videos, and give each sample its video's duration."""
    wanted = (sample for sample in dataset.samples if media == "all" or (task.timed and sample.duration is None))
    clips = (sample.video for sample in wanted if sample.video)
    probed = for_each_clip(FrameStore(deadline=deadline).probe, clips, "Checking videos")

    def attach(sample: Sample) -> None:
        clip = probed.get(sample.video) if sample.video else _missing("video", sample) if task.timed else None
        if isinstance(clip, str) and media == "all":
            raise ValueError(clip)
        if isinstance(clip, Clip) and clip.duration:
            stated = sample.duration or clip.duration
            if task.timed and abs(stated - clip.duration) > max(2, 0.1 * stated):  # such as the uncut original
                detail = f"states a duration of {stated:g} seconds, but {clip.path} lasts {clip.duration:.2f}"
                raise Flaw("video of another length than its label states", detail)
            sample.video, sample.duration = clip, stated

    dataset.revise(attach)


def _check_media_column(sample: Sample) -> None:
    """A misnamed column would train on the question alone."""
    for key, value in () if sample.files else sample.extra.items():
        if kind := media_kind(key, value):
            raise ValueError(f"has no '{kind}', but '{key}' holds one. Rename that column, or map it: {kind}={key}.")


def _missing(name: str, sample: Sample) -> str:
    others = f" (its other fields: {', '.join(sample.extra)})" if sample.extra else ""
    return f"has no '{name}'{others}"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would walk a million fresh samples again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
