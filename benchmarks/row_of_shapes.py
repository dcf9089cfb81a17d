"""A task on which presets can differ: its reasoning is as long as the row of squares that it lists."""

import random

from mmrl import Example
from mmrl.media.geometry import Box, Size
from mmrl.tasks._scenes import COLOURS, Shape, paint
from mmrl.tasks.classification import Classification

MOST_SQUARES, SIDE = 6, 32


class LastInRow(Classification):
    def generate(self, rng: random.Random) -> Example:
        colours = rng.choices(list(COLOURS), k=rng.randint(1, MOST_SQUARES))
        squares = [Shape("square", own, Box(SIDE * n, 0, SIDE * (n + 1), SIDE)) for n, own in enumerate(colours)]
        row = paint(rng, squares, Size(len(colours) * SIDE, SIDE))
        fields = {"options": list(COLOURS), "reasoning": " then ".join(colours)}
        return Example("What colour is the last square?", colours[-1], [row], fields)
