"""Keeping training and evaluation apart."""

import random
from collections import Counter
from collections.abc import Sequence

from mmrl.errors import UserError
from mmrl.media.probe import ImageFile
from mmrl.media.video import Clip
from mmrl.records.sample import Sample


def shared_images(train: Sequence[Sample], held_out: Sequence[Sample]) -> list[Sample]:
    """The held-out samples whose content also occurs in training: a media file's bytes, or else the question."""
    seen = contents(train)
    return [sample for sample in held_out if not seen.isdisjoint(own_content(sample))]


def contents(samples: Sequence[Sample]) -> set[str]:
    return {key for sample in samples for key in _content(sample, sample.files)}


def own_content(sample: Sample) -> list[str]:
    return _content(sample, sample.own_files)


def _content(sample: Sample, files: Sequence[ImageFile | Clip]) -> list[str]:
    if "page" in sample.extra and "seed" in sample.extra:  # a live page, whatever screens were recorded of it
        return [f"{sample.extra['page']} {sample.extra['seed']}"]
    if "env" in sample.extra and "seed" in sample.extra and not files and sample.answer is None:  # a simulator
        return [f"{sample.extra['env']} {sample.extra['seed']}"]
    return [file.digest or file.path for file in files] or [sample.question]


def hold_out(samples: Sequence[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Training and held-out samples. Those linked by any image or video, even under another name, stay together."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(key for sample in samples for key in own_content(sample))
    for sample in samples:
        first, *others = (key for key in _content(sample, sample.files) if key in linked)
        for key in others:
            linked.merge(first, key)
    roots = [linked[own_content(sample)[0]] for sample in samples]
    sizes = Counter(roots)
    if len(sizes) < 2:
        raise UserError(f"{samples[0].file}: nothing can be held out, as all samples share their images")
    chosen: set[str] = set()
    count = 0
    for root in random.Random(seed).sample(sorted(sizes), len(sizes) - 1):
        if chosen and count >= round(share * len(samples)):
            break
        chosen.add(root)
        count += sizes[root]
    sides = [(sample, root in chosen) for sample, root in zip(samples, roots, strict=True)]
    return [sample for sample, held in sides if not held], [sample for sample, held in sides if held]
