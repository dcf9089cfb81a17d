"""Mark each object with a box and a point, as in Seg-Zero. A segmenter makes masks of them, only for evaluation."""

import importlib
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image

from mmrl.errors import brief
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box, Point, Size
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.json_text import single_json
from mmrl.scoring.locations import box_field, read_box, read_numbers, read_point, repaired_box
from mmrl.scoring.masks import Mask, Pixels
from mmrl.scoring.metrics import Indices, Means, Metrics, WithMeans
from mmrl.scoring.objects import about_label, best_pairs
from mmrl.scoring.task import Example, Flaw, Task
from mmrl.scoring.text import reasoning_text, says_nothing

from ._scenes import COLOURS, KINDS, SIZE, Shape, paint, scatter

MAX_OBJECTS = 120
BUILT_IN = ("box", "flood")
HIT_IOU = 0.5
BOX_ERROR, POINT_DISTANCE = 10 / 840, 30 / 840  # of the picture's side; the authors' pictures have 840 pixels
FLOOD_TOLERANCE = 60  # the sum of the three channels' differences


class Region(NamedTuple):
    box: Box
    point: Point
    mask: Mask | None = None

    def as_json(self) -> dict[str, Any]:
        return {"bbox": self.box, "point": self.point} | ({"segmentation": self.mask} if self.mask else {})


@dataclass
class Segmentation(Task[list[Region]]):
    segmenter: str = "box"  # or flood, which fills one colour; or a SAM 2 model

    reads_masks: ClassVar[bool] = True
    constant_candidates: ClassVar[int] = 0  # each would run the segmenter on every picture

    @property
    def spatial(self) -> bool:
        return True

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        """A record of labelled objects without a question gives one for each label."""
        items = structured(sample.answer)
        if sample.question or not (
            isinstance(items, list) and all(isinstance(i, dict) and "label" in i for i in items)
        ):
            return (sample,)
        by_label = defaultdict(list)
        for item in items:
            by_label[str(item["label"])].append(item)
        asked = {name: own for name, own in by_label.items() if not any(item.get("crowd") for item in own)}
        flaws.update(["label with a crowd region, no question made"] * (len(by_label) - len(asked)))
        flaws.update(["image without objects, no question made"] * (not items))
        return [about_label(sample, name, f"Find every {name}.", own) for name, own in asked.items()]

    def read_answer(self, sample: Sample) -> list[Region]:
        items = structured(sample.answer)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ValueError(f'the answer should list objects with a "bbox" or a "segmentation", not {brief(items)}')
        if len(items) > MAX_OBJECTS:
            raise Flaw("label with too many objects", f"has {len(items)} objects, over the limit of {MAX_OBJECTS}")
        if sample.size is None:
            raise ValueError("needs the image, or its 'width' and 'height'")
        return [_labelled(item, sample.size) for item in items]

    def repair(self, sample: Sample, flaws: Counter[str]) -> list[Region]:
        return [own._replace(box=repaired_box(own.box, sample.size, flaws)) for own in sample.answer]

    def survey(self, samples: Sequence[Sample]) -> None:
        """A mistyped name must not wait for the first answer that parses."""
        if self.segmenter not in BUILT_IN and type(self).segment is Segmentation.segment:
            importlib.import_module("mmrl.models.segmenter").check_segmenter(self.segmenter)

    def instruction(self, sample: Sample, view: View) -> str:
        form = f'[{{"{view.box_key}": {view.box_list}, "point_2d": {view.point_list}}}, ...]'
        return f"Answer with a JSON list {form}, {view.units}, with each point on its object; or [] if there is none."

    def parse(self, text: str, sample: Sample, view: View) -> list[Region] | None:
        value = [] if says_nothing(text) else single_json(text)
        items = [value] if isinstance(value, dict) else value
        if not isinstance(items, list) or len(items) > MAX_OBJECTS or not all(isinstance(i, dict) for i in items):
            return None
        try:
            boxes = [view.original_box(*read_numbers(box_field(item), 4, "a box")) for item in items]
            points = [view.original_point(*read_numbers(_point_field(item), 2, "a point")) for item in items]
        except ValueError:
            return None
        return list(map(Region, boxes, points))

    def reward(self, prediction: list[Region], sample: Sample) -> float:
        if not prediction or not sample.answer:
            return float(not prediction and not sample.answer)
        assert sample.size is not None
        marks = np.array(
            [[_marks(given, wanted, sample.size) for wanted in sample.answer] for given in prediction], float
        )
        return float(sum(marks[pair] for pair in best_pairs(marks)) / (3 * max(marks.shape)))

    def extra_terms(self) -> dict[str, float]:
        return {"well_formed": 0.0, "no_repeats": 0.0}

    def extra_rewards(self, response: str, prediction: list[Region] | None, sample: Sample) -> dict[str, float]:
        sentences = [own for own in map(str.strip, re.split(r"[.\n]", reasoning_text(response))) if own]
        return {
            "well_formed": float(prediction is not None),
            "no_repeats": float(len(sentences) - len(set(sentences)) < 2),
        }

    def metrics(self, predictions: Sequence[list[Region] | None], samples: Sequence[Sample]) -> Metrics:
        """With masks and pictures, also the samples' mean mask IoU, and total intersection over total union."""
        measures = [self.measure(*pair) for pair in zip(predictions, samples, strict=True)]
        if not all(sample.images and all(region.mask for region in sample.answer) for sample in samples):
            return Means(measures)
        areas = np.array([self._overlap(own or [], sample) for own, sample in zip(predictions, samples, strict=True)])
        for measure, (both, either), prediction in zip(measures, areas, predictions, strict=True):
            measure["gIoU"] = float(both / either if either else prediction is not None)

        def cumulative(indices: Indices) -> dict[str, float]:
            both, either = areas[indices].sum(0)
            return {"cIoU": float(both / either) if either else 1.0}

        return WithMeans(cumulative, Means(measures))

    def segment(self, image: Image.Image, regions: Sequence[Region]) -> Pixels:
        """The pixels of all these objects. A subclass may use a segmenter of its own."""
        if self.segmenter not in BUILT_IN:
            boxes, points, _ = zip(*regions, strict=True)
            masks = importlib.import_module("mmrl.models.segmenter").masks_of(self.segmenter, image, boxes, points)
            return np.asarray(masks.any(0))
        covered = np.zeros(image.size[::-1], bool)
        for box, point, _ in regions:
            x1, y1, x2, y2 = map(round, box.clipped(Size(*image.size)))
            if x1 < x2 and y1 < y2:
                crop, at = image.crop((x1, y1, x2, y2)), (point.x - x1, point.y - y1)
                covered[y1:y2, x1:x2] |= _flooded(crop, *at) if self.segmenter == "flood" else True
        return covered

    def _overlap(self, prediction: list[Region], sample: Sample) -> tuple[int, int]:
        assert sample.size is not None
        wanted = np.zeros(sample.size[::-1], bool)
        for region in sample.answer:
            wanted |= region.mask.pixels()
        given = self.segment(sample.image.load(), prediction) if prediction else np.zeros_like(wanted)
        return int((given & wanted).sum()), int((given | wanted).sum())

    def reference(self, sample: Sample, view: View) -> str:
        return json.dumps(
            [{view.box_key: view.model_box(r.box), "point_2d": view.model_point(r.point)} for r in sample.answer]
        )

    def labels(self, sample: Sample) -> list[str]:
        return [f"{len(sample.answer)} objects"]

    def read_logged(self, sample: Sample) -> list[Region]:
        def mask(runs: Any) -> Mask | None:
            return Mask(Size(*runs["size"][::-1]), runs["counts"]) if runs else None

        return [Region(Box(*own["bbox"]), Point(*own["point"]), mask(own.get("segmentation"))) for own in sample.answer]

    def draw(self, canvas: Canvas, answer: list[Region]) -> None:
        for region in answer:
            canvas.box(region.box)
            canvas.point(region.point)

    def generate(self, rng: random.Random) -> Example:
        """Two shapes, of which the second may cover part of the first."""
        while True:
            colours = rng.sample(list(COLOURS), 2)
            shapes = [Shape(rng.choice(KINDS), colour, *scatter(rng, 1, (160, 280), SIZE)) for colour in colours]
            image, asked = paint(rng, shapes), rng.choice(shapes)
            if (pixels := (np.asarray(image) == COLOURS[asked.colour]).all(2)).sum() > asked.box.area / 4:
                mask = Mask.of(pixels)
                return Example(f"Find the {asked.colour} shape.", [Region(mask.box, mask.inner_point(), mask)], [image])


