"""A folder of images, where each subfolder's name is a class: [SPLIT/]CLASS/IMAGE."""

from collections.abc import Iterator
from pathlib import Path

from mmrl.datasets.layouts.base import FolderLayout, Record, Request
from mmrl.media.images import find_images

SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def _read(request: Request) -> Iterator[Record]:
    root = request.path.absolute()
    names = [image.relative_to(root) for image in find_images(root)]
    tops = sorted({name.parts[0] for name in names})
    has_splits = SPLITS.issuperset(top.lower() for top in tops)
    splits = request.splits(tops if has_splits else ())

    def class_of(name: Path) -> str | None:
        parts = name.parts[has_splits:]
        return parts[0] if len(parts) > 1 else None

    label_set = tuple(sorted(set(filter(None, map(class_of, names)))))
    for name in names:
        if not has_splits or name.parts[0] in splits:
            fields = {"id": name.as_posix(), "image": str(name), "answer": class_of(name), "label_set": label_set}
            yield Record(
                str(request.path), name.as_posix(), fields | {"split": name.parts[0] if splits[1:] else None}, str(root)
            )


IMAGE_FOLDER = FolderLayout("image-folder", Path.is_dir, _read)
