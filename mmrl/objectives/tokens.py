"""What a loss is computed from. Token tensors are [episodes, tokens]; those of episodes are [episodes, 1]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0
# seen and masked: the chosen response again, after its picture and after a masked one
Role = Literal["chosen", "rejected", "seen", "masked"]
RIVALS: dict[Role, Role] = {"chosen": "rejected", "rejected": "chosen", "seen": "masked", "masked": "seen"}


class Side(NamedTuple):
    """A sequence's part in a pair."""

    pair: tuple[int, int]  # its record's place in the step, and its own among that record's pairs
    role: Role

    @property
    def other(self) -> "Side":
        return Side(self.pair, RIVALS[self.role])

    @property
    def is_better(self) -> bool:
        return self.role in ("chosen", "seen")


@dataclass(frozen=True)
class Tokens:
    logprobs: Tensor
    old_logprobs: Tensor  # before the batch's first update
    advantages: Tensor
    mask: Tensor
    reference_logprobs: Tensor | None = None
    elsewhere: Tensor | int = 0  # the trained tokens of each row's episode that lie in other rows
    sampler_logprobs: Tensor | None = None  # NaN for tokens that were not sampled in this step
    is_reference: Tensor | bool = False  # whether an episode is the gold answer
    kl_weights: Tensor | float = 1.0
    entropies: Tensor | None = None  # with gradient, for an entropy bonus
    is_uncertain: Tensor | None = None  # whether a token is among the batch's highest in entropy
    teacher_logprobs: Tensor | None = None
    divergences: Tensor | None = None  # from the teacher, over the vocabulary and with gradient
    sides: Sequence[Side | None] = ()  # each row's

    @property
    def lengths(self) -> Tensor:
        """Each episode's trained tokens."""
        return (self.mask.sum(1, keepdim=True) + self.elsewhere).clamp(min=1)

    @property
    def sampled(self) -> Tensor:
        return self.mask & (False if self.sampler_logprobs is None else ~self.sampler_logprobs.isnan())

    @property
    def sampler_gap(self) -> Tensor:
        """How much likelier the learner found each token than the sampler did, in logarithms."""
        theirs = self.old_logprobs if self.sampler_logprobs is None else self.sampler_logprobs
        return log_ratio(self.old_logprobs, theirs, self.sampled)


@dataclass(frozen=True)
class Totals:
    """What holds for a whole optimiser update, on all ranks, so that no split of the batch changes the gradient."""

    episodes: int
    tokens: int
    max_new_tokens: int
    imitated_tokens: int = 0  # of the gold answers that stand beside the groups, and are not counted above
    step: int = 0  # how many of its stage have gone before
    records: int = 0  # that have pairs
    chosen_tokens: int = 0
    gains: Mapping[Side, float] = field(default_factory=dict)  # where the sides of a pair are in different passes


def log_ratio(numerator: Tensor, denominator: Tensor, mask: Tensor) -> Tensor:
    """The difference of two log-probabilities, masked and clamped so that it is safe to exponentiate."""
    return torch.where(mask, numerator - denominator, 0).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
