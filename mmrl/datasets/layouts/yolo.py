"""YOLO: a text file for each image, with classes by number and boxes as fractions of the image."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mmrl.config.yaml_files import read_yaml
from mmrl.datasets.layouts.base import REPAIR, Fields, FolderLayout, Record, Request, attempt
from mmrl.errors import UserError, brief
from mmrl.files import open_text
from mmrl.media.images import find_images, image_size

SPLITS = ("train", "val", "test")
NAME_FILES = ("classes.txt", "labels/classes.txt", "obj.names", "classes.names")


def _description(path: Path) -> Path | None:
    candidates = [path / "data.yaml", path / "dataset.yaml", path / "data.yml"] if path.is_dir() else [path]
    return next((file for file in candidates if file.suffix.lower() in (".yaml", ".yml") and file.is_file()), None)


def _recognises(path: Path) -> bool:
    return bool(_description(path)) or (path / "classes.txt").is_file() or any(path.glob("labels/**/*.txt"))


def _read(request: Request) -> Iterator[Record]:
    described = _description(request.path)
    root = (described.parent if described else request.path).absolute()
    content = read_yaml(described) if described else {}
    if not isinstance(content, dict):
        raise UserError(f"{described}: should hold 'names' and the splits' folders")
    names = _names(content.get("names"), root)
    places = {split: content[split] for split in SPLITS if content.get(split)}
    places = places or {split: f"images/{split}" for split in SPLITS if (root / "images" / split).is_dir()}
    chosen = {split: places[split] for split in request.splits(places)} or {"": "."}

    images = {
        image: split for split, place in reversed(chosen.items()) for image in _images(root, content.get("path"), place)
    }
    if images and not any(_label_file(image).exists() for image in images):
        raise UserError(f"{request.path}: no image has a label file, such as {_label_file(next(iter(images)))}")
    label_set = tuple(names.values())
    for image, split in sorted(images.items()):
        name = image.relative_to(root).as_posix() if image.is_relative_to(root) else str(image)
        record = attempt(_record, image, names)
        if isinstance(record, dict):
            record |= {"id": name, "label_set": label_set, "split": split if len(chosen) > 1 else None}
            record[REPAIR] = None if _label_file(image).exists() else "image without a label file, read as empty"
        yield Record(str(_label_file(image)), f"image {image.name}", record)
    for file in _orphans(images):
        yield Record(str(file), "line 1", "is a label file, but no image has its name")


def _orphans(images: Iterable[Path]) -> Iterator[Path]:
    """Label files whose image is gone or misnamed. That image may have been read as empty."""
    for folder, label_folder in sorted({(image.parent, _label_file(image).parent) for image in images}):
        expected = {_label_file(image) for image in find_images(folder)}
        for file in sorted(set(label_folder.glob("[!.]*.txt")) - expected):
            with file.open("rb") as content:
                if re.match(rb"\W*\d+ \d?\.\d", content.read(50)):
                    yield file


def _names(listed: Any, root: Path) -> dict[int, str]:
    if listed is None:
        path = next((root / name for name in NAME_FILES if (root / name).is_file()), None)
        if path is None:
            raise UserError(f"{root}: YOLO labels need their class names, in data.yaml or classes.txt")
        with open_text(path) as file:
            listed = [line.strip() for line in file if line.strip()]
    try:
        return {
            int(number): str(name)
            for number, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))
        }
    except (TypeError, ValueError):
        raise UserError(f"{root}: 'names' should list the classes, not {brief(listed)}") from None


def _images(root: Path, stated_root: Any, place: Any) -> list[Path]:
    if isinstance(place, list):
        return [image for one in place for image in _images(root, stated_root, one)]
    # `path` is often that of another machine, and Roboflow writes "../train/images" for "train/images".
    place = str(place).replace("\\", "/")
    candidates = (root / str(stated_root or "") / place, root / place.removeprefix("../"), root / place)
    found = next((candidate for candidate in candidates if candidate.exists()), None)
    if found is None:
        raise UserError(f"{root}: the split's images are not in {place}")
    if found.is_dir():
        return find_images(Path(os.path.normpath(found)))
    with open_text(found) as file:
        return [Path(os.path.normpath(found.parent / line.strip())) for line in file if line.strip()]


def _label_file(image: Path) -> Path:
    before, found, after = image.with_suffix(".txt").as_posix().rpartition("/images/")
    apart = Path(f"{before}/labels/{after}")
    return apart if found and not image.with_suffix(".txt").exists() else image.with_suffix(".txt")


def _record(image: Path, names: dict[int, str]) -> Fields:
    width, height = image_size(image)
    lines: list[str] = []
    if _label_file(image).exists():  # by YOLO's rule, an image without one shows no object
        with open_text(_label_file(image)) as file:
            lines = list(file)
    objects = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            label, (x1, y1, x2, y2) = _object(line, names, number)
            objects.append({"bbox": [x1 * width, y1 * height, x2 * width, y2 * height], "label": label})
    return {"image": str(image), "answer": objects, "width": width, "height": height}


def _object(line: str, names: dict[int, str], number: int) -> tuple[str, list[float]]:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"line {number} should hold numbers with decimal points, not {brief(line.strip())}") from None
    if index not in names:
        raise ValueError(f"line {number} has class {index:g}, and only {len(names)} classes are named")
    if len(values) < 4 or len(values) % 2 or not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError(f"line {number} should read 'class x y width height' in fractions, not {brief(line.strip())}")
    if len(values) > 4:  # a polygon
        return names[int(index)], [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    x, y, width, height = values
    return names[int(index)], [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


YOLO = FolderLayout("yolo", _recognises, _read)
