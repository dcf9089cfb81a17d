"""Per-token losses and their weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmrl.config.objective import Aggregation, Ratio
from mmrl.objectives.tokens import MAX_LOG_RATIO, Tokens, Totals, log_ratio

TokenLoss = Callable[[Tokens, Tensor], Tensor]  # its second argument is each token's `ratio`
ENTROPY_ROUNDING = 1e-5


def ratio(tokens: Tokens, level: Ratio = "token", bound: float = MAX_LOG_RATIO) -> Tensor:
    """The probability now over that before the update: each token's, or its episode's geometric mean or product."""
    logs = log_ratio(tokens.logprobs, tokens.old_logprobs, tokens.mask)
    if level != "token":
        # The value is the episode's and the gradient each token's own, so that masks and turns' advantages hold.
        total, grad = logs.detach().sum(1, keepdim=True), logs - logs.detach()
        count = tokens.mask.sum(1, keepdim=True).clamp(min=1)
        logs = total / count + grad if level == "sequence" else total + grad * tokens.lengths
    return logs.clamp(-bound, bound).exp()


def unclipped(tokens: Tokens, ratio: Tensor) -> Tensor:
    return -ratio * tokens.advantages


def clipped(tokens: Tokens, ratio: Tensor, low: float, high: float) -> Tensor:
    """PPO's clipped surrogate loss."""
    return -torch.minimum(ratio * tokens.advantages, ratio.clamp(1 - low, 1 + high) * tokens.advantages)


def log_clipped(tokens: Tokens, ratio: Tensor, low: float, high: float) -> Tensor:
    """CPGD's loss: the same clip, on the ratio's logarithm."""
    return -torch.minimum(ratio.log() * tokens.advantages, ratio.clamp(1 - low, 1 + high).log() * tokens.advantages)


def weighted(tokens: Tokens, ratio: Tensor, cap: float) -> Tensor:
    """CISPO's loss: the ratio is only a weight, so no token loses its gradient."""
    return -ratio.detach().clamp(max=cap) * tokens.advantages * tokens.logprobs


def negative_log_likelihood(tokens: Tokens, ratio: Tensor) -> Tensor:
    return -tokens.logprobs * tokens.advantages


def dual_clipped(losses: Tensor, advantages: Tensor, cap: Tensor) -> Tensor:
    """Dual-clip PPO: the loss of a token with a negative advantage stops at `cap`."""
    return torch.where(advantages < 0, torch.minimum(losses, cap), losses)


def shaped_reference(tokens: Tokens, offset: float) -> Tensor:
    """LUFFY's loss for a teacher's tokens. It gives the unlikely ones more of the gradient."""
    probabilities = tokens.logprobs.exp()
    return -tokens.advantages * probabilities / (probabilities + offset)


def drift_penalty(tokens: Tokens, cap: float) -> Tensor:
    """The gradient of k3 against the policy before the update. Capping k3's value would turn that gradient round."""
    return (ratio(tokens).detach() - 1).clamp(max=cap) * tokens.logprobs


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor, mask: Tensor) -> Tensor:
    """The k3 estimator: never negative, and unbiased for tokens that the policy drew."""
    difference = log_ratio(reference_logprobs, logprobs, mask)
    return difference.expm1() - difference


def entropies_to_rank(entropies: Tensor, turn_sizes: list[int] | None) -> tuple[Tensor, Tensor]:
    """A row's tokens' own, or its turns' means; and for each token, the one that it is ranked by."""
    if turn_sizes is None:
        return entropies, entropies
    means = torch.stack([own.mean() for own in entropies.split(turn_sizes)])
    return means, means.repeat_interleave(torch.tensor(turn_sizes))


def entropy_floor(entropies: Tensor, share: float) -> float:
    """The least entropy of the top fraction, with a margin so that rounding does not split a group's first tokens."""
    return float(np.quantile(entropies.numpy(), 1 - share)) - ENTROPY_ROUNDING if len(entropies) else 0.0


def aggregate(losses: Tensor, tokens: Tokens, aggregation: Aggregation, totals: Totals) -> Tensor:
    """These episodes' part of the update's loss, normalised for gradient accumulation."""
    sums = torch.where(tokens.mask, losses, 0).sum(1, keepdim=True)
    if aggregation == "sequence":
        return (sums / tokens.lengths).sum() / max(totals.episodes, 1)
    return sums.sum() / max(totals.tokens if aggregation == "token" else totals.episodes * totals.max_new_tokens, 1)


@dataclass(frozen=True)
class Importance:
    """Weights that correct for tokens having been drawn from another distribution than the learner's."""

    cap: float
    masks: bool  # a token over the cap is left out, as in AReaL, instead of counting at the cap

    def __call__(self, tokens: Tokens) -> Tensor:
        weights = tokens.sampler_gap.exp()
        return torch.where(weights > self.cap, 0 if self.masks else self.cap, weights)


@dataclass(frozen=True)
class Imitation:
    """CHORD's supervised term, on the gold answers."""

    peak: float
    by_uncertainty: bool
    warmup: int = 0
    decay: int = 0
    end: float = 0.0

    def share(self, step: int) -> float:
        """The term's fraction of the whole loss: a linear warmup, then a cosine decay."""
        if step < self.warmup:
            return self.peak * step / self.warmup
        progress = min((step - self.warmup) / self.decay, 1) if self.decay else 0
        return self.end + (self.peak - self.end) * (1 + math.cos(math.pi * progress)) / 2

    def loss(self, tokens: Tokens, totals: Totals) -> Tensor:
        probabilities = tokens.logprobs.detach().exp()
        weights = probabilities * (1 - probabilities) if self.by_uncertainty else 1
        losses = torch.where(tokens.mask & tokens.is_reference, -weights * tokens.logprobs, 0)
        return losses.sum() / max(totals.imitated_tokens, 1)
