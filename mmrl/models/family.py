"""What mmrl knows about an architecture: little for any model, and enough to share the prompt for some."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from mmrl.media.geometry import Size
from mmrl.media.images import load_image
from mmrl.media.probe import ImageFile
from mmrl.media.view import Coords, Dialect, View
from mmrl.models.chat import Chat
from mmrl.models.prompt import Picture, Prompt, Segment

MAX_ASPECT_RATIO = 100


class Family:
    """Any transformers image-text model, driven through its processor and its own forward pass."""

    model_types: ClassVar[tuple[str, ...]] = ()
    native_dialect: ClassVar[Dialect] = Dialect()

    def __init__(self, config: Any, processor: Any, chat: Chat, max_pixels: int, coords: Coords | None) -> None:
        self.config = config
        self.processor = processor
        self.chat = chat
        self.shared = False  # whether a group's responses share one pass over their prompt
        self.dialect = dataclasses.replace(self.native_dialect, coords=coords or self.native_dialect.coords)
        self.context_length: int = getattr(config.get_text_config(), "max_position_embeddings", 32768)
        self.limit_pixels(max_pixels)

    def limit_pixels(self, max_pixels: int) -> None:
        self.max_pixels = max_pixels
        self._token_counts: dict[Size, int] = {}
        self._views: dict[Size | None, View] = {}

    def fitted_size(self, size: Size) -> Size:
        """The size at which the processor gets an image."""
        return self.shown_size(size)

    def shown_size(self, size: Size) -> Size:
        """The size that the model's pixel coordinates refer to."""
        size = widened(size, MAX_ASPECT_RATIO)
        scale = min(1.0, math.sqrt(self.max_pixels / (size.width * size.height)))
        return Size(int(size.width * scale), int(size.height * scale))

    def view(self, size: Size | None) -> View:
        if size not in self._views:
            shown = self.shown_size(size) if size and self.dialect.coords == "pixels" else None
            self._views[size] = View(self.dialect, size, shown)
        return self._views[size]

    def open(self, file: ImageFile) -> Image.Image:
        image = load_image(file.path)
        return image.resize(self.fitted_size(Size(*image.size)), Image.Resampling.BICUBIC)

    def image_token_count(self, size: Size) -> int:
        """How many tokens an image's one placeholder becomes."""
        if size not in self._token_counts:
            self._token_counts[size] = self._count_image_tokens(size)
        return self._token_counts[size]

    def prompt(self, messages: list[dict[str, Any]], images: Sequence[ImageFile]) -> Prompt:
        opened = iter([self.open(image) for image in images])
        messages = [
            {
                **turn,
                "content": [
                    {**part, "image": next(opened)} if part["type"] == "image" else part for part in turn["content"]
                ],
            }
            for turn in messages
        ]
        inputs = self.process([messages])
        return Prompt(inputs["input_ids"][0].tolist(), tuple(map(Picture, images)), messages, inputs)

    def process(self, chats: list[list[dict[str, Any]]]) -> dict[str, Any]:
        """The model's inputs for chats of equal length."""
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "sanitize_control_tokens": True}
        return dict(self.processor.apply_chat_template(chats, add_generation_prompt=True, **options))

    def _count_image_tokens(self, size: Size) -> int:
        blank = {"type": "image", "image": Image.new("RGB", self.fitted_size(size))}
        expanded = self.process([[{"role": "user", "content": [blank]}]])["input_ids"].shape[1]
        return int(expanded) - len(self.chat.prompt_ids([{"role": "user", "content": [{"type": "image"}]}])) + 1


class SharedFamily(Family, ABC):
    """An architecture whose vision tower and language model mmrl drives apart. Tests prove the result equal."""

    @abstractmethod
    def image_ids(self, size: Size) -> list[int]:
        """What the processor expands an image's placeholder to."""

    def fitted_size(self, size: Size) -> Size:
        """The processor does the resizing here, so that a saved model behaves alike in plain transformers."""
        return widened(size, MAX_ASPECT_RATIO)

    def prompt(self, messages: list[dict[str, Any]], images: Sequence[ImageFile]) -> Prompt:
        if not self.shared:
            return super().prompt(messages, images)
        sizes = iter(image.size for image in images if image.size)
        ids: list[int] = []
        for id_ in self.chat.prompt_ids(messages):
            ids += self.image_ids(next(sizes)) if id_ == self.config.image_token_id else [id_]
        return Prompt(ids, tuple(map(Picture, images)), messages)

    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        """The vision tower's inputs for one image. Those of several images concatenate along the first axis."""
        return dict(self.processor.image_processor(images=[image], return_tensors="pt"))

    @abstractmethod
    def encode(self, model: Any, pixels: dict[str, Tensor]) -> Tensor:
        """[image tokens, layers that take them, hidden] for concatenated `pixels`."""

    def positions(self, model: Any, segment: Segment) -> Tensor:
        """[axes, tokens], counted from 0. What follows the segment starts one past the largest."""
        return torch.arange(len(segment.ids))[None]

    def language_inputs(self, positions: Tensor, is_image: Tensor, features: Tensor | None) -> dict[str, Any]:
        """The language model's arguments beside the embeddings, from positions of shape [axes, rows, tokens]."""
        return {"position_ids": positions[0]}

    def _count_image_tokens(self, size: Size) -> int:
        return len(self.image_ids(size))


def widened(size: Size, max_ratio: int) -> Size:
    """Stretch a sliver's short side. Coordinates scale by axis, so they still map back."""
    shortest = math.ceil(max(size) / max_ratio)
    return Size(max(size.width, shortest), max(size.height, shortest))
