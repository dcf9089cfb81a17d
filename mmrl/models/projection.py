"""Linear layers and their LoRA, in as few operations and kept tensors as they need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import linear

FEW_ROWS = 96


class _Part(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    up: Tensor | None  # LoRA's second matrix, scaled


class Projection:
    """Layers that take the same input. It holds their weights as they are now, in the type to compute in."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._layers = layers
        # 4-bit layers, DoRA and their like keep their own forward.
        self._parts = [_part(layer, dtype) for layer in layers] if all(map(_is_plain, layers)) else None
        downs = [layer.lora_A["default"].weight for layer in layers if self._parts and isinstance(layer, LoraLinear)]
        self._down = torch.cat(downs).to(dtype) if downs else None
        self._ranks = [len(down) for down in downs]

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        """[tokens, inputs] to each layer's [tokens, outputs]."""
        inputs = inputs.to(self._dtype)
        if self._parts is None:
            return [layer(inputs) for layer in self._layers]
        if len(inputs) <= FEW_ROWS and inputs.is_cpu and not torch.is_grad_enabled():
            return self._weights_first(self._parts, inputs.contiguous().T)
        lows = iter(() if self._down is None else linear(inputs, self._down).split(self._ranks, 1))
        outputs = [linear(inputs, part.weight, part.bias) for part in self._parts]
        return [
            output if part.up is None else output.addmm_(next(lows), part.up.T)
            for part, output in zip(self._parts, outputs, strict=True)
        ]

    def _weights_first(self, parts: list[_Part], columns: Tensor) -> list[Tensor]:
        """For a few rows, a CPU's BLAS does weight @ inputs in 0.6 of the time of inputs @ weight."""
        lows = iter(() if self._down is None else self._down.mm(columns).split_with_sizes(self._ranks))
        outputs = []
        for weight, bias, up in parts:
            output = weight.mm(columns) if bias is None else bias[:, None].addmm(weight, columns)
            outputs.append((output if up is None else output.addmm_(up, next(lows))).T)
        return outputs


def _is_plain(layer: Any) -> bool:
    if type(layer) is LoraLinear:
        return not layer.lora_variant and not layer.lora_bias["default"] and type(layer.base_layer) is nn.Linear
    return type(layer) is nn.Linear


def _part(layer: Any, dtype: torch.dtype) -> _Part:
    up = (layer.lora_B["default"].weight * layer.scaling["default"]).to(dtype) if type(layer) is LoraLinear else None
    return _Part(layer.weight.to(dtype), None if layer.bias is None else layer.bias.to(dtype), up)
