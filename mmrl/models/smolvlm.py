"""SmolVLM and SmolVLM2: square tiles with a fixed number of tokens each."""

import math
from typing import Any

from PIL import Image
from torch import Tensor

from mmrl.media.geometry import Size
from mmrl.models.family import SharedFamily

MAX_TILES_PER_SIDE = 4


class SmolVLM(SharedFamily):
    model_types = ("smolvlm", "idefics3")  # the first SmolVLM models are stored as Idefics3

    def limit_pixels(self, max_pixels: int) -> None:
        """Use as many whole tiles as fit, beside the thumbnail; or one smaller tile if none does."""
        super().limit_pixels(max_pixels)
        token_side = self.config.vision_config.patch_size * self.config.scale_factor
        side = math.isqrt(max_pixels)
        tile = min(self.config.vision_config.image_size, max(side // token_side, 1) * token_side)
        tiles_per_side = min(max(side // tile, 1), MAX_TILES_PER_SIDE)
        images = self.processor.image_processor
        images.max_image_size = {"longest_edge": tile}
        images.size = type(images.size)(longest_edge=tile * tiles_per_side)
        images.do_image_splitting = tiles_per_side > 1
        self.processor.image_seq_len = (tile // token_side) ** 2
        self._ids_by_grid: dict[tuple[int, int], list[int]] = {}

    def image_ids(self, size: Size) -> list[int]:
        width, height = self.fitted_size(size)
        _, rows, columns = self.processor.image_processor.get_number_of_image_patches(height, width, {})
        if (rows, columns) not in self._ids_by_grid:
            text = self.processor.replace_image_token({"rows": [[rows]], "cols": [[columns]]}, 0)
            self._ids_by_grid[rows, columns] = self.chat.tokenizer.encode(text, add_special_tokens=False)
        return self._ids_by_grid[rows, columns]

    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        return {"pixel_values": super().pixels(image)["pixel_values"][0]}  # tiles are never padded

    def encode(self, model: Any, pixels: dict[str, Tensor]) -> Tensor:
        tiles = model.model.vision_model(pixel_values=pixels["pixel_values"].to(model.dtype)).last_hidden_state
        features: Tensor = model.model.connector(tiles)
        return features.flatten(0, 1)[:, None]
