"""Pixel Reasoner's bonus: a tool call earns more where few of the group make one, so that tools are not given up."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mmrl.config.schema import Config
from mmrl.config.section import Amount, Share
from mmrl.errors import UserError
from mmrl.rollout.harness import Harness
from mmrl.scoring.tool_use import valid_calls
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup


@dataclass
class ToolBonus(Part):
    tool_bonus: Amount = 0
    tool_share: Share = 0.3  # of a group; from here there is no bonus
    call_penalty: Amount = 0.05  # for each call after the first

    @property
    def breaks_ties(self) -> bool:
        return True

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if not harness.tools:
            raise UserError("train.tool_bonus rewards the use of tools, so it needs rollout.tools")

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in groups:
            calls = torch.tensor([len(valid_calls(episode.transcript)) for episode in group.compared])
            group.add_reward("tool_bonus", self.bonuses(calls))

    def bonuses(self, calls: Tensor) -> Tensor:
        used = (calls > 0).double()
        rarity = (self.tool_share - used.mean()).clamp(min=0)
        return self.tool_bonus * used * rarity - self.call_penalty * (calls - 1).clamp(min=0).double()
