"""DART's group sizes: a prompt that mostly succeeds gets fewer rollouts."""

import math
from dataclasses import dataclass
from typing import Any

from mmrl.config.schema import Config
from mmrl.config.section import Count
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup


@dataclass
class AdaptiveGroupSize(Part):
    easy_group_size: Count = 0

    order = 10  # before other parts add to a group, or count on its size
    tells_successes = True

    def __post_init__(self) -> None:
        self._success_rates: dict[str, float] = {}  # by prompt. Every rank holds all, as prompts move between them.

    def check_config(self, config: Config) -> None:
        if not 2 <= self.easy_group_size <= config.rollout.group_size:
            raise ValueError("train.easy_group_size should lie between 2 and rollout.group_size, or be 0")

    def before_sampling(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in groups:
            ease = max(self._success_rates.get(group.key, 0) - 0.6, 0) / 0.4  # from 60% of successes to all
            group.size = round(group.size - min(ease, 1) * (group.size - self.easy_group_size))

    def add_episodes(self, groups: list[ScoredGroup], step: StepContext) -> None:
        rates = {group.slot: (group.key, float(group.accuracies.nanmean())) for group in groups}
        for key, rate in step.world.gather_by_key(rates).values():
            if not math.isnan(rate):
                self._success_rates[key] = (self._success_rates.get(key, rate) + rate) / 2

    def state_dict(self) -> dict[str, Any]:
        return {"success_rates": dict(self._success_rates)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._success_rates = state["success_rates"]
