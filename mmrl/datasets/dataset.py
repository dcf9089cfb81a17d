"""Samples, with an account of the rows that did not become one."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmrl.datasets.missing import FOLDER_ADVICE, SKIP_ADVICE, SKIPPED, is_about_missing_file
from mmrl.errors import UserError
from mmrl.media.view import BoxOrder
from mmrl.records.fields import jsonable
from mmrl.records.sample import Sample
from mmrl.scoring.task import Flaw

OWN_LAYOUT = "records"
READ_FIELDS = ("reasoning", "key_steps", "problem_type")
RARER_FIELDS = ("rejected", "corrected", "crop", "pages")  # they count only in records that have them
MEDIA_COLUMNS = ("image", "images", "video", "videos")
MAX_DEPTH = 32


@dataclass
class Dataset:
    samples: list[Sample]
    layout: str = OWN_LAYOUT
    flaws: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # ids that a flaw removed; under a limit, all that there were
    splits: list[str] = field(default_factory=list)  # those that were read, where the source has any
    boxes: BoxOrder | None = None  # how its layout writes them; None where the reader has settled the coordinates
    skips_missing: bool = False

    @property
    def skipped(self) -> int:
        """How many samples were left out on request, as an image or a video of theirs does not exist."""
        return self.flaws[SKIPPED]

    def fingerprint(self, interactive: bool = False) -> str:
        """A digest of the questions, labels and media, which stays the same when the files move."""
        digest = hashlib.sha256()
        for sample in self.samples:
            images = [image.digest for image in sample.images]
            asked = "\n".join([*(message.content for message in sample.history), sample.question])
            plain = jsonable if sample.columns is None else _by_content
            digest.update(repr((sample.id, asked, plain(sample.answer), sample.options, images)).encode())
            if sample.columns is not None:  # any of them may be a label
                labels = {key: value for key, value in sample.columns.items() if key not in MEDIA_COLUMNS}
                digest.update(repr(plain(labels)).encode())
            if sample.video or interactive:  # these keep labels in further fields too: highlights, tool calls, pages
                digest.update(repr((sample.video and sample.video.content, plain(sample.extra))).encode())
        return digest.hexdigest()[:24]

    def further_fingerprint(self) -> str:
        """A digest of what else reaches a prompt or a reward. A resume may accept a change here, unlike in labels."""
        digest = hashlib.sha256()
        for sample in self.samples:
            further = jsonable([sample.extra.get(key) for key in READ_FIELDS])
            further += jsonable([(key, sample.extra[key]) for key in RARER_FIELDS if key in sample.extra])
            digest.update(repr((sample.label_set, sample.image_index, further)).encode())
        return digest.hexdigest()[:24]

    def revise(self, revision: Callable[[Sample], Iterable[Sample] | None]) -> None:
        """Change each sample in place, or replace it by those returned.

        A ValueError makes it a problem. In a published layout, a Flaw is counted and its sample skipped.
        """
        revised: list[Sample] = []
        for sample in self.samples:
            try:
                replacements = revision(sample)
                revised += [sample] if replacements is None else list(replacements)
            except (ValueError, UserError, FileNotFoundError) as error:
                if isinstance(error, Flaw) and self.layout != OWN_LAYOUT:
                    self.flaws[f"{error.kind}, sample skipped"] += 1
                    self.left_out.add(str(sample.id))
                else:
                    self.refuse(sample.where, sample.id, str(error))
        self.samples = revised

    def refuse(self, where: str, id_: object, problem: str) -> None:
        """Note why a row gives no sample: as a problem, or as a flaw if its file is missing and may be."""
        if not is_about_missing_file(problem):
            self.problems.append(f"{where}: {problem}")
        elif self.skips_missing:
            self.flaws[SKIPPED] += 1
            self.left_out.add(str(id_))
        else:
            self.problems.append(f"{where}: {problem}. {FOLDER_ADVICE} {SKIP_ADVICE}")


def _by_content(value: Any, depth: int = 0) -> Any:
    """A program's value as JSON. An array's text leaves elements out, and a plain object's holds its address."""
    if isinstance(value, str | int | float | None) or hasattr(value, "as_json"):
        return jsonable(value)
    if depth > MAX_DEPTH:
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): _by_content(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = [_by_content(item, depth + 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
        return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]
    if hasattr(value, "tolist"):
        return _by_content(value.tolist(), depth + 1)
    has_address = " at 0x" in repr(value)
    return [type(value).__name__, _by_content(getattr(value, "__dict__", {}), depth + 1)] if has_address else str(value)
