"""The distribution that tokens are drawn from. The sampler and the learner both score through it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from mmrl.errors import RunError
from mmrl.sequences.episode import Episode

BLOCK = 256  # a token is drawn as a block of so many, and a place in it: one running sum of all is slow on a GPU


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)
def _indices(ids: tuple[int, ...], device: torch.device) -> Tensor:
    """The ids as a tensor. Cached, as a copy for each token would stall a GPU."""
    return torch.tensor(ids, dtype=torch.long, device=device)


@functools.lru_cache(maxsize=8)
@torch.inference_mode(False)
def _all_but(ids: tuple[int, ...], count: int, device: torch.device) -> Tensor:
    return torch.ones(count, dtype=torch.bool, device=device).index_fill_(0, _indices(ids, device), False)


@dataclass(frozen=True)
class Distribution:
    temperature: float = 1.0
    banned_ids: Sequence[int] = ()
    stop_ids: Sequence[int] = ()
    min_new_tokens: int = 0
    allowed_ids: tuple[int, ...] = ()  # if there are any, no other is drawn

    def __post_init__(self) -> None:
        if self.allowed_ids and not self.min_new_tokens:  # an empty turn is no action
            object.__setattr__(self, "min_new_tokens", 1)

    def log_probs(self, logits: Tensor, offsets: Tensor) -> Tensor:
        """[tokens, vocabulary], for tokens that stand at `offsets` within their turns."""
        return self.scaled(logits, offsets).log_softmax(-1)

    def scaled(self, logits: Tensor, offsets: Tensor) -> Tensor:
        scaled = logits.to(torch.float32, copy=True)
        if self.temperature != 1:
            scaled /= self.temperature
        return self.ban(scaled, offsets)

    def ban(self, logits: Tensor, offsets: Tensor) -> Tensor:
        """Rule out, in place, the tokens that cannot be drawn."""
        logits.index_fill_(1, _indices(tuple(self.banned_ids), logits.device), -torch.inf)
        if self.allowed_ids:
            logits.masked_fill_(_all_but(self.allowed_ids, logits.shape[1], logits.device), -torch.inf)
        if self.min_new_tokens:
            stops = _indices(tuple(self.stop_ids), logits.device)
            logits[:, stops] = logits[:, stops].masked_fill(offsets[:, None] < self.min_new_tokens, -torch.inf)
        return logits


@dataclass(frozen=True)
class Sampling:
    distribution: Distribution
    max_new_tokens: int
    greedy: bool = False
    watch: Callable[[int, int], None] | None = None  # gets each offset and its token, as the local sampler picks them

    def draws(self, episode: Episode) -> NDArray[np.float64]:
        """A uniform number for each token of the episode's next turn."""
        return episode.next_rng().random(self.max_new_tokens)

    def pick(self, logits: Tensor, offsets: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's token and its log-probability, given one uniform number for each row. The host does not wait."""
        log_probs = self.distribution.log_probs(logits, offsets)
        tokens = log_probs.argmax(-1, keepdim=True) if self.greedy else _drawn(log_probs.exp(), draws[:, None])
        return tokens[:, 0], log_probs.gather(1, tokens)[:, 0]


def _drawn(weights: Tensor, draws: Tensor) -> Tensor:
    """[rows, 1] places at which the weights' running sums pass these shares of their totals."""
    if (count := weights.shape[1]) <= 16 * BLOCK:
        return _passed(weights.cumsum(1, dtype=torch.float64), draws)
    blocks = pad(weights, (0, -count % BLOCK)).view(len(weights), -1, BLOCK)
    ends = blocks.sum(2).cumsum(1, dtype=torch.float64)
    block = _passed(ends, draws)
    start, end = pad(ends, (1, 0)).gather(1, block), ends.gather(1, block)
    rest = ((draws * ends[:, -1:] - start) / (end - start)).clamp_(0, 1 - 1e-12)
    within = blocks.gather(1, block[..., None].expand(-1, 1, BLOCK))[:, 0]
    return (block * BLOCK + _passed(within.cumsum(1, dtype=torch.float64), rest)).clamp_(max=count - 1)


def _passed(sums: Tensor, shares: Tensor) -> Tensor:
    """A row that is not finite has no such place, and gets the last."""
    return torch.searchsorted(sums, shares * sums[:, -1:], right=True).clamp_(max=sums.shape[1] - 1)


def check_finite(logprob: float) -> None:
    if not math.isfinite(logprob):
        raise RunError("the model's output is not finite. If it was being trained, lower train.lr.")
