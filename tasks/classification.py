"""Name the class of an image. The answer is a label."""

import random
from dataclasses import dataclass
from typing import ClassVar

from mmrl.datasets.sample import Sample
from mmrl.errors import brief
from mmrl.media.view import View
from mmrl.scoring.choices import LETTERS, read_choice, single_choice, single_mention
from mmrl.scoring.task import Example, Task
from mmrl.scoring.text import plain, same_phrase, stated_answer

from ._scenes import KINDS, distinct_shapes, paint


@dataclass
class Classification(Task[str]):
    verbatim: bool = False  # the whole response must equal the label, case included
    list_classes: bool = True  # name the dataset's classes in the prompt, where it has a list of them

    default_question: ClassVar[str] = "What does this image show?"

    def read_answer(self, sample: Sample) -> str:
        if isinstance(sample.answer, bool) or not isinstance(sample.answer, str | int) or not plain(str(sample.answer)):
            raise ValueError(f"the answer should be a class's name, not {brief(sample.answer)}")
        label, classes = str(sample.answer).strip(), _classes(sample)
        if known := [name for name in classes if plain(name) == plain(label)]:
            return known[0]
        if sample.options:
            return sample.options[LETTERS.index(read_choice(label, sample.options))]
        if classes:
            raise ValueError(f"the answer {brief(label)} is not in 'label_set'")
        return label

    def instruction(self, sample: Sample, view: View) -> str:
        if self.list_classes and _classes(sample):
            return f"Answer with one of: {', '.join(_classes(sample))}."
        return "Answer with the name alone."

    def answer_text(self, response: str) -> str | None:
        return response.strip() if self.verbatim else super().answer_text(response)

    def parse(self, text: str, sample: Sample, view: View) -> str | None:
        if self.verbatim:
            return text
        text, classes = stated_answer(text) or "", _classes(sample)
        if not classes:
            return text or None
        named = next((name for name in classes if plain(name) == plain(text)), None) or single_mention(text, classes)
        letter = single_choice(text, sample.options) if sample.options and named is None else None
        return sample.options[LETTERS.index(letter)] if letter else named

    def reward(self, prediction: str, sample: Sample) -> float:
        if self.verbatim or _classes(sample):
            return float(prediction == sample.answer)
        return float(same_phrase(prediction, sample.answer))

    def generate(self, rng: random.Random) -> Example:
        shapes = distinct_shapes(rng, 1, (200, 380))
        return Example("What shape is this?", shapes[0].kind, [paint(rng, shapes)], {"label_set": list(KINDS)})


def _classes(sample: Sample) -> tuple[str, ...]:
    return sample.options or sample.label_set
