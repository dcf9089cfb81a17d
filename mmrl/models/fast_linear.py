"""Lean linear layers for sampling, where few rows meet large weights and every call's overhead counts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import linear

MIN_PACKED_ELEMENTS = 100_000  # below this, oneDNN's call overhead outweighs its speed
Forward = Callable[[Tensor], Tensor]


class FastLinears:
    """On a CPU in float32, weights get a second copy in oneDNN's layout, which nearly halves a decoding step."""

    def __init__(self, roots: Iterable[nn.Module], pack: bool) -> None:
        self._pack = pack and torch.backends.mkldnn.is_available()
        self._layers = [layer for root in roots for layer in _linear_layers(root)]
        self._forwards: dict[nn.Module, Forward] = {}

    def forget_trained(self) -> None:
        """LoRA weights are read live. A trained layer's packed copy has to be made again."""
        self._forwards = {layer: run for layer, run in self._forwards.items() if not layer.weight.requires_grad}

    @contextmanager
    def active(self) -> Iterator[None]:
        for layer in self._layers:
            if layer not in self._forwards:
                self._forwards[layer] = self._with_lora(layer) if isinstance(layer, LoraLinear) else self._plain(layer)
        try:
            for layer, forward in self._forwards.items():
                vars(layer)["forward"] = forward
            yield
        finally:
            for layer in self._layers:
                vars(layer).pop("forward", None)

    def _plain(self, layer: Any) -> Forward:
        weight, bias = layer.weight, layer.bias
        if not self._pack or weight.numel() < MIN_PACKED_ELEMENTS:
            return lambda inputs: linear(inputs, weight, bias)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 8)
        multiply = torch.ops.mkldnn._linear_pointwise.default
        return lambda inputs: multiply(inputs, packed, bias, "none", [], "")

    def _with_lora(self, layer: Any) -> Forward:
        base, scale = self._plain(layer.base_layer), layer.scaling["default"]
        down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        return lambda inputs: base(inputs).add_(linear(linear(inputs, down), up), alpha=scale)


def _linear_layers(module: Any) -> Iterator[Any]:
    if isinstance(module, LoraLinear):
        if not module.lora_variant and not module.lora_bias["default"]:  # DoRA and its like keep peft's own forward
            yield module
    elif type(module) is nn.Linear:
        yield module
    else:
        for child in module.children():
            yield from _linear_layers(child)
