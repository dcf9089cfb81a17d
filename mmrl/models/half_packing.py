"""Frozen weights in FBGEMM's 16-bit layout, for decoding on an x86 CPU in half the time. The arithmetic is float32."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

MIN_ELEMENTS = 200_000  # smaller layers stay in the cache, and gain nothing
FLOAT32_ROUNDING = 2**-24


class HalfPacks:
    """Only weights that lose nothing by it are packed, such as those of a model that was trained in 16 bits."""

    def __init__(self) -> None:
        self._packs: dict[tuple[nn.Module, ...], Any] = {}

    def of(self, layers: Sequence[nn.Linear]) -> Any:
        """The layers as one, for `multiply`; or None."""
        if (key := tuple(layers)) not in self._packs:
            self._packs[key] = _packed(layers)
        return self._packs[key]


def multiply(inputs: torch.Tensor, pack: Any) -> torch.Tensor:
    output: torch.Tensor = torch.ops.quantized.linear_dynamic_fp16.default(inputs, pack)
    return output


def _packed(layers: Sequence[nn.Linear]) -> Any:
    weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers if layer.bias is not None]
    if (
        torch.backends.quantized.engine not in ("x86", "fbgemm")
        or any(weight.requires_grad or weight.dtype != torch.float32 or not weight.is_cpu for weight in weights)
        or sum(weight.numel() for weight in weights) < MIN_ELEMENTS
        or len(biases) not in (0, len(layers))
    ):
        return None
    for rows in (rows for weight in weights for rows in weight.split(1024)):
        if not (rows.half() - rows).norm() <= FLOAT32_ROUNDING * rows.norm():
            return None
    return torch.ops.quantized.linear_prepack_fp16(torch.cat([*weights]), torch.cat([*biases]) if biases else None)
