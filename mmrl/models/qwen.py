"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: images at their own shape, and positions on three axes."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from mmrl.media.geometry import Size
from mmrl.media.view import Dialect
from mmrl.models.family import MAX_ASPECT_RATIO, SharedFamily, widened
from mmrl.models.prompt import Segment

JSON_BOX = '{{"bbox_2d": [{}, {}, {}, {}]}}'
JSON_POINT = '{{"point_2d": [{}, {}]}}'


class Qwen2VL(SharedFamily):
    model_types = ("qwen2_vl",)
    native_dialect = Dialect(
        "thousandths", "<|box_start|>({},{}),({},{})<|box_end|>", "({},{})", ("<|box_start|>", "<|box_end|>")
    )

    def limit_pixels(self, max_pixels: int) -> None:
        super().limit_pixels(max_pixels)
        images = self.processor.image_processor
        self._token_side: int = images.patch_size * images.merge_size
        # Enlarging rounds both sides up, so the lower bound must keep well clear of the upper.
        min_pixels = min(images.size["shortest_edge"], max_pixels // 4)
        images.size = type(images.size)(shortest_edge=min_pixels, longest_edge=max_pixels)

    def fitted_size(self, size: Size) -> Size:
        # No side is shown thinner than one token, which would take a sliver past the pixel limit.
        return widened(size, max(1, min(MAX_ASPECT_RATIO, self.max_pixels // self._token_side**2 // 2)))

    def shown_size(self, size: Size) -> Size:
        width, height = self.fitted_size(size)
        min_pixels = self.processor.image_processor.size["shortest_edge"]
        height, width = smart_resize(height, width, self._token_side, min_pixels, self.max_pixels)
        return Size(width, height)

    def image_ids(self, size: Size) -> list[int]:
        width, height = self.shown_size(size)
        return [self.config.image_token_id] * (width * height // self._token_side**2)

    def encode(self, model: Any, pixels: dict[str, Tensor]) -> Tensor:
        output = model.model.get_image_features(**pixels, return_dict=True)
        layers = [output.pooler_output, *getattr(output, "deepstack_features", ())]
        return torch.stack([torch.cat(list(images)) for images in layers], dim=1)

    def positions(self, model: Any, segment: Segment) -> Tensor:
        if not segment.pictures:
            return torch.arange(len(segment.ids)).expand(3, -1)
        patch = self.processor.image_processor.patch_size
        sizes = [self.shown_size(picture.file.size) for picture in segment.pictures if picture.file.size]
        grids = torch.tensor([[1, height // patch, width // patch] for width, height in sizes])
        ids = torch.tensor([segment.ids])
        positions: Tensor = model.model.get_rope_index(ids, (ids == self.config.image_token_id).int(), grids)[0]
        return positions[:, 0]

    def language_inputs(self, positions: Tensor, is_image: Tensor, features: Tensor | None) -> dict[str, Any]:
        return {"position_ids": positions}


class Qwen25VL(Qwen2VL):
    model_types = ("qwen2_5_vl",)
    native_dialect = Dialect("pixels", JSON_BOX, JSON_POINT)


class Qwen3VL(Qwen2VL):
    model_types = ("qwen3_vl",)
    native_dialect = Dialect("thousandths", JSON_BOX, JSON_POINT)

    def language_inputs(self, positions: Tensor, is_image: Tensor, features: Tensor | None) -> dict[str, Any]:
        """The first layers each add further features of the vision tower."""
        if features is None:
            return {"position_ids": positions}
        inner = features[:, 1:].unbind(1)
        return {"position_ids": positions, "visual_pos_masks": is_image, "deepstack_visual_embeds": inner}
