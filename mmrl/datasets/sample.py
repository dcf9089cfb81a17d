"""One question about some images or a clip, with its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile
from mmrl.media.video import Clip

# Unicode's object replacement character: where a question has one per image, the images stand there.
IMAGE_MARK = "\ufffc"


def place(file: str, row: int | str) -> str:
    return f"{file}, row {row}" if isinstance(row, int) else f"{file}, {row}"


@dataclass(slots=True)
class Sample:
    id: str | int
    question: str
    answer: Any = None
    images: tuple[ImageFile, ...] = ()
    options: tuple[str, ...] = ()
    label_set: tuple[str, ...] = ()  # the classes that the dataset knows
    size: Size | None = None  # of the image that coordinates refer to, upright
    image_index: int | None = None  # which image that is, when there are several
    extra: Mapping[str, Any] = field(default_factory=dict)  # the record's other fields
    file: str = ""
    row: int | str = ""
    video: Clip | None = None
    duration: float | None = None  # of the whole video, in seconds

    @property
    def where(self) -> str:
        return place(self.file, self.row)

    @property
    def image(self) -> ImageFile:
        """The image that coordinates refer to."""
        return self.images[self.image_place]

    @property
    def image_place(self) -> int:
        return len(self.images) - 1 if self.image_index is None else self.image_index

    @property
    def files(self) -> tuple[ImageFile | Clip, ...]:
        return (self.video,) if self.video else self.images
