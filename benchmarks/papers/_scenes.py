"""Pictures of one to three shapes, and models to start from, which list their colours or find them."""

import random
from pathlib import Path

from _trial import UNTRAINED, Trial, imitating

import mmrl
from mmrl.evaluation.filtering import DESCRIBE
from mmrl.tasks._scenes import COLOURS, distinct_shapes, paint

CAPTION = f"{__file__}:Caption"
CAPTIONING, FINDING = {"max_new_tokens": 8}, {"max_new_tokens": 20}


class Caption(mmrl.Task[str]):
    def parse(self, text: str, sample: mmrl.Sample, view: mmrl.View) -> str:
        return text

    def reward(self, prediction: str, sample: mmrl.Sample) -> float:
        return float(prediction.split() == sample.answer.split())

    def measure(self, prediction: str | None, sample: mmrl.Sample) -> dict[str, float]:
        said, true = set((prediction or "").split()), set(sample.answer.split())
        return {
            "accuracy": float(said == true),
            "invents": float(bool(said - true)),
            "recall": len(said & true) / len(true),
        }

    def generate(self, rng: random.Random) -> mmrl.Example:
        shapes = distinct_shapes(rng, rng.randint(1, 3), (150, 220))
        return mmrl.Example(DESCRIBE, listed({shape.colour for shape in shapes}), [paint(rng, shapes)])


def listed(colours: set[str]) -> str:
    return " ".join(colour for colour in COLOURS if colour in colours)


def captioner(trial: Trial) -> Path:
    own = trial.shared("caption")
    data = {"task": CAPTION, "train": own.data(CAPTION, 1500, "train"), "eval": own.data(CAPTION, 100, "eval")}
    return own.train("model", UNTRAINED, data, imitating(300, 7e-4), rollout=CAPTIONING).output


def finder(trial: Trial) -> Path:
    """The cold start of the recipe grounding-cpu."""
    own = trial.shared("grounding")
    data = {
        "task": "grounding",
        "train": own.data("grounding", 2000, "train"),
        "eval": own.data("grounding", 100, "eval"),
    }
    return own.train("model", UNTRAINED, data, imitating(500), rollout=FINDING).output


def better_finder(trial: Trial) -> Path:
    own = trial.shared("distillation")
    more = {"task": "grounding", "train": own.data("grounding", 6000, "train")}
    return own.train("teacher", finder(trial), more, imitating(1200, 7e-4, schedule="linear"), rollout=FINDING).output
