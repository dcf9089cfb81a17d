"""A prompt as a model takes it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile
from mmrl.media.video import Frames
from mmrl.records.sample import Sample

Media = ImageFile | Frames
Part = dict[str, Any]  # of a chat message's content
Inputs = dict[str, Any]  # as a processor gives them and a model takes them


@dataclass(eq=False)
class Picture:
    """An image, or frames that the vision tower takes together. It keeps what was computed from it."""

    files: tuple[ImageFile, ...]
    frame_seconds: float | None = None  # the time between its frames; None for a still image
    frame_times: tuple[float, ...] = ()  # for a family that writes them among the picture's own tokens
    pixels: dict[str, Tensor] | None = None
    features: Tensor | None = None  # [tokens, layers that take them, hidden]

    @property
    def size(self) -> Size:
        assert self.files[0].size is not None, "the image has not been probed"
        return self.files[0].size

    @property
    def key(self) -> Hashable:
        """A cache key: equal for pictures with equal features."""
        return self.frame_seconds is None, *((file.digest, file.region, file.size) for file in self.files)


def pictures_of(samples: Iterable[Sample]) -> Iterator[Picture]:
    """Their still images, as their prompts will hold them."""
    return (Picture((file,)) for sample in samples for file in sample.images if file.digest)


@dataclass(eq=False)
class Segment:
    """Token ids with media placeholders expanded, and the pictures that fill them."""

    ids: list[int]
    pictures: tuple[Picture, ...] = ()
    inputs: list[Inputs] = field(default_factory=list, kw_only=True)  # kept by `Family.picture_inputs`

    @property
    def image_count(self) -> int:
        """Images and frames."""
        return sum(len(picture.files) for picture in self.pictures)


class Window(NamedTuple):
    size: int  # how many of the latest observations a turn sees
    prompt: "Prompt"  # without its pictures, for when those have left the window


@dataclass(eq=False)
class Prompt(Segment):
    messages: list[dict[str, Any]] = field(default_factory=list)  # the chat that `ids` encode
    thinks: bool = False  # whether the model is asked to reason before it answers
    window: Window | None = None
    positions: Tensor | None = field(default=None, init=False)  # kept from the sampler for the learner
