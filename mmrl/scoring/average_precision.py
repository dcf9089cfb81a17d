"""COCO's average precision, computed by pycocotools, for any selection of images."""

import contextlib
import copy
import io
from collections.abc import Sequence
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrl.scoring.objects import Object
from mmrl.scoring.task import Indices
from mmrl.scoring.text import plain


class CocoMetrics:
    """Boxes are matched once. `overall_only` leaves out the slow figures: those by size, and the recalls."""

    def __init__(
        self,
        predicted: Sequence[Sequence[Object]],
        labelled: Sequence[Sequence[Object]],
        overall_only: bool,
        most: int = 100,
    ) -> None:
        labels = sorted({plain(item.label) for objects in labelled for item in objects})
        categories = {label: number for number, label in enumerate(labels)}
        self._count = len(labelled)
        with contextlib.redirect_stdout(io.StringIO()):
            self._evaluator = COCOeval(_as_coco(labelled, categories), _as_coco(predicted, categories), "bbox")
            settings = self._evaluator.params
            if overall_only:
                settings.areaRng, settings.maxDets = settings.areaRng[:1], [most]
            self._evaluator.evaluate()
        self._overall_only = overall_only

    def __call__(self, indices: Indices) -> dict[str, float]:
        matches, chosen = self._evaluator.evalImgs, indices.tolist()  # by category, then size, then image
        if not matches:
            return {}
        evaluator = copy.copy(self._evaluator)
        evaluator.evalImgs = [
            matches[start + index] for start in range(0, len(matches), self._count) for index in chosen
        ]
        evaluator.params = evaluator._paramsEval = copy.copy(evaluator.params)
        evaluator.params.imgIds = list(range(len(chosen)))
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator.accumulate()
        # Precision is [threshold, recall level, category, size, most detections]; recall lacks the second axis.
        precision, recall = evaluator.eval["precision"][..., -1], evaluator.eval["recall"]
        parts = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
        if not self._overall_only:
            parts |= {f"AP{size}": precision[..., index] for index, size in enumerate("sml", 1)}
            parts |= {f"AR{most}": recall[..., 0, index] for index, most in enumerate(evaluator.params.maxDets)}
            parts |= {f"AR{size}": recall[..., index, -1] for index, size in enumerate("sml", 1)}
        return {name: float(values[values > -1].mean()) for name, values in parts.items() if (values > -1).any()}


def _as_coco(images: Sequence[Sequence[Object]], categories: dict[str, int]) -> Any:
    known = [
        (image, item) for image, objects in enumerate(images) for item in objects if plain(item.label) in categories
    ]
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": categories[plain(item.label)],
            "bbox": [item.box.x1, item.box.y1, max(item.box.width, 0), max(item.box.height, 0)],
            "area": min(item.box.area if item.area is None else item.area, 1e10),  # pycocotools ignores larger boxes
            "iscrowd": int(item.crowd),
            "score": item.score,
        }
        for number, (image, item) in enumerate(known, 1)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": number} for number in categories.values()],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco
