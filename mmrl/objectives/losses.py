"""Per-token losses and their weights. Token tensors are [episodes, tokens]."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmrl.config.schema import Aggregation

MAX_LOG_RATIO = 20.0


@dataclass(frozen=True)
class Tokens:
    logprobs: Tensor
    old_logprobs: Tensor  # before the batch's first update
    advantages: Tensor
    mask: Tensor
    reference_logprobs: Tensor | None = None
    elsewhere: Tensor | int = 0  # for each row, the trained tokens of its episode that lie in other rows
    sampler_logprobs: Tensor | None = None  # NaN for tokens that were not sampled

    @property
    def sampled(self) -> Tensor:
        return self.mask & (False if self.sampler_logprobs is None else ~self.sampler_logprobs.isnan())

    @property
    def drift(self) -> Tensor:
        """How much likelier the learner found each token than the sampler did, in logarithms."""
        theirs = self.old_logprobs if self.sampler_logprobs is None else self.sampler_logprobs
        return log_ratio(self.old_logprobs, theirs, self.sampled)


@dataclass(frozen=True)
class Importance:
    """Weights that correct for tokens having been drawn from another distribution than the learner's."""

    cap: float
    masks: bool  # a token over the cap is left out, as in AReaL, instead of counting at the cap

    def __call__(self, tokens: Tokens) -> Tensor:
        ratio = tokens.drift.exp()
        return torch.where(ratio > self.cap, 0 if self.masks else self.cap, ratio)


@dataclass(frozen=True)
class Totals:
    """Counts over a whole optimiser update, on all ranks, so that no split of the batch changes the gradient."""

    episodes: int
    tokens: int
    max_new_tokens: int


TokenLoss = Callable[[Tokens], Tensor]


def log_ratio(numerator: Tensor, denominator: Tensor, mask: Tensor) -> Tensor:
    """Masked and bounded before anything exponentiates it."""
    return torch.where(mask, numerator - denominator, 0).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)


def clipped_surrogate(tokens: Tokens, clip_low: float, clip_high: float) -> Tensor:
    ratio = log_ratio(tokens.logprobs, tokens.old_logprobs, tokens.mask).exp()
    return -torch.minimum(ratio * tokens.advantages, ratio.clamp(1 - clip_low, 1 + clip_high) * tokens.advantages)


def negative_log_likelihood(tokens: Tokens) -> Tensor:
    return -tokens.logprobs * tokens.advantages


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor, mask: Tensor) -> Tensor:
    """The k3 estimator: never negative, and unbiased for tokens that the policy drew."""
    difference = log_ratio(reference_logprobs, logprobs, mask)
    return difference.expm1() - difference


def aggregate(
    losses: Tensor, mask: Tensor, aggregation: Aggregation, totals: Totals, elsewhere: Tensor | int = 0
) -> Tensor:
    """These episodes' share of the update's loss."""
    sums = torch.where(mask, losses, 0).sum(1)
    if aggregation == "sequence":
        return (sums / (mask.sum(1) + elsewhere).clamp(min=1)).sum() / max(totals.episodes, 1)
    return sums.sum() / max(totals.tokens if aggregation == "token" else totals.episodes * totals.max_new_tokens, 1)
