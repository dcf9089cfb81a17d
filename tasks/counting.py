"""Count objects. The answer is an integer."""

import random
from dataclasses import dataclass

from mmrl.datasets.records import whole_number
from mmrl.datasets.sample import Sample
from mmrl.media.view import View
from mmrl.scoring.task import Example, Task
from mmrl.scoring.text import single_number

from ._scenes import COLOURS, Shape, paint, scatter


@dataclass
class Counting(Task[int]):
    def read_answer(self, sample: Sample) -> int:
        count = whole_number(sample.answer, "a counting answer")
        if count < 0:
            raise ValueError(f"a counting answer cannot be negative, as {count} is")
        return count

    def instruction(self, sample: Sample, view: View) -> str:
        return "Answer with a number."

    def parse(self, text: str, sample: Sample, view: View) -> int | None:
        number = single_number(text)
        return int(number) if number is not None and number == int(number) else None

    def reward(self, prediction: int, sample: Sample) -> float:
        return float(prediction == sample.answer)

    def generate(self, rng: random.Random) -> Example:
        shapes = [Shape("circle", rng.choice(list(COLOURS)), box) for box in scatter(rng, rng.randint(1, 7), (50, 90))]
        return Example("How many circles are in the picture?", len(shapes), [paint(rng, shapes)])
