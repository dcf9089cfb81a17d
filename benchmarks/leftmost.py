"""A task that every one-turn preset can train on: a choice among options, with a line of reasoning to judge."""

import random

from mmrl import Example
from mmrl.tasks._scenes import COLOURS, distinct_shapes, paint
from mmrl.tasks.classification import Classification


class Leftmost(Classification):
    def generate(self, rng: random.Random) -> Example:
        shapes = distinct_shapes(rng, rng.randint(1, 3), (110, 200))
        colour = min(shapes, key=lambda shape: shape.box.centre.x).colour
        fields = {"options": list(COLOURS), "reasoning": f"{colour} is left"}
        return Example("What colour is the left shape?", colour, [paint(rng, shapes)], fields)
