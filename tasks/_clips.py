"""Generated clips in which coloured shapes come and go."""

import random

from PIL import Image

from mmrl.media.geometry import Size
from mmrl.scoring.task import Example

from ._scenes import COLOURS, KINDS, Shape, paint, scatter

SIZE = Size(256, 256)


def ordered_shapes(rng: random.Random) -> Example:
    """Four shapes, one after the other. No single frame tells the answer."""
    colours = rng.sample(list(COLOURS), 4)
    frames = [frame for colour in colours for frame in [_frame(rng, colour)] * 2]
    place = rng.choice(("first", "last"))
    answer = colours[0 if place == "first" else -1]
    return Example(f"What colour is the {place} shape in the video?", answer, video=frames, fps=2)


def timed_events(rng: random.Random, unit: int) -> Example:
    """Eight units of time, with one or two shapes that are each on screen for a while."""
    cuts = sorted(rng.sample(range(9), rng.choice((2, 3))))
    colours = rng.sample(list(COLOURS), len(cuts) - 1)
    frames = [paint(rng, [], SIZE)] * 8
    for colour, start, end in zip(colours, cuts, cuts[1:], strict=False):
        frames[start:end] = [_frame(rng, colour)] * (end - start)
    asked = rng.randrange(len(colours))
    span = [cuts[asked] * unit, cuts[asked + 1] * unit]
    return Example(f"When is the {colours[asked]} shape in the video?", span, video=frames, fps=1 / unit)


def brief_glimpse(rng: random.Random) -> Example:
    """A minute in which a shape shows for two seconds, between the moments of an even choice of 4 or 8 frames."""
    colour, start = rng.choice(list(COLOURS)), rng.choice((0, 13, 15, 28, 30, 43, 45, 58))
    frames = [paint(rng, [], SIZE)] * 60
    frames[start : start + 2] = [_frame(rng, colour)] * 2
    call = {"tool": "frames", "start": max(start - 1, 0), "end": min(start + 3, 60)}
    question = f"What colour is the shape at {start // 60:02d}:{start + 1:02d}?"
    return Example(question, colour, fields={"tool_calls": [call]}, video=frames, fps=1)


def _frame(rng: random.Random, colour: str) -> Image.Image:
    (box,) = scatter(rng, 1, (120, 200), SIZE)
    return paint(rng, [Shape(rng.choice(KINDS), colour, box)], SIZE)
