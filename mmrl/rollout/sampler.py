"""What the trainer and evaluation ask of a sampler."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from mmrl.rollout.distribution import Sampling
from mmrl.rollout.episode import Episode, Group


class Session(Protocol):
    """Some groups being rolled out. It may keep their attention cache between turns."""

    def sample_turn(self, episodes: Sequence[Episode]) -> None:
        """Append one sampled turn to each of these episodes, after whatever they hold by now."""


class Sampler(Protocol):
    def sync_weights(self) -> None:
        """Take up the policy's weights after an update."""

    def start(self, groups: Sequence[Group], sampling: Sampling) -> Session: ...


def roll_out(sampler: Sampler, groups: Sequence[Group], sampling: Sampling, batch_size: int) -> None:
    """Fill the groups' episodes, at most `batch_size` of them at once, but never splitting a group."""
    for batch in _batches(groups, batch_size):
        sampler.start(batch, sampling).sample_turn([episode for group in batch for episode in group.episodes])


def _batches(groups: Sequence[Group], batch_size: int) -> Iterator[Sequence[Group]]:
    per_batch = max(1, batch_size // max((len(group.episodes) for group in groups), default=1))
    for start in range(0, len(groups), per_batch):
        yield groups[start : start + per_batch]
