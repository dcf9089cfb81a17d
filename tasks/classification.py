"""Name the class of an image. The answer is a label."""

import random
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from mmrl.errors import brief
from mmrl.media.geometry import Box, Size
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.scoring.choices import LETTERS, read_choice, single_choice, single_mention
from mmrl.scoring.task import Example, Task
from mmrl.scoring.text import plain, same_phrase, stated_answer

from ._scenes import KINDS, Shape, distinct_shapes, paint

SMALL = Size(96, 96)
SIDES = {"left": (26, 48), "right": (70, 48), "above": (48, 26), "below": (48, 70)}
SIZES = {"1": 24, "2": 42}
PRIMARIES = ["red", "green", "blue"]


@dataclass
class Classification(Task[str]):
    verbatim: bool = False  # the whole response must equal the label, case included
    list_classes: bool = True  # name the dataset's classes in the prompt, where it has a list of them
    asks: Literal["shape", "colour", "side", "size"] = "shape"  # what the generator's questions are about

    default_question: ClassVar[str] = "What does this image show?"

    def read_answer(self, sample: Sample) -> str:
        if isinstance(objects := sample.answer, list) and all(map(_is_labelled, objects)):
            sample = replace(sample, answer=_class_of_objects(sample))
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
        may_be_letter = named is None and 0 < len(sample.options) <= len(LETTERS)
        letter = single_choice(text, sample.options) if may_be_letter else None
        return sample.options[LETTERS.index(letter)] if letter else named

    def reward(self, prediction: str, sample: Sample) -> float:
        if self.verbatim or _classes(sample):
            return float(prediction == sample.answer)
        return float(same_phrase(prediction, sample.answer))

    def class_of(self, answer: str, sample: Sample) -> str:
        return str(sample.answer) if self.reward(answer, sample) else answer

    def generate(self, rng: random.Random) -> Example:
        if self.asks != "shape":
            return _about_a_shape(rng, self.asks)
        shapes = distinct_shapes(rng, 1, (200, 380))
        return Example("What shape is this?", shapes[0].kind, [paint(rng, shapes)], {"label_set": list(KINDS)})


def _about_a_shape(rng: random.Random, asks: str) -> Example:
    side, size, colour = rng.choice(list(SIDES)), rng.choice(list(SIZES)), rng.choice(PRIMARIES)
    (x, y), half = (centre + rng.randint(-5, 5) for centre in SIDES[side]), SIZES[size] / 2
    image = paint(rng, [Shape(rng.choice(KINDS[:2]), colour, Box(x - half, y - half, x + half, y + half))], SMALL)
    question, answer, classes = {
        "colour": ("What colour is it?", colour, PRIMARIES),
        "side": ("Where is it?", side, list(SIDES)),
        "size": ("How large is it?", size, list(SIZES)),
    }[asks]
    return Example(question, answer, [image], {"label_set": classes})


def _is_labelled(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("label"), str)


def _class_of_objects(sample: Sample) -> str:
    """The class of all the image's objects; or of several, the one that its file is named after, as in `cat_12.jpg`."""
    labels = sorted({plain(item["label"]): item["label"] for item in sample.answer}.values())
    name = plain(Path(sample.image.path).stem) if sample.images else ""
    named = [label for label in labels if re.fullmatch(rf"{re.escape(plain(label))}[\W_]*\d*", name)]
    if len(chosen := named if labels[1:] else labels) != 1:
        objects = f"objects of several classes ({', '.join(labels)})" if labels else "no objects"
        raise ValueError(f"the image has {objects}, and no class of its own")
    return str(chosen[0])


def _classes(sample: Sample) -> tuple[str, ...]:
    return sample.options or sample.label_set
