"""From hidden states to the log-probabilities of given tokens, with logits for one chunk of them at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmrl.models import cpu
from mmrl.models.kernels import Kernels
from mmrl.sequences.distribution import Distribution

LOGITS_PER_CHUNK = {"cpu": 2**22, "cuda": 2**26}  # 16 and 256 MB in float32
FEWEST_ROWS = 256  # of the output layer, in a block


def scores(logits: Tensor, targets: Tensor, distribution: Distribution, with_entropy: bool = False) -> Tensor:
    """Log-probabilities of `targets` ([2, tokens]: id, offset within the turn). Any entropy is a second column."""
    log_probs = distribution.log_probs(logits, targets[1])
    chosen = log_probs.gather(1, targets[0, :, None])[:, 0]
    if not with_entropy:
        return chosen
    return torch.stack([chosen, -(log_probs.exp() * log_probs.masked_fill(log_probs.isinf(), 0)).sum(1)], 1)


def projected_scores(
    head: Any, hidden: Tensor, targets: Tensor, distribution: Distribution, kernels: Kernels, with_entropy: bool = False
) -> Tensor:
    has_shortcut = type(head) is nn.Linear and not head.weight.requires_grad and not with_entropy
    if has_shortcut and hidden.is_cpu and head.bias is None and not torch.is_autocast_enabled("cpu"):
        return _first_order(hidden, *_by_blocks(head.weight, hidden, targets, distribution))
    if has_shortcut and torch.is_grad_enabled():
        chunks = _chunks(head.out_features, hidden, targets.T)
        values, grads = zip(*(_with_grad(head, own, ids.T, distribution, kernels) for own, ids in chunks), strict=True)
        return _first_order(hidden, torch.cat(values), torch.cat(grads))

    def score(hidden: Tensor, targets: Tensor) -> Tensor:
        return scores(head(hidden), targets.T, distribution, with_entropy)

    return by_chunks(score, head.out_features, hidden, targets.T)


def by_chunks(compute: Callable[..., Tensor], vocabulary: int, *columns: Tensor) -> Tensor:
    """`compute` on a few rows of the columns at a time. The backward pass computes each chunk again, but the last."""
    *early, last = _chunks(vocabulary, *columns)
    forgetful = partial(checkpoint, compute, use_reentrant=False) if torch.is_grad_enabled() else compute
    return torch.cat([*(forgetful(*chunk) for chunk in early), compute(*last)])


def _chunks(vocabulary: int, *columns: Tensor) -> list[tuple[Tensor, ...]]:
    size = max(1, LOGITS_PER_CHUNK[columns[0].device.type] // vocabulary)
    return list(zip(*(column.split(size) for column in columns), strict=True))


def _first_order(hidden: Tensor, values: Tensor, grads: Tensor) -> Tensor:
    """The scores, with these gradients for the hidden states. A frozen output layer passes nothing else back."""
    return values + ((hidden - hidden.detach()) * grads).sum(1)


@torch.no_grad()
def _by_blocks(weight: Tensor, hidden: Tensor, targets: Tensor, distribution: Distribution) -> tuple[Tensor, Tensor]:
    """The log-softmax and its gradient, with the output layer read once for all tokens."""
    scale = 1 / distribution.temperature
    grads = weight[targets[0]] * scale
    values, is_early = (hidden * grads).sum(1), targets[1] < distribution.min_new_tokens
    for chosen, offset in ((is_early, 0), (~is_early, distribution.min_new_tokens)):
        if chosen.any():
            bans = distribution.scaled(weight.new_zeros(1, len(weight)), targets.new_tensor([offset]))
            expected, lse = _expected_rows(hidden[chosen] * scale, weight, bans[0])
            values[chosen] += bans[0, targets[0, chosen]] - lse
            grads[chosen] -= expected * scale
    return values, grads


def _expected_rows(hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of the weight's rows under each token's softmax, and its log-sum-exp, a block of rows at a time."""
    size = max(LOGITS_PER_CHUNK["cpu"] // len(hidden), FEWEST_ROWS)
    top, total = hidden.new_full((len(hidden), 1), torch.finfo(hidden.dtype).min), hidden.new_zeros(len(hidden), 1)
    expected = torch.zeros_like(hidden)
    for rows, offsets in zip(weight.split(size), bias.split(size), strict=True):
        logits = cpu.linear(hidden, rows).add_(offsets)
        before, top = top, top.maximum(logits.amax(1, keepdim=True))
        shrink, weights = (before - top).exp_(), logits.sub_(top).exp_()
        total = total * shrink + weights.sum(1, keepdim=True)
        cpu.add_linear(expected.mul_(shrink), weights, rows.T)
    return expected / total, (top + total.log())[:, 0]


@torch.no_grad()
def _with_grad(
    head: nn.Linear, hidden: Tensor, targets: Tensor, distribution: Distribution, kernels: Kernels
) -> tuple[Tensor, Tensor]:
    logits, ids, scale = distribution.ban(head(hidden), targets[1]), targets[0, :, None], 1 / distribution.temperature
    probabilities, lse = kernels.elementwise(_softmax, logits, torch.full_like(ids, scale, dtype=torch.float32))
    values = logits.gather(1, ids).float() * scale - lse
    excess = probabilities.scatter_(1, ids, values.expm1().to(logits.dtype))
    return values[:, 0], (excess @ head.weight).float() * -scale


def _softmax(logits: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    """The probabilities, as narrow as the logits, and their log-sum-exp."""
    scaled = logits * scales
    top = scaled.amax(1, keepdim=True)
    total = scaled.sub_(top).exp_().sum(1, keepdim=True)
    return scaled.div_(total).to(logits.dtype), top + total.log()
