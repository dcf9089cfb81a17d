"""Attention of the last tokens of a sequence, and of many responses to their one prompt."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def causal(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The queries are those of the last keys. No mask is ever stored."""
    earlier = key.shape[2] - query.shape[2]
    if earlier and query.is_cpu:
        (before_k, k), (before_v, v) = (part.split([earlier, query.shape[2]], 2) for part in (key, value))
        return after_prompt(query, k, v, before_k, before_v, scale)
    if query.is_cuda and query.dtype == torch.float32:  # the kernel for float32 needs as many key heads as queries
        key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], 1) for part in (key, value))
    if earlier:
        mask = causal_lower_right(query.shape[2], key.shape[2])
        return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
    return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)


def after_prompt(
    query: Tensor, key: Tensor, value: Tensor, prompt_key: Tensor, prompt_value: Tensor, scale: float
) -> Tensor:
    """Each row attends to the prompt, which has one row, and causally to itself."""
    if query.is_cpu:
        output: Tensor = _TwoPartAttention.apply(query, key, value, prompt_key, prompt_value, scale)
        return output
    # Flash attention takes this form without a mask. Keys are narrow, so their copies are small beside the rest.
    rows = (len(query), -1, -1, -1)
    return causal(
        query, torch.cat([prompt_key.expand(rows), key], 2), torch.cat([prompt_value.expand(rows), value], 2), scale
    )


def partial_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    """Without gradient, in float32: the output, and the logarithm of its normaliser, by which parts are joined."""
    if query.is_cpu and query.dtype == torch.float32:
        flash = torch._scaled_dot_product_flash_attention_for_cpu
        return flash(query, key, value, attn_mask=mask, scale=scale)
    by_key_head = query.float().reshape(*key.shape[:2], -1, key.shape[3])  # scores can be too large for bfloat16
    scores = (by_key_head @ key.float().mT).mul_(scale)
    total = (scores if mask is None else scores.add_(mask)).logsumexp(-1, keepdim=True)
    return (scores.sub_(total).exp_().type_as(value) @ value).float().view(query.shape), total.view(query.shape[:3])


class _TwoPartAttention(torch.autograd.Function):
    """Two flash attentions, joined by their normalisers. Given the joint output, each one's backward pass is exact."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, prompt_key: Tensor, prompt_value: Tensor, scale: float
    ) -> Tensor:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        own, own_total = flash(query, key, value, is_causal=True, scale=scale)
        shared, shared_total = (
            _in_rows(part, len(query)) for part in flash(_in_one_row(query), prompt_key, prompt_value, scale=scale)
        )
        total = torch.logaddexp(own_total, shared_total)
        output: Tensor = own.lerp_(shared, (shared_total - total).exp()[..., None].to(own.dtype))
        ctx.save_for_backward(query, key, value, prompt_key, prompt_value, output, total)
        ctx.scale = scale
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        query, key, value, prompt_key, prompt_value, output, total = ctx.saved_tensors
        for_query, *for_own = flash(gradient, query, key, value, output, total, 0.0, True, scale=ctx.scale)
        gradient, joined, output, total = map(_in_one_row, (gradient, query, output, total))
        more, *for_prompt = flash(
            gradient, joined, prompt_key, prompt_value, output, total, 0.0, False, scale=ctx.scale
        )
        return for_query + _in_rows(more, len(query)), *for_own, *for_prompt, None


def _in_one_row(values: Tensor) -> Tensor:
    """[rows, heads, tokens, ...] to [1, heads, rows * tokens, ...]"""
    return values.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2)


def _in_rows(values: Tensor, rows: int) -> Tensor:
    return torch.unflatten(values[0], 1, (rows, -1)).transpose(0, 1)
