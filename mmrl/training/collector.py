"""A step's first half: drawing prompts, sampling and scoring. It needs nothing of the learner but weights."""

import time
from dataclasses import dataclass
from pathlib import Path

from mmrl.config.schema import Config
from mmrl.errors import RunError
from mmrl.mixture.fixed import FixedMixture
from mmrl.objectives.methods import build_objective
from mmrl.parallel.team import Team
from mmrl.rollout.distribution import Sampling
from mmrl.rollout.episode import Group
from mmrl.rollout.harness import Harness
from mmrl.rollout.sampler import Sampler
from mmrl.training.checkpoints import Checkpoint
from mmrl.training.data import TaskData
from mmrl.training.experience import Experience
from mmrl.training.groups import GroupEditor
from mmrl.training.rows import Row

MAX_BROKEN_STEPS = 3


@dataclass(frozen=True)
class Position:
    """How far collecting had come after a step. It may run ahead of learning, and a checkpoint must not."""

    drawn: list[int]
    experience: Experience


@dataclass(frozen=True)
class Batch:
    groups: list[Group]  # this process's
    rows: list[Row]  # every process's
    position: Position
    seconds: float
    images_encoded: int


class Collector:
    def __init__(
        self,
        stage: int,
        config: Config,
        data: list[TaskData],
        harness: Harness,
        sampler: Sampler,
        team: Team,
        run: Path,
    ) -> None:
        self._config = config
        self._data = data
        self._harness = harness
        self._sampler = sampler
        self._team = team
        sizes, weights = [len(entry.train.samples) for entry in data], [dataset.weight for dataset in config.data]
        self._mixture = FixedMixture(sizes, weights, (config.seed, stage))
        objective = config.train.objective
        self._experience = Experience(objective.replay_successes or 0, bool(objective.easy_group_size), run)
        self._editor = GroupEditor(config, harness, build_objective(config).advantage, self._experience)
        self._broken_steps = 0

    @property
    def position(self) -> Position:
        return Position(list(self._mixture.drawn), self._experience.copy())

    def resume(self, checkpoint: Checkpoint) -> None:
        self._mixture.drawn = list(checkpoint.drawn)
        self._experience.load(checkpoint.path)

    def collect(self, step: int, sampling: Sampling) -> Batch:
        started, encoded_before = time.perf_counter(), self._sampler.images_encoded
        draws = [self._mixture.draw() for _ in range(self._config.train.prompts_per_step)]
        trials = [
            self._editor.trial(self._data[d], self._data[d].train.samples[index], (self._config.seed, step, slot))
            for slot, (d, index) in self._team.share(list(enumerate(draws)))
        ]
        if not self._config.train.imitates:
            groups = [group for trial in trials for group in (trial.group, trial.shuffled) if group]
            self._harness.loop.roll_out(self._sampler, groups, sampling)
        rows: list[Row] = []
        for own_rows, lesson in self._team.join_shares([self._editor.score(trial) for trial in trials]):
            rows += own_rows
            if lesson:
                self._experience.learn(*lesson)
        self._check_environments(rows)
        encoded = self._sampler.images_encoded - encoded_before
        return Batch([trial.group for trial in trials], rows, self.position, time.perf_counter() - started, encoded)

    def _check_environments(self, rows: list[Row]) -> None:
        faults = [
            row["episode"]["turns"][-1]["error"] for row in rows if row.get("episode", {}).get("ending") == "failed"
        ]
        self._broken_steps = self._broken_steps + 1 if len(faults) == len(rows) else 0
        if self._broken_steps == MAX_BROKEN_STEPS:
            raise RunError(f"every episode of {MAX_BROKEN_STEPS} steps has failed in its environment: {faults[0]}")
