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
from mmrl.datasets.values import frame_rate, positive, seconds, whole_number
from mmrl.errors import brief
from mmrl.files import cache_folder, write_cached
from mmrl.media.geometry import Size
from mmrl.media.images import SUFFIXES
from mmrl.media.probe import ImageFile
from mmrl.media.video import SUFFIXES as VIDEO_SUFFIXES
from mmrl.media.video import Clip

FIELDS = frozenset("id question answer image video options label_set width height image_index".split())
CLIP_FIELDS = frozenset({"duration", "video_start", "video_end", "fps"})  # mmrl's own only beside a video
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


def media_kind(key: str, value: Any) -> str | None:
    """Whether a field looks as if it held an image or a video."""
    if value and re.fullmatch("video_?(?:id|path|name|file|url|folder|dir)", key):
        return "video"
    value = value[0] if isinstance(value, list) and value else value
    suffix = Path(value[-9:]).suffix.lower() if isinstance(value, str) else ""
    if (isinstance(value, dict) and "bytes" in value) or suffix in SUFFIXES:
        return "image"
    return "video" if suffix in VIDEO_SUFFIXES and suffix != ".ts" else None  # .ts is also source code


def to_sample(record: Mapping[str, Any], position: int, folder: str, file: str, row: int | str) -> Sample:
    """Raises ValueError for a field of the wrong kind. `position` stands in for a missing id."""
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
    video = _clip(record, folder)
    if video and images:
        raise ValueError("has both 'image' and 'video'; a record holds one or the other")
    if any(image.path.lower().endswith(VIDEO_SUFFIXES) for image in images):
        raise ValueError("names a video under 'image'; it belongs under 'video'")
    own_fields = FIELDS | CLIP_FIELDS if video else FIELDS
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
        extra={key: value for key, value in record.items() if key not in own_fields and value is not None} or NO_EXTRA,
        file=file,
        row=row,
        video=video,
        duration=positive(record.get("duration"), "'duration'") if video else None,
    )


def to_record(sample: Sample, folder: Path) -> dict[str, Any]:
    """A sample as a record of a file in `folder`."""
    record: dict[str, Any] = {"id": sample.id, "question": sample.question, "answer": jsonable(sample.answer)}
    if paths := [Path(os.path.relpath(image.path, folder)).as_posix() for image in sample.images]:
        record["image"] = paths[0] if len(paths) == 1 else paths
    if clip := sample.video:
        record["video"] = Path(os.path.relpath(clip.path, folder)).as_posix()
        timing = {"duration": sample.duration, "video_start": clip.start, "video_end": clip.end, "fps": clip.fps}
        record |= {name: value for name, value in timing.items() if value}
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
    return _path(value, folder, "'image' should be a path or a list of paths")


def _path(value: Any, folder: str, expected: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{expected}, not {brief(value)}")
    if "://" in value:
        raise ValueError(f"{expected}, not the address {brief(value)}; download it and give the file's path")
    return os.path.normpath(os.path.join(folder, value.strip().replace("\\", "/")))  # noqa: PTH118


def _clip(record: Mapping[str, Any], folder: str) -> Clip | None:
    video = structured(record.get("video"))
    if video in (None, "", []):
        return None
    video = video[0] if isinstance(video, list) and len(video) == 1 else video
    video = video.get("path") if isinstance(video, dict) else video  # as the `datasets` library stores a video
    start = seconds(record.get("video_start") or 0, "'video_start'")
    end = positive(record.get("video_end"), "'video_end'")
    if start < 0 or (end is not None and end <= start):
        raise ValueError(f"'video_start' and 'video_end' should be in order from 0, not {start:g} and {end}")
    path = _path(video, folder, "'video' should be the path of one file or of a folder of frames")
    return Clip(path, start, end, frame_rate(record.get("fps")))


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
