"""A step's first half: drawing prompts, sampling and scoring. It needs nothing of the learner but weights."""

import time
from dataclasses import dataclass
from pathlib import Path

from mmrl.config.schema import Config
from mmrl.errors import RunError
from mmrl.mixture.arms import arms_of
from mmrl.mixture.drawing import Draw, Mixture, Outcome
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
from mmrl.training.rows import Row, step_summary

MAX_BROKEN_STEPS = 3
BY_DATASET = ("reward", "tied_groups", "unparsed", "truncated")


@dataclass(frozen=True)
class Position:
    """How far collecting had come after a step. It may run ahead of learning, and a checkpoint must not."""

    mixture: Mixture
    experience: Experience

    def save(self, folder: Path) -> None:
        self.mixture.save(folder)
        self.experience.save(folder)


@dataclass(frozen=True)
class Batch:
    groups: list[Group]  # this process's
    rows: list[Row]  # every process's
    position: Position
    metrics: Row  # of the mixture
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
        arms = arms_of(config, [entry.train.samples for entry in data])
        self._mixture = Mixture(arms, config.mixture, (config.seed, stage))
        objective = config.train.objective
        self._experience = Experience(objective.replay_successes or 0, bool(objective.easy_group_size), run)
        self._editor = GroupEditor(config, harness, build_objective(config).advantage, self._experience)
        self._broken_steps = 0

    @property
    def position(self) -> Position:
        return Position(self._mixture.copy(), self._experience.copy())

    def resume(self, checkpoint: Checkpoint) -> None:
        self._mixture.load(checkpoint.path, checkpoint.drawn)
        self._experience.load(checkpoint.path)

    def collect(self, step: int, sampling: Sampling) -> Batch:
        started, encoded_before = time.perf_counter(), self._sampler.images_encoded
        shares, drawn_before = self._mixture.shares, sum(self._mixture.drawn)
        draws = [self._mixture.draw() for _ in range(self._config.train.prompts_per_step)]
        trials = [
            self._editor.trial(self._data[d], self._data[d].train.samples[index], (self._config.seed, step, slot))
            for slot, (_, d, index) in self._team.share(list(enumerate(draws)))
        ]
        if not self._config.train.imitates:
            groups = [group for trial in trials for group in (trial.group, trial.shuffled) if group]
            self._harness.loop.roll_out(self._sampler, groups, sampling)
        rows, outcomes = [], []
        scored = self._team.join_shares([self._editor.score(trial) for trial in trials])
        for draw, (own_rows, lesson) in zip(draws, scored, strict=True):
            rows += own_rows
            if judged := [row for row in own_rows if "origin" not in row and row["reward"] is not None]:
                outcomes.append(Outcome(draw, [row["advantage"] for row in judged], judged[0]["tied"]))
            if lesson:
                self._experience.learn(*lesson)
        self._check_environments(rows)
        self._mixture.learn(outcomes)
        metrics = self._mixture_metrics(draws, shares, rows)
        if self._config.mixture.skip_tied:
            metrics["skipped_prompts"] = sum(self._mixture.drawn) - drawn_before - len(draws)
        seconds, encoded = time.perf_counter() - started, self._sampler.images_encoded - encoded_before
        return Batch([trial.group for trial in trials], rows, self.position, metrics, seconds, encoded)

    def _mixture_metrics(self, draws: list[Draw], shares: list[float], rows: list[Row]) -> Row:
        arms = [own for own in zip(self._mixture.arms, shares, self._mixture.drawn, strict=True) if own[0].weight]
        metrics: Row = {f"share/{arm.name}": share for arm, share, _ in arms if arms[1:]}
        datasets = dict.fromkeys(arm.dataset for arm, _, _ in arms)
        for index in datasets:
            name, size = self._data[index].name, len(self._data[index].train.samples)
            metrics[f"data/{name}/epochs"] = sum(drawn for arm, _, drawn in arms if arm.dataset == index) / size
            if len(datasets) > 1:
                metrics[f"data/{name}/prompts"] = sum(draw.dataset == index for draw in draws)
                if own := [row for row in rows if row["dataset"] == name]:
                    summary = step_summary(own, several_turns=False)
                    metrics |= {f"data/{name}/{key}": summary[key] for key in BY_DATASET}
        return metrics

    def _check_environments(self, rows: list[Row]) -> None:
        faults = [
            row["episode"]["turns"][-1]["error"] for row in rows if row.get("episode", {}).get("ending") == "failed"
        ]
        self._broken_steps = self._broken_steps + 1 if len(faults) == len(rows) else 0
        if self._broken_steps == MAX_BROKEN_STEPS:
            raise RunError(f"every episode of {MAX_BROKEN_STEPS} steps has failed in its environment: {faults[0]}")
