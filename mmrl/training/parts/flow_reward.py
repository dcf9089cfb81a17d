"""RLFR's flow reward: tokens lose advantage up to each one whose hidden state is unlike those of good responses."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from mmrl.config.schema import Config
from mmrl.config.section import Amount
from mmrl.console import say_once
from mmrl.errors import UserError, raise_problems
from mmrl.objectives.flow import Flow, as_pairs, penalties
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import CORRECT, Rubric
from mmrl.sequences.episode import Episode, Group
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup
from mmrl.training.teacher_inputs import check_teacher

FIRST_SAMPLES, FIRST_UPDATES, FIRST_RATE = 256, 300, 1e-3  # of the fit to gold responses
LATER_RATE = 1e-4


@dataclass
class FlowReward(Part):
    flow_reward: Amount = 0

    order = 80

    def __post_init__(self) -> None:
        self.flow: Flow | None = None  # the same on every rank
        self._error = math.nan

    @property
    def needs_teacher(self) -> bool:
        return True

    def check_config(self, config: Config) -> None:
        if config.teacher and config.teacher.sees:
            raise ValueError("train.flow_reward reads the states after the student's own prompt, so no teacher.sees")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if harness.tools or any(entry.rubric.task.interactive for entry in data):
            raise UserError("train.flow_reward takes single responses, and neither tools nor an interactive task")
        check_teacher(config, data, harness.family, needs_inner_states=True)
        bare = [sample for _, sample in _first_samples(data) if sample.answer is None]
        raise_problems([f"{sample.where}: has no answer for train.flow_reward to learn from" for sample in bare])

        if any(rubric.thinks and not sample.extra.get("reasoning") for rubric, sample in _first_samples(data)):
            say_once(
                "Warning: train.flow_reward first learns from records without `reasoning`, so any will look odd to it."
            )

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        flow = self.flow = self.flow or _fitted_to_gold(step)
        found = {group.slot: self._penalise(flow, group, step) for group in groups if not group.dropped}
        every = step.world.gather_by_key(found).values()
        self._error = fmean([error for errors, _ in every for error in errors] or [math.nan])
        if right := [states for _, own in every for states in own]:
            flow.fit(torch.cat(right), 1, LATER_RATE, _rng(step.config.seed, step.number))

    def _penalise(self, flow: Flow, group: ScoredGroup, step: StepContext) -> tuple[list[float], list[Tensor]]:
        """Returns each episode's mean error, and the states of the right ones."""
        episodes = [own for own in group.to_train.episodes if own.is_fresh and own.trained_tokens > 1]
        errors, right = [], []
        for episode, states in zip(episodes, states_of(step, group.rubric, group.shown, episodes), strict=True):
            with torch.no_grad():
                own = flow.errors(states, _rng(*episode.seed))
            (turn,) = episode.turns
            losses = [*(self.flow_reward * penalties(own)).tolist(), 0.0]
            turn.token_advantages = [
                a - b for a, b in zip(turn.token_advantages or [0.0] * len(losses), losses, strict=True)
            ]
            errors.append(float(own.mean()))
            right += [states] * ((episode.grade.terms["accuracy"] or 0) >= CORRECT)
        return errors, right

    def metrics(self, step: StepContext) -> dict[str, float]:
        return {"flow_error": self._error}

    def state_dict(self) -> dict[str, Any]:
        return {"flow": self.flow.as_text(), "layers": self.flow.depth_count} if self.flow else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.flow = Flow(state["layers"], state["flow"])


def states_of(step: StepContext, rubric: Rubric, sample: Sample, episodes: Sequence[Episode]) -> list[Tensor]:
    assert step.teacher is not None
    if not episodes:
        return []
    group = Group(step.teacher.prompt(step.config, rubric, sample), [episode.sequences()[0] for episode in episodes])
    return list(map(as_pairs, step.teacher.inner_states(group)))


def _fitted_to_gold(step: StepContext) -> Flow:
    harness, local = step.harness, {}
    for number, (rubric, sample) in step.world.shard(list(enumerate(_first_samples(step.data)))):
        gold = harness.demonstration(rubric, sample, harness.prompt(rubric, sample))
        (local[number],) = states_of(step, rubric, sample, [gold])
    states = torch.cat(list(step.world.gather_by_key(local).values()))
    flow = Flow(states.shape[2])
    flow.fit(states, FIRST_UPDATES, FIRST_RATE, _rng(step.config.seed))
    return flow


def _first_samples(data: Sequence[TaskData]) -> list[tuple[Rubric, Sample]]:
    every = [(entry.rubric, sample) for entry in data for sample in entry.train.samples]
    return every[:: math.ceil(len(every) / FIRST_SAMPLES)]


def _rng(*seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(repr(seed).encode()))
