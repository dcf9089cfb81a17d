"""ARPO's replay: in a group that all failed, an earlier success on its prompt takes one place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mmrl.config.schema import Config
from mmrl.config.section import Count
from mmrl.rollout.checks import check_demonstrations
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import RIGHT_ENOUGH
from mmrl.sequences.episode import Episode
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup
from mmrl.training.stored_episodes import Stored, restored, stored


@dataclass
class SuccessReplay(Part):
    replay_successes: Count = 0  # how many are kept for each prompt
    replay_demonstrations: bool = False  # until a prompt has a success of its own

    order = 20
    tells_successes = True

    def __post_init__(self) -> None:
        self._successes: dict[str, list[Stored]] = {}  # by prompt. Every rank holds all, as prompts move between them.

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        for entry in data if self.replay_demonstrations else ():
            check_demonstrations(harness.for_imitation, entry.rubric, entry.train.samples)

    def add_episodes(self, groups: list[ScoredGroup], step: StepContext) -> None:
        new = {
            group.slot: (group.key, [stored(episode, step.run) for episode in _successes(group)]) for group in groups
        }
        for group in groups:
            if _all_failed(group.accuracies) and (
                earlier := self._successes.get(group.key) or self._shown(group, step)
            ):
                group.episodes[0].role = "replaced"
                group.episodes.append(restored(group.rng("replay").choice(earlier), "replay", group.sample, step.run))
        for key, successes in step.world.gather_by_key(new).values():
            if successes:
                self._successes[key] = [*self._successes.get(key, ()), *successes][-self.replay_successes :]

    def _shown(self, group: ScoredGroup, step: StepContext) -> list[Stored]:
        if not self.replay_demonstrations:
            return []
        return [stored(step.harness.for_imitation.demonstration(group.rubric, group.sample, group.prompt), step.run)]

    def state_dict(self) -> dict[str, Any]:
        return {"successes": dict(self._successes)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._successes = state["successes"]


def _successes(group: ScoredGroup) -> list[Episode]:
    return [e for e in group.compared if (e.grade.terms["accuracy"] or 0) > RIGHT_ENOUGH and not e.branches]


def _all_failed(accuracies: Tensor) -> bool:
    known = accuracies[~accuracies.isnan()]
    return len(known) > 0 and bool(known.mean() < 0.2 and known.std(correction=0) < 0.05)
