"""Two questions about clips of four shapes: one that needs their order, and one that any frame answers."""

import random
from dataclasses import dataclass
from typing import Literal

from mmrl import Example
from mmrl.tasks._clips import SIZE
from mmrl.tasks._scenes import COLOURS, Shape, paint, scatter
from mmrl.tasks.qa import Qa

SIDES = {"small": (110, 140), "large": (170, 200)}


@dataclass
class FourShapes(Qa):
    asks: Literal["first", "size"] = "first"

    def generate(self, rng: random.Random) -> Example:
        size, colours = rng.choice(list(SIDES)), rng.sample(list(COLOURS), 4)
        frames = [paint(rng, [Shape("square", own, *scatter(rng, 1, SIDES[size], SIZE))], SIZE) for own in colours]
        asked = ("What colour is the first shape?", colours[0]) if self.asks == "first" else ("What size?", size)
        return Example(*asked, fields={"problem_type": "short"}, video=frames)
