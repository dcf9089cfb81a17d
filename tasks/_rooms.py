"""A room with boxes to place in it: its rules, and its plan."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageDraw

from mmrl.errors import brief
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.locations import read_numbers

from ._scenes import COLOURS

MAX_OBJECTS = 100
THIN = 40  # an object that is this many times as long as it is thick, such as a rug, collides with nothing
PLAN_SIDE = 512
TOLERANCE = 1e-6
TRIES = 200  # at a free place for each object
Vector = Sequence[float]


class Faults(NamedTuple):
    colliding: float  # the share of pairs
    misplaced: float  # the share of objects that are outside their region, or on an obstacle


class Item(NamedTuple):
    name: str
    size: Vector
    region: Vector  # of the floor, as x1, y1, x2, y2


@dataclass(frozen=True)
class Room:
    size: Vector  # of its floor, and perhaps its height
    objects: Sequence[Item]
    obstacles: Sequence[Vector]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """From a record's fields `room`, `objects` and `obstacles`."""
        size, objects, obstacles = (structured(sample.extra.get(key, [])) for key in ("room", "objects", "obstacles"))
        size = _lengths(size, 3 if isinstance(size, list) and len(size) == 3 else 2, "'room'")
        if not (isinstance(objects, list) and 0 < len(objects) <= MAX_OBJECTS and isinstance(obstacles, list)):
            raise ValueError(f"needs a list of 1 to {MAX_OBJECTS} 'objects', and may have a list of 'obstacles'")
        return cls(size, [_item(own, size) for own in objects], [_area(own, "an obstacle") for own in obstacles])

    def described(self) -> str:
        def lengths(size: Vector) -> str:
            return " by ".join(f"{length:g}" for length in size)

        def where(region: Vector) -> str:
            return "" if region == [0, 0, *self.size[:2]] else " within [{:g}, {:g}, {:g}, {:g}]".format(*region)

        listed = ", ".join(f"{name} {lengths(size)}{where(region)}" for name, size, region in self.objects)
        return f"The room is {lengths(self.size)}: {listed}."

    def faults(self, places: Sequence[Vector]) -> Faults:
        """The first objects are at `places`."""
        placed = list(zip(self.objects, places, strict=False))
        collisions = [_collide(*one, *other) for one, other in itertools.combinations(placed, 2)]
        return Faults(float(np.mean(collisions or 0)), float(np.mean([not self._allows(*one) for one in placed])))

    def solved(self, rng: random.Random) -> list[Vector] | None:
        """On the floor, and at whole numbers where every size is one."""
        digits = None if all(float(n).is_integer() for own in self.objects for n in (*own.size, *own.region)) else 2
        places: list[Vector] = []
        for item in self.objects:
            spans = [(item.region[axis], item.region[axis + 2] - item.size[axis]) for axis in (0, 1)]
            tried = (
                [*(round(rng.uniform(*span), digits) for span in spans), 0][: len(self.size)] for _ in range(TRIES)
            )
            others = list(zip(self.objects, places, strict=False))
            free = (
                own for own in tried if self._allows(item, own) and not any(_collide(item, own, *o) for o in others)
            )
            if (place := next(free, None)) is None:
                return None
            places.append(place)
        return places

    def drawn(self, floor: tuple[int, ...] = (255, 255, 255), places: Sequence[Vector] = ()) -> Image.Image:
        scale = PLAN_SIDE / max(self.size[:2])
        plan = Image.new("RGB", (max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)), floor)
        pen = ImageDraw.Draw(plan)
        for area in self.obstacles:
            pen.rectangle([min(max(edge * scale, -1), PLAN_SIDE) for edge in area], (40, 40, 40))
        for item, place, colour in zip(self.objects, places, itertools.cycle(COLOURS.values())):
            corners = [min(max(edge * scale, -PLAN_SIDE), 2 * PLAN_SIDE) for edge in _footprint(item, place)]
            pen.rectangle(corners, colour, "black", 2)
            pen.text((corners[0] + 4, corners[1] + 2), item.name, "white", font_size=16)
        return plan

    def _allows(self, item: Item, place: Vector) -> bool:
        x1, y1, x2, y2 = item.region
        lows, highs = [x1, y1, 0], [x2, y2, *self.size[2:]]
        axes = zip(place, item.size, lows, highs, strict=False)
        is_inside = all(low - TOLERANCE <= start <= high - length + TOLERANCE for start, length, low, high in axes)
        footprint = _footprint(item, place)
        return is_inside and not any(_overlap(footprint[:2], footprint[2:], own[:2], own[2:]) for own in self.obstacles)


def _footprint(item: Item, place: Vector) -> Vector:
    return [place[0], place[1], place[0] + item.size[0], place[1] + item.size[1]]


def _collide(item: Item, place: Vector, other: Item, other_place: Vector) -> bool:
    if any(max(own.size) >= THIN * min(own.size) for own in (item, other)):
        return False
    ends = ([a + b for a, b in zip(at, own.size, strict=True)] for own, at in ((item, place), (other, other_place)))
    return _overlap(place, next(ends), other_place, next(ends))


def _overlap(starts: Vector, ends: Vector, other_starts: Vector, other_ends: Vector) -> bool:
    axes = zip(starts, ends, other_starts, other_ends, strict=True)
    return all(min(end, other_end) - max(start, other_start) > TOLERANCE for start, end, other_start, other_end in axes)


def _item(given: Any, room: Vector) -> Item:
    if not isinstance(given, dict) or not given.get("name") or given.keys() - {"name", "size", "region"}:
        raise ValueError(f"an object has a 'name' and a 'size', and may have a 'region': {brief(given)}")
    size = _lengths(given.get("size"), len(room), "an object's 'size'")
    x1, y1, x2, y2 = _area(given.get("region") or [0, 0, *room[:2]], "an object's 'region'")
    region = [max(x1, 0), max(y1, 0), min(x2, room[0]), min(y2, room[1])]
    if any(
        own > most + TOLERANCE
        for own, most in zip(size, [region[2] - region[0], region[3] - region[1], *room[2:]], strict=True)
    ):
        raise ValueError(f"the object {brief(given['name'])} does not fit the room or its region")
    return Item(str(given["name"]), size, region)


def _lengths(given: Any, count: int, name: str) -> Vector:
    if min(lengths := read_numbers(given, count, f"{name} as {count} lengths")) <= 0:
        raise ValueError(f"{name} should be lengths above 0, not {brief(given)}")
    return lengths


def _area(given: Any, name: str) -> Vector:
    x1, y1, x2, y2 = area = read_numbers(given, 4, f"{name} as [x1, y1, x2, y2]")
    if x1 >= x2 or y1 >= y2:
        raise ValueError(f"{name} ends before it starts: {brief(given)}")
    return area
