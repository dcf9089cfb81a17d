"""From the coordinates that a source states to [x1, y1, x2, y2] in pixels of the upright image."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mmrl.config.schema import Source
from mmrl.datasets.dataset import Dataset
from mmrl.errors import UserError
from mmrl.media.geometry import Box, Size
from mmrl.media.images import image_size
from mmrl.media.probe import ImageFile, probe_files
from mmrl.media.view import BoxOrder, Units
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.records.values import AmbiguousNumber
from mmrl.scoring.locations import BOX_KEYS, END_KEYS, PLACE_KEYS, coordinate_runs, read_numbers, with_runs_changed
from mmrl.scoring.notations import plain_places
from mmrl.scoring.objects import with_florence_labels_tagged

Change = Callable[[list[float]], list[float]]
FULL_SCALE = {"thousandths": 1000, "unit": 1, "percent": 100}
TO_CORNERS: dict[BoxOrder, Callable[..., Box]] = {
    "xyxy": Box,
    "xywh": Box.from_xywh,
    "cxcywh": Box.from_centre,
    "yxyx": lambda y1, x1, y2, x2: Box(x1, y1, x2, y2),
}
HOLDS_PLACES = (*BOX_KEYS, *PLACE_KEYS, *END_KEYS, "objects", "arguments")
FURTHER_PLACES = ("chosen", "rejected", "crop")  # fields that are in the answer's coordinates
MOST_THOUSANDTHS = 1010  # a box may lie a little over the edge
# Notations of models whose coordinates are thousandths.
RELATIVE_NOTATION = re.compile(r"<\|box_start\|>|<box>|<loc_?\d|<points? (?:coords|x\d*=\"\d+\.)|(?<![a-z])box_2d")
# For each EXIF orientation: whether the axes swap, and then whether x and y are mirrored.
TURNS = {1: "---", 2: "-x-", 3: "-xy", 4: "--y", 5: "s--", 6: "sx-", 7: "sxy", 8: "s-y"}


def to_pixel_corners(dataset: Dataset, source: Source, spatial: bool) -> None:
    if (source.boxes or source.units) and not dataset.boxes:
        key = "boxes" if source.boxes else "units"
        raise UserError(f"{source.path}: '{key}' does not apply to layout {dataset.layout}, which has its own")
    order, is_stored = source.boxes or dataset.boxes or "xyxy", source.orientation == "stored"
    reads_notations = spatial and bool(dataset.boxes) and not source.units

    def units_of(sample: Sample) -> Units:
        return "thousandths" if reads_notations and _has_relative_notation(sample.answer) else source.units or "pixels"

    scaled = [sample for sample in dataset.samples if units_of(sample) != "pixels"]
    if not (scaled or source.orientation or order != "xyxy"):
        return
    if reads_notations and scaled:
        _require_thousandths(scaled)
        dataset.flaws["label in a model's notation, read as thousandths (or give --units)"] += len(scaled)
    opened = dataset.samples if source.orientation else (sample for sample in scaled if not sample.size)
    probed = probe_files(sample.image for sample in opened if sample.images)

    def convert(sample: Sample) -> None:
        file, units = probed.get(sample.image.path) if sample.images else None, units_of(sample)
        if isinstance(file, str):
            raise ValueError(file)
        further = {key: sample.extra[key] for key in FURTHER_PLACES if key in sample.extra}
        if (sample.answer is not None or further) and (order, units, is_stored) != ("xyxy", "pixels", False):
            if "segmentation" in str(sample.answer) and (
                units != "pixels" or (is_stored and file and file.orientation != 1)
            ):
                raise ValueError("has a 'segmentation', which must be in pixels of the upright picture")
            change, is_plain = _change(order, units, sample.size, file, is_stored), source.boxes is not None
            sample.answer = _changed(sample.answer, change, is_plain)
            sample.extra = {**sample.extra, **{key: _changed(own, change, is_plain) for key, own in further.items()}}
        if source.orientation and file and sample.size and file.is_stored_sideways_at(sample.size):
            sample.size = file.size

    dataset.revise(convert)


def _require_thousandths(samples: list[Sample]) -> None:
    for sample in samples:
        largest = max(map(max, coordinate_runs(_in_plain_notation(sample.answer))), default=0)
        if largest > MOST_THOUSANDTHS:
            raise UserError(
                f"{sample.where}: has the coordinate {largest:g}, in a notation that counts to 1000. "
                "Say what the labels are in, with --units pixels or --units thousandths."
            )


def label_size(sample: Sample) -> Size:
    if not (sample.size or sample.images):
        raise ValueError("has no image")
    return sample.size or sample.image.size or image_size(sample.image.path)


def _has_relative_notation(answer: Any) -> bool:
    first = answer[0] if isinstance(answer, list) and answer else answer
    if isinstance(first, dict):
        return "box_2d" in first
    return isinstance(first, str) and bool(RELATIVE_NOTATION.search(first))


def _in_plain_notation(answer: Any) -> str:
    with suppress(ValueError):
        return plain_places(with_florence_labels_tagged(str(answer))).text
    return str(answer)


def _change(order: BoxOrder, units: Units, stated: Size | None, file: ImageFile | None, is_stored: bool) -> Change:
    turn = TURNS[file.orientation if file and is_stored else 1]
    upright = file.size if file else stated
    if upright is None and units in FULL_SCALE:
        raise ValueError(f"has coordinates in {units}, but neither an image nor its 'width' and 'height'")
    width, height = upright or (1, 1)
    labelled = stated or ((height, width) if "s" in turn else (width, height))
    across, down = (FULL_SCALE[units],) * 2 if units in FULL_SCALE else labelled

    def moved(x: float, y: float) -> tuple[float, float]:
        if units == "pixels" and turn == TURNS[1]:
            return x, y
        x, y = (y / down, x / across) if "s" in turn else (x / across, y / down)
        return round((1 - x if "x" in turn else x) * width, 6), round((1 - y if "y" in turn else y) * height, 6)

    def change(numbers: list[float]) -> list[float]:
        if len(numbers) == 2:
            return list(moved(*numbers[:: -1 if order == "yxyx" else 1]))
        if len(numbers) % 4:
            raise ValueError(f"has {len(numbers)} numbers in a row, which are neither a point nor boxes")
        boxes = (TO_CORNERS[order](*numbers[start : start + 4]) for start in range(0, len(numbers), 4))
        return [value for box in boxes for value in _moved_box(box, moved)]

    return change


def _moved_box(box: Box, moved: Callable[[float, float], tuple[float, float]]) -> Box:
    """The box with its corners moved. One that ends before it starts stays as it is, to be refused."""
    return box if box.width < 0 or box.height < 0 else Box.around([moved(*box[:2]), moved(*box[2:])])


def _changed(value: Any, change: Change, is_plain: bool) -> Any:
    """An answer with each of its places changed. Unless `is_plain`, a model's notation says where y stands."""
    if isinstance(value, str) and not RELATIVE_NOTATION.search(value) and (parsed := structured(value)) is not value:
        return json.dumps(_changed(parsed, change, is_plain), ensure_ascii=False)  # text may be a reply to its question
    if isinstance(value, dict):
        if "box_2d" in value and not is_plain:
            value = value | {"box_2d": list(TO_CORNERS["yxyx"](*read_numbers(value["box_2d"], 4, "a box")))}
        if "x" in value and "y" in value:
            value = value | dict(zip("xy", change(read_numbers([value["x"], value["y"]], 2, "a point")), strict=True))
        return {key: _changed(item, change, is_plain) if key in HOLDS_PLACES else item for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(item, list | dict) for item in value):
        return [_changed(item, change, is_plain) for item in value]
    if isinstance(value, list) or (isinstance(value, str) and not re.search("[a-df-z]", value, re.IGNORECASE)):
        for count in (4, 2):
            try:
                numbers = read_numbers(value, count, "a place")
            except AmbiguousNumber:
                raise
            except ValueError:
                continue
            return change(numbers)
    if isinstance(value, str):
        return with_runs_changed(value if is_plain else _in_plain_notation(value), change)
    return value
