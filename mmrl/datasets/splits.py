"""Keeping training and evaluation apart."""

from collections.abc import Sequence

from mmrl.datasets.sample import Sample


def shared_images(train: Sequence[Sample], held_out: Sequence[Sample]) -> list[Sample]:
    """The held-out samples whose content also occurs in training: an image's bytes, or else the question."""
    seen = {key for sample in train for key in _content(sample)}
    return [sample for sample in held_out if not seen.isdisjoint(_content(sample))]


def _content(sample: Sample) -> list[str]:
    return [image.digest or image.path for image in sample.images] or [sample.question]
