"""A question about the clips of order.yaml that any one frame answers."""

import random
from dataclasses import dataclass

from mmrl import Example
from mmrl.tasks._clips import SIZE
from mmrl.tasks._scenes import COLOURS, KINDS, Shape, paint, scatter
from mmrl.tasks.qa import Qa


@dataclass
class Glance(Qa):
    def generate(self, rng: random.Random) -> Example:
        kind, colours = rng.choice(KINDS), rng.sample(list(COLOURS), 4)
        shapes = [Shape(kind, colour, *scatter(rng, 1, (120, 200), SIZE)) for colour in colours]
        frames = [frame for shape in shapes for frame in [paint(rng, [shape], SIZE)] * 2]
        return Example(
            "What kind of shape is in the video?", kind, fields={"problem_type": "short"}, video=frames, fps=2
        )
