"""VRAG-RL's reward: nothing without both a search and an answer, and more the sooner the right pages are found."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from mmrl.config.schema import Config
from mmrl.errors import UserError, raise_problems
from mmrl.objectives.advantages import none_to_nan
from mmrl.rollout.harness import Harness
from mmrl.scoring.tool_use import valid_calls
from mmrl.sequences.episode import Episode
from mmrl.tools.search import relevant_pages
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

FOR_SEARCHING = 0.1


@dataclass
class SearchReward(Part):
    search_reward: bool = False
    ndcg_weight: Annotated[float, Field(ge=0, le=1 - FOR_SEARCHING)] = 0.2

    order = 60  # it scales the judge's terms too

    @property
    def breaks_ties(self) -> bool:
        return True

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        searched = [s for e in data for s in e.train.samples if "search" in harness.tools_for(e.rubric, s)]
        if not searched:
            raise UserError("train.search_reward needs rollout.tools: [search]")
        lacking = [sample for sample in searched if self.ndcg_weight and not relevant_pages(sample)]
        raise_problems([f"{sample.where}: names no 'pages', which train.ndcg_weight needs" for sample in lacking])

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in (group for group in groups if "search" in step.harness.tools_for(group.rubric, group.sample)):
            relevant = set(relevant_pages(group.sample))
            totals = none_to_nan(self.total(episode, relevant) for episode in group.compared)
            group.add_reward("search_bonus", totals - group.rewards)

    def total(self, episode: Episode, relevant: Collection[str]) -> float | None:
        searches = [call for call in valid_calls(episode.transcript) if call["tool"] == "search"]
        if (reward := episode.grade.reward) is None:
            return None
        if not searches or episode.grade.prediction is None:
            return 0.0
        found = ndcg([call["page"] for call in searches if "page" in call], relevant)
        return FOR_SEARCHING + (1 - FOR_SEARCHING - self.ndcg_weight) * reward + self.ndcg_weight * found


def ndcg(shown: Sequence[str], relevant: Collection[str]) -> float:
    best = sum(1 / math.log2(place + 2) for place in range(len(relevant)))
    return sum(1 / math.log2(place + 2) for place, page in enumerate(shown) if page in relevant) / (best or 1)
