"""From a group's rewards to its advantages. A missing reward is NaN: it stays out of the baseline and gets 0."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from mmrl.config.objective import BatchScale

Advantage = Callable[[Tensor], Tensor]
EPSILON = 1e-4
MAX_UNTIED_WEIGHT = 3


def none_to_nan(values: Iterable[float | None]) -> Tensor:
    """The values as a tensor, with NaN for what could not be judged."""
    return torch.tensor([torch.nan if value is None else value for value in values], dtype=torch.float64)


def has_zero_variance(rewards: Tensor) -> bool:
    return len(rewards[~rewards.isnan()].unique()) < 2


def centred(rewards: Tensor) -> Tensor:
    # The mean of equal numbers can round away from them, and a zero-variance group must cost no work.
    return torch.zeros_like(rewards) if has_zero_variance(rewards) else (rewards - rewards.nanmean()).nan_to_num(0)


def deviation(rewards: Tensor) -> float:
    """To divide by."""
    return 1 if has_zero_variance(rewards) else float(rewards[~rewards.isnan()].std()) + EPSILON


def standardised(rewards: Tensor) -> Tensor:
    return centred(rewards) / deviation(rewards)


def leave_one_out(rewards: Tensor) -> Tensor:
    """Each reward less the mean of the others."""
    count = int((~rewards.isnan()).sum())
    return centred(rewards) * count / max(count - 1, 1)


def constant(rewards: Tensor) -> Tensor:
    """Imitate every response alike."""
    return torch.ones_like(rewards)


def scaled_over_batch(
    scale: BatchScale, advantages: Sequence[Tensor], rewards: Sequence[Tensor], lengths: Sequence[Tensor]
) -> list[Tensor]:
    """Advantages normalised over a step. Arguments have a tensor for each group; `lengths` counts trained tokens."""
    every_reward = torch.cat(list(rewards))
    known, shift, divisor = ~every_reward.isnan(), 0.0, 1.0
    if scale == "rewards":
        divisor = deviation(every_reward)
    elif scale == "tokens":
        by_token = torch.cat(list(advantages))[known].repeat_interleave(torch.cat(list(lengths))[known])
        if len(by_token):
            shift, divisor = float(by_token.mean()), float(by_token.std(correction=0)) + EPSILON
    elif scale == "untied":
        divisor = max(sum(not has_zero_variance(group) for group in rewards) / len(rewards), 1 / MAX_UNTIED_WEIGHT)
    return [((a - shift) / divisor).masked_fill(r.isnan(), 0) for a, r in zip(advantages, rewards, strict=True)]


def within(advantages: Tensor, limit: float) -> Tensor:
    return advantages.masked_fill(advantages.abs() > limit, 0)


ADVANTAGES: dict[str, Advantage] = {
    "standardised": standardised,
    "centred": centred,
    "leave_one_out": leave_one_out,
    "none": torch.zeros_like,
}
