"""Find the one region that a phrase describes. The answer is a box."""

import random
from collections import Counter
from dataclasses import dataclass

from mmrl.datasets.sample import Sample
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box
from mmrl.media.view import View
from mmrl.scoring.locations import read_box, repaired_box, single_box
from mmrl.scoring.task import Example, Task

from ._scenes import distinct_shapes, paint

HIT_IOU = 0.5


@dataclass
class Grounding(Task[Box]):
    @property
    def spatial(self) -> bool:
        return True

    def read_answer(self, sample: Sample) -> Box:
        return read_box(sample.answer)

    def repair(self, sample: Sample, flaws: Counter[str]) -> Box:
        return repaired_box(sample.answer, sample.size, flaws)

    def instruction(self, sample: Sample, view: View) -> str:
        return f"Answer with its bounding box as {view.box_format}, {view.units}."

    def parse(self, text: str, sample: Sample, view: View) -> Box | None:
        return single_box(text, view)

    def reward(self, prediction: Box, sample: Sample) -> float:
        return prediction.iou(sample.answer)

    def measure(self, prediction: Box | None, sample: Sample) -> dict[str, float]:
        iou = prediction.iou(sample.answer) if prediction else 0.0
        return {"accuracy": float(iou >= HIT_IOU), "mIoU": iou}

    def reference(self, sample: Sample, view: View) -> str:
        return view.write_box(sample.answer)

    def draw(self, canvas: Canvas, answer: Box) -> None:
        canvas.box(answer)

    def generate(self, rng: random.Random) -> Example:
        shapes = distinct_shapes(rng, rng.randint(1, 3), (110, 220))
        return Example(f"Find the {shapes[0].name}.", shapes[0].box, [paint(rng, shapes)])
