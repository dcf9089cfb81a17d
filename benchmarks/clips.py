"""Two questions about clips of four squares: one that needs their order, and one that any frame answers."""

import random
from dataclasses import dataclass
from typing import Literal

from mmrl import Box, Example
from mmrl.tasks._clips import SIZE
from mmrl.tasks._scenes import COLOURS, Shape, paint
from mmrl.tasks.qa import Qa

SIDE, LEFT_EDGES = 140, {"left": (0, 30), "right": (86, 116)}


@dataclass
class FourSquares(Qa):
    asks: Literal["first", "side"] = "first"

    def generate(self, rng: random.Random) -> Example:
        side, colours, frames = rng.choice(list(LEFT_EDGES)), rng.sample(list(COLOURS), 4), []
        for colour in colours:
            x, y = rng.randint(*LEFT_EDGES[side]), rng.randint(0, SIZE.height - SIDE)
            frames.append(paint(rng, [Shape("square", colour, Box(x, y, x + SIDE, y + SIDE))], SIZE))
        asked = ("What colour is the first square?", colours[0]) if self.asks == "first" else ("Where is it?", side)
        return Example(*asked, fields={"problem_type": "short"}, video=frames)
