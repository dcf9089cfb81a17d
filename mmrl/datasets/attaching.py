"""Opening each sample's images or video, and holding them against what its record says."""

import re
from typing import Any, Literal

from mmrl.datasets.dataset import Dataset
from mmrl.datasets.layouts.annotations import TOOL_LAYOUTS
from mmrl.datasets.missing import require_files
from mmrl.media.frame_store import FrameStore, for_each_clip
from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile, probe_files
from mmrl.media.video import DEFAULT_DEADLINE, Clip
from mmrl.records.media_paths import media_kind
from mmrl.records.sample import Sample
from mmrl.scoring.task import Flaw, Task

# all: every image and video must open. sizes: they are opened only for a size or a duration that the record lacks.
MediaUse = Literal["all", "sizes"]
ORIENTATION_ADVICE = (
    "Say which pixels were labelled, with --orientation upright or stored; a contact sheet shows which fits."
)


def is_opened(sample: Sample, task: Task[Any], media: MediaUse) -> bool:
    """Whether its images or its video are needed."""
    if media == "all":
        return True
    return task.timed and sample.duration is None if sample.video else task.spatial and sample.size is None


def attach_media(dataset: Dataset, task: Task[Any], media: MediaUse, deadline: float = DEFAULT_DEADLINE) -> None:
    if dataset.skips_missing:  # also where none is opened, so that scoring leaves out what evaluation did
        dataset.revise(require_files)
    _attach_images(dataset, task, media)
    if task.timed or any(sample.video for sample in dataset.samples):
        _attach_videos(dataset, task, media, deadline)
    if media == "all":
        dataset.revise(_check_media_column)
        if 0 < (bare := sum(not sample.files for sample in dataset.samples)) < len(dataset.samples):
            dataset.flaws["row without a picture among rows with one, asked as text"] += bare


def _attach_images(dataset: Dataset, task: Task[Any], media: MediaUse) -> None:
    """Probe the images, and give each sample the size that its coordinates refer to."""
    spatial = task.spatial
    wanted = (sample for sample in dataset.samples if is_opened(sample, task, media))
    probed = probe_files(image for sample in wanted for image in sample.images)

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
                raise ValueError(missing_field("image", sample, dataset))
            return
        needs_one_size = spatial and sample.image_index is None
        if needs_one_size and len({image.size for image in images[-len(sample.own_files) :]}) > 1:
            raise ValueError("has images of several sizes; say in 'image_index' which one its coordinates refer to")
        if actual := sample.image.size:
            if spatial and sample.size and sample.size != actual:
                raise ValueError(_size_problem(sample.size, sample.image))
            sample.size = actual

    dataset.revise(attach)


def _attach_videos(dataset: Dataset, task: Task[Any], media: MediaUse, deadline: float) -> None:
    """Probe the videos, and give each sample its video's duration."""
    wanted = (sample for sample in dataset.samples if is_opened(sample, task, media))
    clips = (sample.video for sample in wanted if sample.video)
    probed = for_each_clip(FrameStore(deadline=deadline).probe, clips, "Checking videos")

    def attach(sample: Sample) -> None:
        clip = probed.get(sample.video) if sample.video else None
        if task.timed and not sample.video:
            clip = missing_field("video", sample, dataset)
        if isinstance(clip, str) and media == "all":
            raise ValueError(clip)
        if isinstance(clip, Clip) and clip.duration:
            stated = sample.duration or clip.duration
            if task.timed and abs(stated - clip.duration) > max(2, 0.1 * stated):  # such as the uncut original
                detail = f"states a duration of {stated:g} seconds, but {clip.path} lasts {clip.duration:.2f}"
                raise Flaw("video of another length than its label states", detail)
            sample.video, sample.duration = clip, stated

    dataset.revise(attach)


def _size_problem(stated: Size, image: ImageFile) -> str:
    assert image.size is not None
    actual = f"{image.size.width}x{image.size.height}"
    sizes = f"states a size of {stated.width}x{stated.height}, but {image.path} is {actual}."
    if image.is_stored_sideways_at(stated):
        return f"{sizes} It is stored turned. {ORIENTATION_ADVICE}"
    return f"{sizes} Labels use pixels of the upright image, as a viewer shows it."


def warn_of_turned_images(dataset: Dataset) -> None:
    if dataset.layout in TOOL_LAYOUTS:  # these show a photograph upright
        return
    if turned := [sample for sample in dataset.samples if sample.images and sample.image.orientation != 1]:
        count, first = len({sample.image.path for sample in turned}), turned[0].image.path
        dataset.warnings.append(
            f"{count} images are stored turned (EXIF), such as {first}, and their labels are taken to be of the "
            f"upright picture. {ORIENTATION_ADVICE}"
        )


def _check_media_column(sample: Sample) -> None:
    """Refuse a sample whose only media are in a misnamed column: it would train on the question alone."""
    if sample.files:
        return
    for key, value in sample.extra.items():
        if key != "pages" and (kind := media_kind(key, value)):  # the harness knows whether those are searched
            advice = f"Map it with --column {kind}={key}"
            if re.search("(?<!file)://", str(value)[:12]):
                advice = f"Download it, and give the file's path under '{kind}'"
            raise ValueError(f"has no '{kind}', but '{key}' holds one. {advice}; or rename '{key}' if none is meant.")


def missing_field(name: str, sample: Sample, dataset: Dataset) -> str:
    if not sample.extra:
        return f"has no '{name}'"
    advice = f". To read it from one of them, give --column {name}=FIELD." if dataset.boxes else ""
    return f"has no '{name}' (its other fields: {', '.join(sample.extra)}){advice}"
