"""An adaptation of CO-RFT: recorded chunks of actions are imitated the more, the better a critic finds them.

The paper moves a deterministic policy along Q's gradient, which cannot pass through tokens.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from mmrl.config.schema import Config
from mmrl.config.section import Share
from mmrl.errors import UserError
from mmrl.objectives.values import ValueHead, chunk_target, imitation_weights
from mmrl.rollout.harness import Harness
from mmrl.sequences.episode import Episode
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

UPDATES, RATE = 16, 1e-3
EXPECTILE = 0.7  # so that V tends to the better of the recorded chunks


@dataclass
class OfflineValues(Part):
    q_temperature: Annotated[float, Field(ge=0)] = 0
    q_discount: Share = 0.99

    def __post_init__(self) -> None:
        self._head: ValueHead | None = None  # gives V before a turn's first token, and Q after its last
        self._saved: str | None = None
        self._mean_weight = 1.0

    def check_config(self, config: Config) -> None:
        if not config.train.imitates:
            raise ValueError("train.q_temperature weighs demonstrations, so it goes with method: co-rft")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if other := next((entry for entry in data if entry.train.samples and not entry.rubric.task.sums_steps), None):
            raise UserError(f"{other.name}: method co-rft needs a reward for each step, as the task gym gives")

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        hidden, episodes = step.hidden_states([g.to_train for g in groups]), [e for g in groups for e in g.compared]
        turns = [turn for episode in episodes for turn in episode.model_turns]
        states = torch.cat([hidden.none, *(hidden.of[turn][[0, -1]] for turn in turns)])
        head = self._head = self._head or ValueHead(states.shape[1], self._saved, states.device)
        with torch.no_grad():
            values, qs = head(states).view(-1, 2).unbind(1)
        left = iter(values.tolist())
        by_episode = (self._targets(e, list(itertools.islice(left, len(e.model_turns)))) for e in episodes)
        targets = values.new_tensor([target for own in by_episode for target in own])
        weights = imitation_weights(qs - values, self.q_temperature).tolist()
        for turn, weight in zip(turns, weights, strict=True):
            turn.advantage = weight - 1  # beyond imitation's own 1
        count, total = step.world.all_reduce([len(turns), sum(weights)])
        self._mean_weight = total / count

        def loss() -> Tensor:
            value, q = head(states).view(-1, 2).unbind(1)
            gap = q.detach() - value
            return torch.sum((q - targets).square() + (EXPECTILE - (gap < 0).float()).abs() * gap.square()) / count

        for _ in range(UPDATES):
            head.descend(loss, RATE, step.world.gather)

    def _targets(self, episode: Episode, values: Sequence[float]) -> list[float]:
        """As in Cal-QL, a chunk is never worth less than the return that it was recorded with."""
        targets, recorded = [], 0.0
        for exchange, later in reversed(list(zip(episode.transcript.exchanges, [*values[1:], 0.0], strict=True))):
            rewards = (exchange.call or {}).get("rewards", [exchange.reward or 0.0])
            recorded = chunk_target(rewards, recorded, self.q_discount)
            targets.append(max(chunk_target(rewards, later, self.q_discount), recorded))
        return targets[::-1]

    def metrics(self, step: StepContext) -> dict[str, float]:
        return {"imitation_weight": self._mean_weight}

    def state_dict(self) -> dict[str, Any]:
        return {"head": self._head.as_text() if self._head else self._saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = state["head"]
