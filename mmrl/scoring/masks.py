"""Masks in COCO's forms, which are kept as compressed runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mmrl.errors import brief, require_extra
from mmrl.media.geometry import Box, Point, Size
from mmrl.scoring.locations import read_numbers

Pixels = NDArray[np.bool_]


class Mask(NamedTuple):
    size: Size
    counts: str

    @classmethod
    def of(cls, pixels: Pixels) -> Self:
        return cls._of_runs(_coco().encode(np.asfortranarray(pixels, np.uint8)))

    @classmethod
    def read(cls, given: Any, size: Size) -> Self:
        """Polygons or runs, on a picture of this size. Everything is checked first, as pycocotools checks nothing."""
        coco, shape = _coco(), [size.height, size.width]
        if isinstance(given, list):
            return cls._of_runs(coco.merge(coco.frPyObjects([_polygon(own, size) for own in given], *shape)))
        if not isinstance(given, dict) or not isinstance(counts := given.get("counts"), str | list):
            raise ValueError(f"a 'segmentation' should be polygons, or 'size' and 'counts', not {brief(given)}")
        if given.get("size") != shape:
            raise ValueError(f"a mask has the size {brief(given.get('size'))}, but its picture has {shape}")
        runs = _runs(counts) if isinstance(counts, str) else counts
        if not all(type(run) is int and run >= 0 for run in runs) or sum(runs) != size.width * size.height:
            raise ValueError("a mask's counts do not add up to its picture")
        return cls._of_runs(coco.frPyObjects({"size": shape, "counts": runs}, *shape))

    @classmethod
    def _of_runs(cls, runs: dict[str, Any]) -> Self:
        return cls(Size(*map(int, runs["size"][::-1])), runs["counts"].decode())

    def as_json(self) -> dict[str, Any]:
        return {"size": [self.size.height, self.size.width], "counts": self.counts}

    @property
    def box(self) -> Box:
        return Box.from_xywh(*_coco().toBbox(self.as_json()).tolist())

    def pixels(self) -> Pixels:
        runs = _runs(self.counts)
        return np.resize([False, True], len(runs)).repeat(runs).reshape(self.size).T

    def contains(self, point: Point) -> bool:
        if not (0 <= point.x < self.size.width and 0 <= point.y < self.size.height):
            return False
        place = int(point.x) * self.size.height + int(point.y)
        return bool(np.searchsorted(np.cumsum(_runs(self.counts)), place, "right") % 2)

    def inner_point(self) -> Point:
        """The middle of its longest upright runs, which lies inside it even if it is hollow."""
        runs = np.array(_runs(self.counts))
        starts, lengths = (runs.cumsum() - runs)[1::2], runs[1::2]
        longest = np.flatnonzero(lengths >= 0.9 * lengths.max())
        chosen = longest[len(longest) // 2]
        x, y = divmod(int(starts[chosen] + lengths[chosen] // 2), self.size.height)
        return Point(x + 0.5, y + 0.5)


def _runs(counts: str) -> list[int]:
    """Of background and of mask in turn, column by column. Each has five bits to a letter, and a sign."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(letter) - 48 for letter in counts):
        value, shift = value | (code & 31) << shift, shift + 5
        if shift > 40:
            raise ValueError("a mask's counts are damaged")
        if not code & 32:
            value -= (code & 16 > 0) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _polygon(given: Any, size: Size) -> Sequence[float]:
    if not isinstance(given, list) or len(given) < 6 or len(given) % 2:
        raise ValueError(f"a polygon should be [x1, y1, x2, y2, x3, y3, ...], not {brief(given)}")
    numbers = read_numbers(given, len(given), "a polygon")
    if max(map(abs, numbers)) > 2 * max(size):
        raise ValueError("a polygon lies far outside its picture")
    return numbers


def _coco() -> Any:
    require_extra("segmentation", "pycocotools", "reading masks")
    from pycocotools import mask

    return mask
