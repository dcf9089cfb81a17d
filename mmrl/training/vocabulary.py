"""From hidden states to the log-probabilities of given tokens, with logits for one chunk of them at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmrl.rollout.distribution import Distribution

LOGITS_PER_CHUNK = {"cpu": 2**22, "cuda": 2**26}  # 16 and 256 MB in float32


def scores(logits: Tensor, targets: Tensor, distribution: Distribution) -> Tensor:
    """`targets` is [2, tokens]: each one's id, and its offset within its turn."""
    return distribution.log_probs(logits, targets[1]).gather(1, targets[0, :, None])[:, 0]


def projected_scores(head: Any, hidden: Tensor, targets: Tensor, distribution: Distribution) -> Tensor:
    def score(hidden: Tensor, targets: Tensor) -> Tensor:
        return scores(head(hidden), targets, distribution)

    size = max(1, LOGITS_PER_CHUNK[hidden.device.type] // head.out_features)
    chunks = list(zip(hidden.split(size), targets.split(size, 1), strict=True))
    if not torch.is_grad_enabled():
        return torch.cat([score(*chunk) for chunk in chunks])
    if type(head) is nn.Linear and not head.weight.requires_grad:
        values, slopes = (
            hidden.new_empty(len(hidden), dtype=torch.float32),
            torch.empty_like(hidden, dtype=torch.float32),
        )
        for value, slope, chunk in zip(values.split(size), slopes.split(size), chunks, strict=True):
            value[:], slope[:] = _with_slope(head, *chunk, distribution)
        return values + ((hidden - hidden.detach()) * slopes).sum(1)
    *early, last = chunks  # the backward pass computes each again, except the last
    return torch.cat([*(checkpoint(score, *chunk, use_reentrant=False) for chunk in early), score(*last)])


@torch.no_grad()
def _with_slope(head: nn.Linear, hidden: Tensor, targets: Tensor, distribution: Distribution) -> tuple[Tensor, Tensor]:
    """Each score and its gradient for the hidden state, which is all that a frozen output layer passes back."""
    log_probs, ids = distribution.log_probs(head(hidden), targets[1]), targets[0, :, None]
    values = log_probs.gather(1, ids)
    excess = log_probs.exp_().scatter_(1, ids, values.expm1())
    return values[:, 0], (excess @ head.weight).float() / -distribution.temperature
