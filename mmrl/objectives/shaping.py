"""Changes to a group's rewards, and advantages for single turns. Tensors hold one value for each episode."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mmrl.objectives.advantages import standardised

RIGHT_ENOUGH = 0.1  # the accuracy above which Video-R1 gives a bonus
SOFT_THRESHOLD = 0.8


def needs_order(accuracies: Tensor, shuffled: Tensor, ratio: float | None) -> Tensor:
    """The right answers, if frames in order did better than shuffled ones; or at least `ratio` times as well."""
    ordered, control = accuracies.nanmean(), shuffled.nanmean()
    # Means of equal accuracies over groups of two sizes can differ by rounding.
    beats = ordered > control + 1e-9 if ratio is None else ordered >= ratio * control - 1e-9
    return (accuracies > RIGHT_ENOUGH) & beats


def has_good_length(accuracies: Tensor, lengths: Tensor, shortest: int, longest: int) -> Tensor:
    """The right answers of such a length, if the group has at least two right answers."""
    right = accuracies > RIGHT_ENOUGH
    return right & (lengths >= shortest) & (lengths <= longest) & (right.sum() >= 2)


def softened(accuracies: Tensor) -> Tensor:
    """TempSamp-R1's curve. It is nearly flat above 0.8, so that the reference answer does not dwarf good samples."""
    excess = accuracies - SOFT_THRESHOLD
    return SOFT_THRESHOLD + torch.where(excess >= 0, 0.01 * excess.log1p(), -(-excess).expm1() / (math.e - 1))


def step_returns(rewards: Sequence[float], matched: Sequence[bool], discount: float) -> list[float]:
    """UI-S1's: later rewards flow back along consecutive matches only."""
    returns = list(rewards)
    for step in reversed(range(len(returns) - 1)):
        if matched[step] and matched[step + 1]:
            returns[step] += discount * returns[step + 1]
    return returns


def step_advantages(returns: Sequence[Sequence[float]]) -> list[list[float]]:
    """Each return against those of the other episodes at the same step."""
    longest = max(map(len, returns))
    table = torch.tensor([[*own, *[torch.nan] * (longest - len(own))] for own in returns], dtype=torch.float64)
    advantages = torch.stack([standardised(column) for column in table.T], 1) if longest else table
    return [row[: len(own)] for row, own in zip(advantages.tolist(), returns, strict=True)]


def all_failed(rewards: Tensor) -> bool:
    """ARPO's test for a group that needs a replayed success."""
    known = rewards[~rewards.isnan()]
    return len(known) > 0 and bool(known.mean() < 0.2 and known.std(correction=0) < 0.05)


def group_size_for(success_rate: float | None, usual: int, easiest: int) -> int:
    """As in DART, groups shrink once a prompt succeeds more than 60% of the time."""
    ease = max((success_rate or 0) - 0.6, 0) / 0.4
    return round(usual - min(ease, 1) * (usual - easiest))
