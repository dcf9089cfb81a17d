"""COCO instances files."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmrl.datasets.layouts.annotations import labelled
from mmrl.datasets.layouts.base import Fields, FolderLayout, Record, Request, attempt
from mmrl.errors import UserError
from mmrl.files import open_text, read_json
from mmrl.media.geometry import Box
from mmrl.scoring.locations import read_numbers

# Spares the official files, of up to 450 MB, from being parsed twice.
COCO_OPENING = re.compile(r'\{"info": \{"description": "COCO')
MAX_LOOSE_FILES = 5


def _files(path: Path) -> dict[str, Path]:
    """The files by split: annotations/instances_SPLIT.json, or SPLIT/_annotations.coco.json as Roboflow exports it."""
    named = {file.stem.removeprefix("instances_"): file for file in sorted(path.glob("annotations/instances_*.json"))}
    exported = [*sorted(path.glob("*/_annotations.coco.json")), *path.glob("_annotations.coco.json")]
    if named or exported:
        return named or {file.absolute().parent.name: file for file in exported}
    loose = list(itertools.islice(path.glob("[!.]*.json"), MAX_LOOSE_FILES + 1))  # such as Label Studio's result.json
    return {file.stem: file for file in sorted(loose) if len(loose) <= MAX_LOOSE_FILES and _recognises(file)}


def _recognises(path: Path) -> bool:
    if path.is_dir():
        return bool(_files(path))
    if path.suffix.lower() != ".json":
        return False
    with open_text(path) as file:
        opening = file.read(200)
    return opening.lstrip().startswith("{") and (bool(COCO_OPENING.match(opening)) or _is_instances(read_json(path)))


def _is_instances(content: Any) -> bool:
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in ("images", "annotations"))


def _read(request: Request) -> Iterator[Record]:
    path = request.path
    files = _files(path) if path.is_dir() else {path.stem.removeprefix("instances_"): path}
    for split in request.splits(files):
        yield from _read_file(request, files[split], split, len(files) > 1)


def _read_file(request: Request, path: Path, split: str, tag_split: bool) -> Iterator[Record]:
    content = read_json(path)
    try:
        names = {category["id"]: str(category["name"] or "").strip() for category in content["categories"]}
        images = sorted(content["images"], key=lambda image: image["id"])
        annotations = defaultdict(list)
        for annotation in content["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        root = path.absolute().parent.parent
        first_names = [image["file_name"] for image in images[:20]]
        folder = request.image_folder(path, first_names, [root / split, root / "images" / split])
        for parent in _parent_categories(content):
            del names[parent]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path}: is not a COCO instances file ({error!r})") from None
    if "" in names.values():
        raise UserError(f"{path}: a category has no name")
    common = {"label_set": tuple(names.values()), "category_ids": tuple(names), "split": split if tag_split else None}

    def record(image: Fields) -> Fields:
        objects = [_object(annotation, names, request.keeps_masks) for annotation in annotations.pop(image["id"], [])]
        size = {"width": image.get("width"), "height": image.get("height")}
        return {"id": image["id"], "image": _image(image["file_name"], folder), "answer": objects, **size, **common}

    for image in images:
        yield Record(str(path), f"image {image['id']}", attempt(record, image), folder)
    for image_id in annotations:
        yield Record(str(path), f"image {image_id}", "has annotations but is not under 'images'")


def _parent_categories(content: Fields) -> set[Any]:
    """The ids of categories that are no classes: Roboflow lists the project itself as one, above the others."""
    parents = {category.get("supercategory") for category in content["categories"]}
    tops = {c["id"] for c in content["categories"] if c.get("supercategory") == "none" and c["name"] in parents}
    return tops and tops - {annotation["category_id"] for annotation in content["annotations"]}


def _image(name: str, folder: str) -> str:
    """An image's path. Label Studio names the file on its server, and exports a copy in images/."""
    path = name.replace("\\", "/")
    is_on_server = "/media/upload/" in path and not Path(folder, path).exists()
    return str(Path(folder, "images", Path(path).name)) if is_on_server else name


def _object(annotation: Fields, names: dict[Any, str], keeps_mask: bool) -> Fields:
    if annotation["category_id"] not in names:
        raise ValueError(f"category_id {annotation['category_id']} is not under 'categories'")
    x, y, width, height = read_numbers(annotation["bbox"], 4, "a box [x, y, width, height]")
    box = Box.from_xywh(x, y, max(width, 0), max(height, 0))
    if isinstance(attributes := annotation.get("attributes"), dict):  # CVAT's
        box = box.rotated(float(attributes.get("rotation") or 0))
    label, area = names[annotation["category_id"]], annotation.get("area")
    mask = {"segmentation": annotation.get("segmentation")} if keeps_mask else {}
    return labelled(box, label) | mask | {"crowd": bool(annotation.get("iscrowd")), "area": area and float(area)}


COCO = FolderLayout("coco", _recognises, _read)
