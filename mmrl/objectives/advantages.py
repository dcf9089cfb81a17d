"""From a group's rewards to its advantages. A missing reward is NaN: it stays out of the baseline and gets 0."""

from collections.abc import Callable

import torch
from torch import Tensor

Advantage = Callable[[Tensor], Tensor]
EPSILON = 1e-4


def is_tied(rewards: Tensor) -> bool:
    return len(rewards[~rewards.isnan()].unique()) < 2


def centred(rewards: Tensor) -> Tensor:
    # The mean of equal numbers can round away from them, and a tie must cost no work.
    return torch.zeros_like(rewards) if is_tied(rewards) else (rewards - rewards.nanmean()).nan_to_num(0)


def standardised(rewards: Tensor) -> Tensor:
    return centred(rewards) / (1 if is_tied(rewards) else rewards[~rewards.isnan()].std() + EPSILON)


def constant(rewards: Tensor) -> Tensor:
    """Imitate every response alike."""
    return torch.ones_like(rewards)


ADVANTAGES: dict[str, Advantage] = {"standardised": standardised, "centred": centred}
