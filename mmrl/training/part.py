"""What a method is made of. docs/parts.md walks through writing one."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from mmrl.config.schema import Config
from mmrl.judge.judge import Judge
from mmrl.parallel.world import World
from mmrl.rollout.harness import Harness
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.episode import Group, Turn
from mmrl.training.data import TaskData
from mmrl.training.scored_group import ScoredGroup
from mmrl.training.teacher import Teacher

MAX_FAILED_STEPS = 3  # in a row, of an environment or a judge, before a run that would learn nothing stops


class HiddenStates(NamedTuple):
    of: dict[Turn, Tensor]  # for each trained turn, the last layer's that predict its tokens: [tokens, width]
    none: Tensor  # [0, width], for a rank without any turn


ReadStates = Callable[[Sequence[Group]], HiddenStates]


@dataclass
class StepContext:
    """The step that is being collected, and what it works with."""

    number: int
    progress: float  # the fraction of its stage that has gone before
    config: Config
    data: Sequence[TaskData]
    harness: Harness
    world: World
    run: Path
    judge: Judge | None
    roll_out: Callable[[list[Group]], None]  # samples the episodes of further groups
    grade: Callable[[list[ScoredGroup]], None]  # grades the episodes and controls that have joined these groups
    hidden_states: ReadStates  # the policy's, for these groups. Every rank must call it, and not under max_staleness.
    distribution: Distribution  # that tokens are drawn from
    group_count: int = 0  # so far, on all ranks
    teacher: Teacher | None = None


@dataclass
class Part:
    """A part of a method. Its dataclass fields are its settings, and it overrides the hooks that it needs.

    The hooks stand in the order in which a step calls them. Every rank calls each, with its own groups.
    """

    order: ClassVar[int] = 50  # among the parts, within each hook
    tells_successes: ClassVar[bool] = False  # whether it takes the term `accuracy` to run from 0 to 1
    switches: ClassVar[int] = 1  # of a built-in part: this many of its first settings each turn it on

    @property
    def is_on(self) -> bool:
        return any(getattr(self, setting.name) for setting in dataclasses.fields(self)[: self.switches])

    @property
    def needs_judge(self) -> bool:
        return False

    @property
    def needs_teacher(self) -> bool:
        return False

    @property
    def reserved_places(self) -> int:
        """How many of a group's places it fills itself, in `add_episodes`."""
        return 0

    @property
    def samples_again(self) -> bool:
        """Whether it rolls a step's prompts out once more, so that the sampler is to keep them in its cache."""
        return False

    @property
    def breaks_ties(self) -> bool:
        """Whether a group of equal accuracies may still teach something, so that `resample` keeps it."""
        return False

    def check_config(self, config: Config) -> None:
        """Raise ValueError if it does not go with the stage's other settings."""

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        """Raise UserError if it could not act on this data or this model."""

    def before_sampling(self, groups: list[ScoredGroup], step: StepContext) -> None:
        """Change a group's `size` or `max_turns`, or give it `controls`."""

    def add_episodes(self, groups: list[ScoredGroup], step: StepContext) -> None:
        """The sampled episodes are graded. Those that join them now are graded next."""

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        """Call `add_reward` on groups."""

    def shape_rewards(self, group: ScoredGroup, rewards: Tensor) -> Tensor:
        """The rewards that advantages are computed from. The logs keep them as they were."""
        return rewards

    def shape_advantages(self, group: ScoredGroup) -> None:
        """Change the advantages of its episodes, turns or tokens, or set `dropped`."""

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        """The advantages are final. Mask episodes, append groups, or note what later steps need."""

    def metrics(self, step: StepContext) -> dict[str, float]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        """What a resume needs, as JSON values. The main rank's is saved, and every rank loads it."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undoes `state_dict`."""
