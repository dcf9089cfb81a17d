"""Put a cut-up picture back together. Puzzles are made from any pictures, so no labels are needed."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from PIL import Image

from mmrl.errors import UserError, brief
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.choices import LETTERS, read_choice, single_choice, with_options
from mmrl.scoring.task import Example, Task
from mmrl.scoring.text import stated_answer

from ._puzzles import Side, cell_size, digest_of, is_plain_picture, puzzle_sample, rings

# By the signs of the second patch's offset from the first, in rows and in columns.
RELATIONS = {
    (-1, -1): "above and left",
    (-1, 0): "above",
    (-1, 1): "above and right",
    (0, -1): "left",
    (0, 1): "right",
    (1, -1): "below and left",
    (1, 0): "below",
    (1, 1): "below and right",
}
Answer = list[int] | str


@dataclass
class Jigsaw(Task[Answer]):
    rows: Side = 2
    columns: Side = 2
    puzzle: Literal["full", "pair"] = "full"  # order all patches, or say how two of them lie

    def __post_init__(self) -> None:
        if self.rows * self.columns < 2:
            raise UserError("options of task jigsaw: rows times columns must be at least 2")

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        """A record that is not a puzzle yet gives one from its image. The image's bytes decide the shuffle."""
        if not is_plain_picture(sample):
            return (sample,)
        order = self._order(random.Random(digest := digest_of(sample.image)))
        name, count = f"{digest}-{self.rows}x{self.columns}-{self.puzzle}", 2 if self.puzzle == "pair" else 1
        return (
            puzzle_sample(sample, self._puzzle(order), name, count, lambda: self._pictures(sample.image.load(), order)),
        )

    def read_answer(self, sample: Sample) -> Answer:
        if sample.options:
            return read_choice(sample.answer, sample.options)
        answer = structured(sample.answer)
        order = _permutation(" ".join(map(str, answer)) if isinstance(answer, list) else str(answer))
        if order is None or len(order) < 2:
            raise ValueError(f"the answer should hold each of 1 to n once, not {brief(sample.answer)}")
        return order

    def question(self, sample: Sample) -> str:
        return with_options(sample.question, sample.options)

    def instruction(self, sample: Sample, view: View) -> str:
        return "Answer with the option's letter." if sample.options else "Answer with the numbers, separated by spaces."

    def parse(self, text: str, sample: Sample, view: View) -> Answer | None:
        return single_choice(text, sample.options) if sample.options else _permutation(stated_answer(text) or "")

    def reward(self, prediction: Answer, sample: Sample) -> float:
        if len(prediction) != len(sample.answer):
            return 0.0
        return sum(given == wanted for given, wanted in zip(prediction, sample.answer, strict=True)) / len(prediction)

    def measure(self, prediction: Answer | None, sample: Sample) -> dict[str, float]:
        placed = 0.0 if prediction is None else self.reward(prediction, sample)
        return {"accuracy": float(placed == 1)} | ({} if sample.options else {"patch_accuracy": placed})

    def reference(self, sample: Sample, view: View) -> str:
        return " ".join(map(str, sample.answer))

    def labels(self, sample: Sample) -> list[str]:
        return [" ".join(map(str, sample.answer))]

    def generate(self, rng: random.Random) -> Example:
        image, order = rings(rng), self._order(rng)
        return replace(self._puzzle(order), images=self._pictures(image, order))

    def _order(self, rng: random.Random) -> list[int]:
        """For each place, counted row by row from 0, the place that its patch came from."""
        return rng.sample(range(self.rows * self.columns), self.rows * self.columns)

    def _puzzle(self, order: list[int]) -> Example:
        if self.puzzle == "full":
            question = (
                f"This picture was cut into {self.rows} rows and {self.columns} columns, numbered from 1 row by row, "
                "and shuffled. For each patch as it lies now, give the number of its original place."
            )
            return Example(question, [index + 1 for index in order])
        possible = [key for key in RELATIONS if (self.rows > 1 or not key[0]) and (self.columns > 1 or not key[1])]
        first, second = (divmod(index, self.columns) for index in order[:2])
        offset: Any = tuple((b > a) - (b < a) for a, b in zip(first, second, strict=True))
        question = "These are two patches of one picture. Where did the second lie, seen from the first?"
        options = [RELATIONS[key] for key in possible]
        return Example(question, LETTERS[possible.index(offset)], fields={"options": options})

    def _pictures(self, image: Image.Image, order: list[int]) -> list[Image.Image]:
        width, height = cell_size(image.size, self.rows, self.columns)
        corners = [(column * width, row * height) for row in range(self.rows) for column in range(self.columns)]
        patches = [image.crop((x, y, x + width, y + height)) for x, y in (corners[index] for index in order)]
        if self.puzzle == "pair":
            return patches[:2]
        shuffled = Image.new("RGB", (width * self.columns, height * self.rows))
        for corner, patch in zip(corners, patches, strict=True):
            shuffled.paste(patch, corner)
        return [shuffled]


def _permutation(text: str) -> list[int] | None:
    """The text's numbers if they hold each of 1 to n once, else None: "1 1 1 1" would always place one patch."""
    numbers = [int(number[:4]) for number in re.findall(r"[0-9]+", text)]
    return numbers if numbers and sorted(numbers) == list(range(1, len(numbers) + 1)) else None
