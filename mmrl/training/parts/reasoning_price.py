"""AutoVLA's price on reasoning, so that a model thinks only where that earns more."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.special import expit

from mmrl.config.schema import Config
from mmrl.config.section import Amount
from mmrl.errors import UserError
from mmrl.rollout.harness import Harness
from mmrl.scoring.text import reasoning_text
from mmrl.scoring.transcript import Transcript
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

STEEPNESS, MIDPOINT = 0.002, 400  # by characters


@dataclass
class ReasoningPrice(Part):
    reasoning_price: Amount = 0

    @property
    def breaks_ties(self) -> bool:
        return True

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if not any(rubric and rubric.thinks for entry in data for rubric in (entry.rubric, entry.other_style)):
            raise UserError("train.reasoning_price needs a dataset with style: think")

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in groups:
            prices = torch.tensor([self.price(episode.transcript) for episode in group.compared], dtype=torch.float64)
            group.add_reward("reasoning_price", -group.rubric.weights["accuracy"] * prices)

    def price(self, transcript: Transcript) -> float:
        """The mean over its turns. One whose think block is empty is free."""
        lengths = [len(own.response) for own in transcript.exchanges if reasoning_text(own.response)]
        total = sum(expit(STEEPNESS * (length - MIDPOINT)) for length in lengths)
        return float(self.reasoning_price * total / len(transcript.exchanges))
