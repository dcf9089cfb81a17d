"""PPO's critic: a value head gives each turn or token a baseline, so that no group is needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from mmrl.config.schema import Config
from mmrl.config.section import Amount, Count, Share
from mmrl.errors import UserError
from mmrl.objectives.values import ValueHead, gae, lambda_for, returns, value_losses
from mmrl.rollout.harness import Harness
from mmrl.sequences.episode import Episode, Group, Turn
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

UPDATES = 16  # of the head, in each step


@dataclass
class Critic(Part):
    critic: Literal["turn", "token", False] = False
    discount: Share = 1.0
    gae_lambda: Share = 0.95
    lambda_by_length: Amount = 0
    critic_lambda: Share | None = None  # None: the policy's
    critic_warmup: Count = 5  # steps
    critic_lr: Annotated[float, Field(gt=0)] = 1e-3
    value_clip: Amount = 0.2

    order = 25  # before turns are masked

    def __post_init__(self) -> None:
        self._head: ValueHead | None = None
        self._saved: str | None = None
        self._steps = 0
        self._figures: dict[str, float] = {}

    def check_config(self, config: Config) -> None:
        objective = config.train.objective
        if config.staleness or config.mixture.alignment:
            raise ValueError("train.critic reads the newest weights. It takes no max_staleness and no alignment.")
        if objective.advantage != "none":
            raise ValueError("train.critic gives the advantages, so it goes with advantage: none, as in method: ppo")
        replacing = ("batch_scale", "advantage_limit", "step_advantage", "self_play", "buffer_share", "top_up")
        if clash := [key for key in replacing if getattr(objective, key, None) not in (None, 0, "none")]:
            raise ValueError(f"train.{clash[0]} works on a group's advantages, which train.critic replaces")
        if self.lambda_by_length and "gae_lambda" in config.train.given_keys:
            raise ValueError("train.gae_lambda has no effect unless lambda_by_length is 0")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if config.train.steps <= self.critic_warmup:
            raise UserError(f"train.critic_warmup ({self.critic_warmup}) leaves none of the steps for the policy")

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        rewards = {e: own for group in groups if not group.dropped for e, own in self._rewards(group).items()}
        hidden = step.hidden_states([Group(g.prompt, [e for e in g.compared if e in rewards]) for g in groups])
        units = slice(1 if self.critic == "turn" else None)
        states = torch.cat([hidden.none, *(hidden.of[turn][units] for e in rewards for turn in e.model_turns)])
        head = self._head = self._head or ValueHead(states.shape[1], self._saved, states.device)
        with torch.no_grad():
            before = head(states)
        targets, outcomes = list[float](), list[float]()
        for (episode, own), row in zip(
            rewards.items(), before.cpu().split([*map(len, rewards.values())]), strict=False
        ):
            targets += self._credit(episode, own, row.tolist())
            outcomes += returns(own, self.discount)
        self._fit(head, states, before, before.new_tensor(targets), step)
        self._figures["explained_variance"] = _explained(before.cpu(), torch.tensor(outcomes), step)
        self._steps += 1

    def _rewards(self, group: ScoredGroup) -> dict[Episode, list[float]]:
        """For each turn or token. Whatever the steps have not earned comes at the end."""
        assert group.shaped_rewards is not None
        weight, found = group.rubric.weights["accuracy"] * group.rubric.task.sums_steps, dict[Episode, list[float]]()
        for episode, total in zip(group.compared, group.shaped_rewards.tolist(), strict=True):
            if not math.isnan(total):
                own = found[episode] = []
                for turn, exchange in zip(episode.model_turns, episode.transcript.exchanges, strict=True):
                    own += [0.0] * (self._units(turn) - 1) + [weight * (exchange.reward or 0)]
                own[-1] += total - sum(own)
        return found

    def _units(self, turn: Turn) -> int:
        return 1 if self.critic == "turn" else len(turn.ids)

    def _credit(self, episode: Episode, rewards: Sequence[float], values: Sequence[float]) -> list[float]:
        """Set its advantages. Returns the values' targets, which in the warm-up are whole returns."""
        if self._steps < self.critic_warmup:
            return returns(rewards, self.discount)
        usual = lambda_for(len(rewards), self.lambda_by_length) if self.lambda_by_length else self.gae_lambda
        advantages = gae(rewards, values, self.discount, usual)
        episode.advantage, left = fmean(advantages), iter(advantages)
        for turn in episode.model_turns:
            own = [next(left) - episode.advantage for _ in range(self._units(turn))]
            turn.advantage = fmean(own)
            turn.token_advantages = [one - turn.advantage for one in own] if own[1:] else None
        errors = gae(rewards, values, self.discount, usual if self.critic_lambda is None else self.critic_lambda)
        return [value + error for value, error in zip(values, errors, strict=True)]

    def _fit(self, head: ValueHead, states: Tensor, before: Tensor, targets: Tensor, step: StepContext) -> None:
        count, squares = step.world.all_reduce([len(states), float((before - targets).square().sum())])
        clip = self.value_clip * (self._steps >= self.critic_warmup)
        self._figures = {"value_loss": squares / count if count else math.nan}

        def loss() -> Tensor:
            return value_losses(head(states), before, targets, clip).sum() / count

        for _ in range(UPDATES if count else 0):
            head.descend(loss, self.critic_lr, step.world.gather)

    def metrics(self, step: StepContext) -> dict[str, float]:
        return self._figures

    def state_dict(self) -> dict[str, Any]:
        return {"head": self._head.as_text() if self._head else self._saved, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved, self._steps = state["head"], state["steps"]


def _explained(values: Tensor, outcomes: Tensor, step: StepContext) -> float:
    """Of the returns that followed, by values that had not yet been fitted to them."""
    values, outcomes = (torch.cat(step.world.gather(own)) for own in (values, outcomes))
    return float(1 - (outcomes - values).var() / outcomes.var()) if len(outcomes) > 1 else math.nan
