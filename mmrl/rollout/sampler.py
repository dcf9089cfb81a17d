"""What the trainer and evaluation ask of a sampler."""

from collections.abc import Sequence
from typing import Protocol

from mmrl.rollout.distribution import Sampling
from mmrl.rollout.episode import Episode, Group
from mmrl.rollout.packing import pack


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
    for run in pack((len(group.episodes) for group in groups), batch_size):
        batch = [groups[index] for index in run]
        sampler.start(batch, sampling).sample_turn([episode for group in batch for episode in group.episodes])
