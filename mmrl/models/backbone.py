"""The language model run on packed tokens, with the caller deciding which of them see each other."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from mmrl.models.prompt import Picture, Segment
from mmrl.models.shared_family import SharedFamily
from mmrl.models.vision import VisionEncoder

if TYPE_CHECKING:
    from mmrl.models.policy import Policy

# (layer, query, key, value, scale) -> output. Inputs are [rows, heads, tokens, head size], and so is the output.
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _delegate(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, rotation leaves them wider
    return attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register("mmrl", _delegate)


class CausalAttention:
    """Attention of the last tokens of a sequence to all of it. One mask serves every layer of a pass."""

    def __init__(self) -> None:
        self._masks: dict[tuple[int, int], Any] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if query.is_cuda and query.dtype == torch.float32:  # the kernel for float32 needs as many key heads as queries
            key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
        shape = (query.shape[2], key.shape[2])
        if shape[0] == shape[1]:
            return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)
        if shape not in self._masks:
            self._masks[shape] = (
                causal_lower_right(*shape)
                if query.is_cuda
                else query.new_full(shape, -torch.inf).triu(shape[1] - shape[0] + 1)
            )
        return scaled_dot_product_attention(query, key, value, self._masks[shape], scale=scale, enable_gqa=True)


class Backbone:
    def __init__(self, policy: "Policy", family: SharedFamily, cache_mb: int) -> None:
        self._model = policy.model
        self._device = policy.device
        self._family = family
        self._placeholder_ids = torch.tensor(family.placeholder_ids, device=policy.device)
        self.vision = VisionEncoder(policy, family, cache_mb)
        self.decoder = policy.model.get_decoder()
        self.head = policy.model.get_output_embeddings()
        self.decoder.config._attn_implementation = "mmrl"

    def positions(self, segments: Sequence[Segment], start: int = 0) -> Tensor:
        """[axes, tokens] for segments that follow each other."""
        parts = []
        for segment in segments:
            parts.append(self._family.positions(self._model, segment) + start)
            start = int(parts[-1].max()) + 1
        return torch.cat(parts, dim=1)

    def hidden_states(self, ids: Tensor, positions: Tensor, pictures: Sequence[Picture], attend: Attend) -> Tensor:
        """[rows, tokens, hidden] for ids of [rows, tokens] and positions of [axes, rows, tokens]."""
        ids, positions = ids.to(self._device), positions.to(self._device)
        embeddings = self.decoder.get_input_embeddings()(ids)
        is_image = torch.isin(ids, self._placeholder_ids)
        features = self.vision.features(pictures) if pictures else None
        if features is not None:
            embeddings = embeddings.index_put((is_image,), features[:, 0].to(embeddings.dtype))
        inputs = self._family.language_inputs(positions, is_image, features)
        hidden: Tensor = self.decoder(inputs_embeds=embeddings, use_cache=False, attend=attend, **inputs)[0]
        return hidden
