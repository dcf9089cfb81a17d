"""Running the vision tower no more often than its weights demand."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mmrl.models.family import SharedFamily
from mmrl.models.prompt import Picture

if TYPE_CHECKING:
    from mmrl.models.policy import Policy


class VisionEncoder:
    """Caches features while the tower is frozen, and prepared pixels while it trains."""

    def __init__(self, policy: "Policy", family: SharedFamily, cache_mb: int) -> None:
        self._policy = policy
        self._family = family
        self.cache_mb = cache_mb
        self.forget()

    def forget(self) -> None:
        self._cache: OrderedDict[str, dict[str, Tensor]] = OrderedDict()
        self.cached_bytes = 0

    def features(self, pictures: Sequence[Picture]) -> Tensor:
        """[image tokens, layers that take them, hidden] for the pictures in order."""
        if self._policy.train_vision:
            return self._encode([self._pixels(picture) for picture in pictures])
        return torch.cat([self._frozen_features(picture) for picture in pictures])

    def _frozen_features(self, picture: Picture) -> Tensor:
        if picture.features is None:
            if cached := self._recall(picture):
                picture.features = cached["features"].to(self._policy.device)
            else:
                # One image at a time: in a batch its rounding would depend on what the cache happened to hold.
                with torch.no_grad():
                    picture.features = self._encode([self._family.pixels(self._family.open(picture.file))])
                self._remember(picture, {"features": picture.features.cpu()})
        return picture.features

    def _pixels(self, picture: Picture) -> dict[str, Tensor]:
        picture.pixels = picture.pixels or self._recall(picture)
        if picture.pixels is None:
            picture.pixels = self._family.pixels(self._family.open(picture.file))
            self._remember(picture, picture.pixels)
        return picture.pixels

    def _encode(self, images: Sequence[dict[str, Tensor]]) -> Tensor:
        self._policy.images_encoded += len(images)
        pixels = {key: torch.cat([image[key] for image in images]).to(self._policy.device) for key in images[0]}
        return self._family.encode(self._policy.model, pixels)

    def _recall(self, picture: Picture) -> dict[str, Tensor] | None:
        if picture.file.digest in self._cache:
            self._cache.move_to_end(picture.file.digest)
        return self._cache.get(picture.file.digest)

    def _remember(self, picture: Picture, tensors: dict[str, Tensor]) -> None:
        self._cache[picture.file.digest] = tensors
        self.cached_bytes += _bytes(tensors)
        while self.cached_bytes > self.cache_mb * 2**20:
            self.cached_bytes -= _bytes(self._cache.popitem(last=False)[1])


def _bytes(tensors: dict[str, Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
