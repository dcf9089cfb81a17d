"""Count objects. The answer is an integer or, with the option `points`, a point on each."""

import json
import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrl.errors import brief
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Point, Size
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.records.values import whole_number
from mmrl.scoring.json_text import single_json
from mmrl.scoring.locations import MAX_COORDINATE, coordinate_runs, in_plain_notation, read_point
from mmrl.scoring.notations import MOLMO_TAG
from mmrl.scoring.objects import MAX_OBJECTS, about_label, best_pairs, boxes_by_label
from mmrl.scoring.task import Example, Task
from mmrl.scoring.text import WRITTEN_NUMBER, says_nothing, single_number

from ._scenes import COLOURS, Shape, paint, scatter

REACH = 0.1  # a point further from its object than this fraction of the image earns nothing
Count = int | list[Point]


@dataclass
class Counting(Task[Count]):
    points: bool = False

    @property
    def spatial(self) -> bool:
        return self.points

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        if (labelled := boxes_by_label(sample, flaws)) is None:
            return (sample,)
        samples = []
        for label, boxes in labelled.items():
            answer = [list(box.centre) for box in boxes] if self.points else len(boxes)
            samples.append(about_label(sample, label, f"How many of these are in the picture: {label}?", answer))
        return samples

    def read_answer(self, sample: Sample) -> Count:
        if self.points:
            if not isinstance(points := structured(sample.answer), list):
                raise ValueError(f"counting by points needs a list of [x, y], not {brief(sample.answer)}")
            if sample.size is None:
                raise ValueError("counting by points needs the image, or its 'width' and 'height'")
            return [read_point(point) for point in points]
        if (count := whole_number(sample.answer, "a counting answer")) < 0:
            raise ValueError(f"a counting answer cannot be negative, as {count} is")
        return count

    def instruction(self, sample: Sample, view: View) -> str:
        if self.points:
            form = f"[{view.point_list}, ...]"
            return f"Answer with a point on each, as a list {form}, {view.units}, or [] if there is none."
        return "Answer with a number."

    def parse(self, text: str, sample: Sample, view: View) -> Count | None:
        if self.points:
            return _parse_points(text, view)
        words = MOLMO_TAG.sub(" ", text)
        if words != text and not WRITTEN_NUMBER.search(words):  # Molmo may count by pointing alone
            points = _parse_points(text, View(view.dialect, Size(1, 1)))
            return None if points is None else len(points)
        number = 0 if says_nothing(text) else single_number(words)
        return int(number) if number is not None and number == int(number) and abs(number) < 2**53 else None

    def reward(self, prediction: Count, sample: Sample) -> float:
        if isinstance(prediction, int) or not (prediction and sample.answer):
            return float(prediction == sample.answer)
        assert sample.size is not None
        distances = [[sample.size.distance(p, q) for q in sample.answer] for p in prediction]
        gains = np.maximum(1 - np.array(distances) / REACH, 0)
        return float(sum(gains[pair] for pair in best_pairs(gains)) / max(gains.shape))

    def measure(self, prediction: Count | None, sample: Sample) -> dict[str, float]:
        return {"accuracy": float(prediction is not None and _count(prediction) == _count(sample.answer))}

    def reference(self, sample: Sample, view: View) -> str:
        return json.dumps([view.model_point(point) for point in sample.answer]) if self.points else str(sample.answer)

    def labels(self, sample: Sample) -> list[str]:
        return [str(_count(sample.answer))]

    def class_of(self, answer: Count, sample: Sample) -> str:
        return str(_count(answer))

    def read_logged(self, sample: Sample) -> Count:
        return list(map(read_point, sample.answer)) if self.points else self.read_answer(sample)

    def draw(self, canvas: Canvas, answer: Count) -> None:
        if not isinstance(answer, int):
            for point in answer:
                canvas.point(point)
        canvas.caption(str(_count(answer)))

    def generate(self, rng: random.Random) -> Example:
        shapes = [Shape("circle", rng.choice(list(COLOURS)), box) for box in scatter(rng, rng.randint(1, 7), (50, 90))]
        answer: Any = sorted(shape.box.centre for shape in shapes) if self.points else len(shapes)
        return Example("How many circles are in the picture?", answer, [paint(rng, shapes)])


def _count(answer: Count) -> int:
    return answer if isinstance(answer, int) else len(answer)


def _parse_points(text: str, view: View) -> list[Point] | None:
    if says_nothing(text) or single_json(text) == []:
        return []
    try:
        text, view = in_plain_notation(text, view)
    except ValueError:
        return None
    runs = coordinate_runs(text)
    if any(abs(number) >= MAX_COORDINATE for run in runs for number in run):
        return None
    if not runs or any(len(run) % 2 for run in runs) or sum(map(len, runs)) > 2 * MAX_OBJECTS:
        return None
    if "bbox" in text or "<ref>" in text or "<box>" in text or "<|box_start|>" in text:  # a box stands for its centre
        if any(len(run) % 4 for run in runs):
            return None
        return [view.original_box(*run[i : i + 4]).centre for run in runs for i in range(0, len(run), 4)]
    return [view.original_point(*run[i : i + 2]) for run in runs for i in range(0, len(run), 2)]
