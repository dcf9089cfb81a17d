"""Choosing a GPU's fast paths, by trying them on a small input with the model's own head sizes."""

import functools
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from mmrl.console import say_once
from mmrl.models import cuda
from mmrl.models.attention import Attention, Spans
from mmrl.models.delta_rule import DeltaInputs, delta_rule
from mmrl.models.kernels import Kernels
from mmrl.models.recurrence import Sequences
from mmrl.models.shapes import RECURRENT, Heads, attention_heads, layer_types, tower_heads
from mmrl.models.verification import agrees, with_gradients

PROMPTS, RESPONSES = [150, 9], [[1, 40, 131], [3]]  # some are over the kernel's blocks of 128 tokens


def checked_kernels(config: Any, device: torch.device, dtype: torch.dtype) -> Kernels:
    """Graphs are still to be checked, by the sampler that uses them."""
    if dtype != torch.bfloat16 or not cuda.has_bfloat16(device):
        return Kernels(device, dtype)
    text, (heads, *others) = config.get_text_config(), set(attention_heads(config).values())
    flash = not others and heads.size <= cuda.LARGEST_FLASH_HEAD
    flash = flash and _flash_agrees(device, heads) and _flash_agrees(device, tower_heads(config))
    fla = RECURRENT in layer_types(config) and _has_fla() and _fla_agrees(device, _delta_heads(text))
    return Kernels(device, dtype, flash, graphs=flash and _can_be_replayed(text, device), fla=fla)


def _can_be_replayed(text: Any, device: torch.device) -> bool:
    """Whether a step of decoding needs nothing from the host."""
    reads_positions = (getattr(text, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope")
    gathers_keys = not set(layer_types(text)) <= {"full_attention", RECURRENT}
    reads_routes = bool(getattr(text, "num_experts", None)) and not cuda.has_grouped_products(device)
    return not (reads_positions or gathers_keys or reads_routes)


def _has_fla() -> bool:
    if not (is_installed := find_spec("fla") is not None):
        say_once("This model's recurrent layers have faster kernels: pip install flash-linear-attention")
    return is_installed


def _delta_heads(text: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    return (text.linear_num_key_heads, text.linear_key_head_dim), (
        text.linear_num_value_heads,
        text.linear_value_head_dim,
    )


@functools.cache
def _fla_agrees(device: torch.device, heads: tuple[tuple[int, int], tuple[int, int]]) -> bool:
    say_once("Checking flash-linear-attention's kernels. They tune themselves for a few minutes at their first use.")
    (keys, values), random = heads, torch.Generator().manual_seed(0)
    shapes = [(sum(PROMPTS), *shape) for shape in (keys, keys, values, values[:1], values[:1])]
    inputs = [torch.randn(shape, generator=random).to(device, torch.bfloat16).requires_grad_() for shape in shapes]

    def every_form(kernels: Kernels, *parts: Tensor) -> list[Tensor]:
        query, key, value, decay, rate = parts
        tokens, sequences = (
            DeltaInputs(query, key, value, -decay.float().sigmoid() / 20, rate.sigmoid()),
            Sequences(kernels, PROMPTS),
        )
        first, state = delta_rule(tokens, sequences, None, kernels)
        further, _ = delta_rule(tokens, sequences, state, kernels)
        with torch.no_grad():
            step = delta_rule(DeltaInputs(*(part[: len(state)] for part in tokens)), None, state.clone(), kernels)
        return [first, further, *step]

    def results(fla: bool) -> list[Tensor]:
        with torch.enable_grad():
            return with_gradients(partial(every_form, Kernels(device, torch.bfloat16, fla=fla)), inputs)

    return agrees("flash-linear-attention", partial(results, True), partial(results, False))


@functools.cache
def _flash_agrees(device: torch.device, heads: Heads) -> bool:
    tokens, random = sum(PROMPTS) + sum(map(sum, RESPONSES)), torch.Generator().manual_seed(0)
    shapes = [(tokens, count, heads.size) for count in (heads.queries, heads.keys, heads.keys)]
    inputs = [torch.randn(shape, generator=random).to(device, torch.bfloat16).requires_grad_() for shape in shapes]

    def every_form(kernels: Kernels, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        scale = heads.size**-0.5
        with torch.no_grad():
            from_cache = Spans(kernels, [2, 1], [140, 5], starts=[160, 7]).attend(query[:3], key, value, scale)
        return [Attention(kernels, PROMPTS, RESPONSES)(query, key, value, scale), *from_cache]

    def results(flash: bool) -> list[Tensor]:
        with torch.enable_grad():
            return with_gradients(partial(every_form, Kernels(device, torch.bfloat16, flash)), inputs)

    return agrees("flash attention", partial(results, True), partial(results, False))
