"""A prompt as a model takes it."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from mmrl.media.probe import ImageFile


@dataclass(eq=False)
class Picture:
    """An image in an episode. It keeps what was computed from it for as long as the episode lives."""

    file: ImageFile
    pixels: dict[str, Tensor] | None = None
    features: Tensor | None = None  # [tokens, layers that take them, hidden]


@dataclass(eq=False)
class Segment:
    """Token ids with image placeholders expanded, and the pictures that fill them."""

    ids: list[int]
    pictures: tuple[Picture, ...] = ()


@dataclass(eq=False)
class Prompt(Segment):
    messages: list[dict[str, Any]] = field(default_factory=list)  # the chat that `ids` encode
    inputs: dict[str, Any] = field(default_factory=dict)  # on the plain path, the processor's whole output
