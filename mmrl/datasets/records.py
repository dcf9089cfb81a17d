"""mmrl's own record layout, to and from `Sample`."""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from mmrl.datasets.sample import Sample
from mmrl.datasets.tables import structured
from mmrl.errors import brief
from mmrl.files import cache_folder, write_cached
from mmrl.media.geometry import Size
from mmrl.media.images import SUFFIXES
from mmrl.media.probe import ImageFile

FIELDS = frozenset(
    {"id", "question", "answer", "image", "video", "options", "label_set", "width", "height", "image_index"}
)
NO_EXTRA: Mapping[str, Any] = MappingProxyType({})
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


@functools.lru_cache(maxsize=256)
def field_names(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Column names as a spreadsheet user types them ("Image Index"), in mmrl's spelling."""
    names = tuple(re.sub(r"[\s-]+", "_", key.strip().lower()) for key in keys)
    if len(set(names)) < len(names):
        raise ValueError(f"has two columns of the same name: {brief(list(keys), 200)}")
    return names


def normalised(row: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(field_names(tuple(row)), row.values(), strict=True))


def image_paths(value: Any, folder: str) -> list[str]:
    value = structured(value)
    return [
        _image_path(item, folder) for item in (value if isinstance(value, list) else [] if value is None else [value])
    ]


def holds_image(value: Any) -> bool:
    value = value[0] if isinstance(value, list) and value else value
    return (isinstance(value, dict) and "bytes" in value) or (
        isinstance(value, str) and Path(value[-9:]).suffix.lower() in SUFFIXES
    )


def to_sample(record: Mapping[str, Any], position: int, folder: str, file: str, row: int | str) -> Sample:
    """Raises ValueError for a field of the wrong kind. `position` stands in for a missing id."""
    if record.get("video"):
        raise ValueError("has a video, and this version reads images only")
    identifier, question = record.get("id"), record.get("question")
    if isinstance(identifier, float) and identifier.is_integer():
        identifier = int(identifier)
    if identifier is not None and (isinstance(identifier, bool) or not isinstance(identifier, str | int)):
        raise ValueError(f"'id' should be text or an integer, not {brief(identifier)}")
    if question is not None and not isinstance(question, str):
        raise ValueError(f"'question' should be text, not {brief(question)}")
    for text in (question, record.get("answer")):
        if isinstance(text, str) and not text.isascii() and LONE_SURROGATE.search(text):
            raise ValueError(f"{brief(text)} holds half of a Unicode character")
    images = tuple(map(ImageFile, image_paths(record.get("image"), folder)))
    index = record.get("image_index")
    if index is not None and not 0 <= (index := whole_number(index, "'image_index'")) < len(images):
        raise ValueError(f"'image_index' is {index}, but its {len(images)} images are counted from 0")
    return Sample(
        id=position if identifier is None else identifier,
        question=(question or "").strip(),
        answer=record.get("answer"),
        images=images,
        options=_texts(record.get("options"), "options"),
        label_set=_shared(_texts(record.get("label_set"), "label_set")),
        size=_size(record.get("width"), record.get("height")),
        image_index=index,
        extra={key: value for key, value in record.items() if key not in FIELDS and value is not None} or NO_EXTRA,
        file=file,
        row=row,
    )


def to_record(sample: Sample, folder: Path) -> dict[str, Any]:
    """A sample as a record of a file in `folder`."""
    record: dict[str, Any] = {"id": sample.id, "question": sample.question, "answer": jsonable(sample.answer)}
    if paths := [Path(os.path.relpath(image.path, folder)).as_posix() for image in sample.images]:
        record["image"] = paths[0] if len(paths) == 1 else paths
    if sample.image_index is not None:
        record["image_index"] = sample.image_index
    record |= {
        name: list(texts) for name, texts in (("options", sample.options), ("label_set", sample.label_set)) if texts
    }
    if sample.size:
        record["width"], record["height"] = sample.size
    return {**record, **jsonable(sample.extra)}


def jsonable(value: Any) -> Any:
    """An answer or a prediction as plain JSON values. An object says how through `as_json()`."""
    if hasattr(value, "as_json"):
        return jsonable(value.as_json())
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and value - value != 0:  # JSON has no NaN or infinity
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)


def whole_number(value: Any, name: str) -> int:
    """An integer, also as a spreadsheet writes it ("3", 3.0). "1.000" could be one or a thousand."""
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([+-]?\d{1,18})(?:[.,]0{1,2})?\s*", value)):
        return int(match[1])
    if isinstance(value, str) and re.fullmatch(r"\d(\.\d+)?[eE]\+?\d\d?", value):
        value = float(value)
    if isinstance(value, bool) or not (isinstance(value, int) or (isinstance(value, float) and value.is_integer())):
        raise ValueError(f"{name} should be an integer in plain digits, not {brief(value)}")
    return int(value)


def store_image(content: bytes) -> str:
    """Give an image that a table embeds a file of its own, so that it can be read lazily like any other."""
    digest = hashlib.sha256(content).hexdigest()[:32]
    suffix = {b"\x89P": ".png", b"RI": ".webp", b"GI": ".gif", b"BM": ".bmp"}.get(content[:2], ".jpg")
    path = cache_folder() / "embedded" / digest[:2] / (digest + suffix)
    if not path.exists():
        write_cached(path, content)
    return str(path)


def _image_path(value: Any, folder: str) -> str:
    if isinstance(value, dict):  # as the `datasets` library stores an image
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return store_image(value)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"'image' should be a path or a list of paths, not {brief(value)}")
    if "://" in value:
        raise ValueError(f"'image' is the address {brief(value)}; download it and give the file's path")
    return os.path.normpath(os.path.join(folder, value.strip().replace("\\", "/")))  # noqa: PTH118


@functools.lru_cache(maxsize=64)
def _shared(labels: tuple[str, ...]) -> tuple[str, ...]:
    return labels


def _texts(value: Any, name: str) -> tuple[str, ...]:
    if value is None or isinstance(value, tuple):  # only mmrl's own readers give tuples
        return value or ()
    value = structured(value)
    if not isinstance(value, list) or not all(isinstance(option, str | int | float) for option in value):
        raise ValueError(f'\'{name}\' should be a list such as ["cat", "dog"], not {brief(value)}')
    return tuple(str(option).strip() for option in value)


@functools.lru_cache(maxsize=4096)
def _shared_size(width: int, height: int) -> Size:
    if width <= 0 or height <= 0:
        raise ValueError(f"'width' and 'height' should be positive, not {width} and {height}")
    return Size(width, height)


def _size(width: Any, height: Any) -> Size | None:
    if width is None and height is None:
        return None
    return _shared_size(whole_number(width, "'width'"), whole_number(height, "'height'"))
