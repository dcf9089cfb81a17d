"""From a source to validated samples. Every row is used, counted under a documented flaw, or reported."""

import hashlib
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from mmrl.config.schema import Source
from mmrl.datasets.records import normalised, to_sample
from mmrl.datasets.sample import Sample
from mmrl.datasets.tables import read_rows
from mmrl.errors import UserError, raise_problems
from mmrl.media.images import SUFFIXES
from mmrl.media.probe import ImageFile, probe_images
from mmrl.scoring.task import Task

# all: every image must decode. sizes: images are opened only for a size that the record lacks.
MediaUse = Literal["all", "sizes"]


@dataclass
class Dataset:
    samples: list[Sample]
    flaws: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def fingerprint(self) -> str:
        """Changes with anything that training or scoring would see, but not when the files move."""
        digest = hashlib.sha256()
        for sample in self.samples:
            images = [image.digest for image in sample.images]
            digest.update(repr((sample.id, sample.question, sample.answer, sample.options, images)).encode())
        return digest.hexdigest()[:24]

    def keep_valid(self, check: Callable[[Sample], object]) -> None:
        """Move each sample for which `check` raises ValueError to the problems."""
        valid = []
        for sample in self.samples:
            try:
                check(sample)
                valid.append(sample)
            except ValueError as error:
                self.problems.append(f"{sample.where}: {error}")
        self.samples = valid


def load_dataset(source: Source, task: Task[Any], media: MediaUse = "all") -> Dataset:
    dataset = inspect_dataset(source, task, media)
    raise_problems(dataset.problems)
    return dataset


def inspect_dataset(source: Source, task: Task[Any], media: MediaUse = "all") -> Dataset:
    """Like `load_dataset`, but leaves the problems with single rows for the caller to report."""
    dataset = read_samples(source)
    if source.limit and source.limit < len(dataset.samples):
        chosen = random.Random(source.seed or 0).sample(range(len(dataset.samples)), source.limit)
        dataset.samples = [dataset.samples[index] for index in sorted(chosen)]
    attach_media(dataset, task, media)

    def read_answer(sample: Sample) -> None:
        if sample.answer is None:
            raise ValueError(_missing("answer", sample))
        if not sample.question and not task.default_question:
            raise ValueError(_missing("question", sample))
        sample.answer = task.read_answer(sample)
        sample.answer = task.repair(sample, dataset.flaws)

    dataset.keep_valid(read_answer)
    return dataset


def read_samples(source: Source) -> Dataset:
    """The source's samples, with answers as they stand in the file and no image opened."""
    path = Path(str(source.path))
    folder = os.path.abspath(path.parent)  # noqa: PTH100
    dataset, file = Dataset([]), str(path)
    for number, row in read_rows(path):
        try:
            dataset.samples.append(to_sample(normalised(row), folder, file, number))
        except ValueError as error:
            dataset.problems.append(f"{file}, row {number}: {error}")
    if not dataset.samples and not dataset.problems:
        raise UserError(f"{path}: holds no records")
    _check_ids(dataset)
    return dataset


def attach_media(dataset: Dataset, task: Task[Any], media: MediaUse) -> None:
    """Probe the images, and give each sample the size that its coordinates refer to."""
    wanted: Iterable[Sample] = dataset.samples
    if media == "sizes":
        wanted = (sample for sample in dataset.samples if task.spatial and sample.size is None)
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
            if task.spatial and media == "all":
                raise ValueError(_missing("image", sample))
            return
        if task.spatial and sample.image_index is None and len({image.size for image in images}) > 1:
            raise ValueError("has images of several sizes; say in 'image_index' which one its coordinates refer to")
        if actual := sample.image.size:
            if task.spatial and sample.size not in (None, actual):
                raise ValueError(
                    f"states a size of {sample.size}, but {sample.image.path} has {actual} when upright. "
                    "Labels must use pixels of the image as a viewer shows it."
                )
            sample.size = actual

    dataset.keep_valid(attach)
    if media == "all":
        _check_media_column(dataset)


def _check_media_column(dataset: Dataset) -> None:
    """A misnamed image column would train on the questions alone."""
    if dataset.samples and not any(sample.images for sample in dataset.samples):
        sample = dataset.samples[0]
        for key, value in sample.extra.items():
            if isinstance(value, str) and Path(value).suffix.lower() in SUFFIXES:
                dataset.problems.append(f"{sample.where}: has no 'image', but '{key}' names one. Rename that column.")


def _check_ids(dataset: Dataset) -> None:
    seen: dict[str, Sample] = {}

    def check(sample: Sample) -> None:
        first = seen.setdefault(str(sample.id), sample)
        if first is not sample:
            raise ValueError(f"duplicate id '{sample.id}', first used in {first.where}")

    dataset.keep_valid(check)


def _missing(name: str, sample: Sample) -> str:
    others = f" (its other fields: {', '.join(sample.extra)})" if sample.extra else ""
    return f"has no '{name}'{others}"
