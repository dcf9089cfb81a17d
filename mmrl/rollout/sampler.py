"""What the trainer and evaluation ask of a sampler."""

from collections.abc import Sequence
from typing import Protocol

from mmrl.rollout.distribution import Sampling
from mmrl.rollout.episode import Episode, Group


class Session(Protocol):
    """Some groups being rolled out. It may keep their attention cache between turns."""

    def sample_turn(self, episodes: Sequence[Episode]) -> None:
        """Append one sampled turn to each of these episodes, after whatever they hold by now.

        Turns may have been appended since the last call, and the last sampled turn may have been replaced.
        """


class Sampler(Protocol):
    def sync_weights(self) -> None:
        """Take up the policy's weights after an update."""

    def start(self, groups: Sequence[Group], sampling: Sampling) -> Session: ...
