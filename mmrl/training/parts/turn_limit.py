"""DART's limit for each task: once a prompt has been solved, its episodes get the turns of its longest success."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmrl.config.schema import Config
from mmrl.scoring.rubric import CORRECT
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup


@dataclass
class TurnLimit(Part):
    turn_limit: bool = False

    order = 22  # after stored successes have joined
    tells_successes = True

    def __post_init__(self) -> None:
        self._limits: dict[str, int] = {}  # by prompt. Every rank holds all, as prompts move between them.

    def check_config(self, config: Config) -> None:
        if config.rollout.max_turns == 1:
            raise ValueError("train.turn_limit shortens episodes, so it needs rollout.max_turns above 1")

    def before_sampling(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in groups:
            group.max_turns = self._limits.get(group.key)

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for key, lengths in step.world.gather_by_key({g.slot: (g.key, _successes(g)) for g in groups}).values():
            self.note(key, lengths)

    def note(self, key: str, lengths: Sequence[int]) -> None:
        if lengths:
            self._limits[key] = max(self._limits.get(key, 0), *lengths)

    def state_dict(self) -> dict[str, Any]:
        return {"limits": dict(self._limits)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._limits = state["limits"]


def _successes(group: ScoredGroup) -> list[int]:
    return [len(e.transcript.exchanges) for e in group.compared if (e.grade.terms["accuracy"] or 0) >= CORRECT]