def _labelled(item: dict[str, Any], size: Size) -> Region:
    mask = Mask.read(item["segmentation"], size) if item.get("segmentation") else None
    if mask and not mask.box.area:
        raise Flaw("object with an empty mask", "has a mask without any pixel")
    box = mask.box if mask and box_field(item) is None else read_box(box_field(item))
    if mask and min(box.width, box.height) > 8 and box.iou(mask.box) < HIT_IOU:
        raise Flaw("object whose mask is not in its box", f"has a mask at {brief(list(mask.box))}, away from its box")
    if (point := _point_field(item)) is not None:
        return Region(box, read_point(point), mask)
    return Region(box, mask.inner_point() if mask else box.centre, mask)


def _point_field(item: dict[str, Any]) -> Any:
    return item.get("point_2d", item.get("point"))


def _marks(given: Region, wanted: Region, size: Size) -> int:
    """One each for the overlap, the box's edges and the point."""
    error = np.abs(np.subtract(given.box, wanted.box) / (size * 2)).mean()
    is_near = np.hypot(*np.subtract(given.point, wanted.point) / size) < POINT_DISTANCE
    is_on_it = given.box.contains(given.point) and (wanted.mask.contains(given.point) if wanted.mask else is_near)
    return int(given.box.iou(wanted.box) > HIT_IOU) + int(error < BOX_ERROR) + int(is_on_it)


def _flooded(image: Image.Image, x: float, y: float) -> Pixels:
    """The pixels that hang together with this one, in about its colour."""
    from scipy import ndimage

    pixels = np.asarray(image, int)
    if not (0 <= x < image.width and 0 <= y < image.height):
        return np.zeros(pixels.shape[:2], bool)
    parts, _ = ndimage.label(np.abs(pixels - pixels[int(y), int(x)]).sum(2) <= FLOOD_TOLERANCE)
    return np.asarray(parts == parts[int(y), int(x)])
