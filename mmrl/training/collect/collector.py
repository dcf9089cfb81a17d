"""A step's first half: drawing prompts, sampling and scoring. It needs nothing of the learner but weights."""

import math
import random
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mmrl import files
from mmrl.config.plan import Plan
from mmrl.errors import RunError
from mmrl.models.prompt import pictures_of
from mmrl.objectives.objective import build_objective
from mmrl.rollout.harness import Harness
from mmrl.runs.checkpoints import Checkpoint
from mmrl.runs.migration import PARTS_FILE, read_part_states
from mmrl.scoring.reward_functions import TrainerState
from mmrl.scoring.rollout_log import MetricsRow, RolloutLog
from mmrl.scoring.transcript import mean_of_known
from mmrl.sequences.distribution import Sampling
from mmrl.sequences.episode import Group
from mmrl.stats.alignment import Tally
from mmrl.training.collect.logs import group_rows, step_summary
from mmrl.training.collect.prompts import Draw, Mixture, Outcome, arms_of
from mmrl.training.collect.scoring import grade_new_episodes, scale_advantages, set_group_advantages
from mmrl.training.context import RunContext
from mmrl.training.data import TaskData
from mmrl.training.method import build_parts, saved_state
from mmrl.training.part import MAX_FAILED_STEPS, Part, ReadStates, StepContext
from mmrl.training.scored_group import ScoredGroup

BY_DATASET = ("reward", "tied_groups", "unparsed", "truncated")


@dataclass(frozen=True)
class CollectorState:
    """How far collecting had come after a step. It may run ahead of learning, and a checkpoint must not."""

    mixture: Mixture
    parts: dict[str, dict[str, Any]]  # by their classes' names

    def save(self, folder: Path) -> None:
        self.mixture.save(folder)
        if self.parts:
            files.write_versioned(folder / PARTS_FILE, self.parts, compact=True)


@dataclass(frozen=True)
class Batch:
    groups: list[ScoredGroup]  # this rank's
    draws: list[Draw]  # every rank's, by slot
    rows: list[RolloutLog]  # every rank's
    state: CollectorState
    metrics: MetricsRow  # of the mixture and the parts
    further_tokens: int
    seconds: float
    reward_seconds: float
    images_encoded: int


class Collector:
    def __init__(
        self,
        plan: Plan,
        stage: int,
        data: list[TaskData],
        harness: Harness,
        context: RunContext,
        hidden_states: ReadStates,
    ) -> None:
        self._hidden_states = hidden_states
        self._config = config = plan.stages[stage]
        self._steps, self._total_steps = plan.steps_of(stage), plan.total_steps
        self._data = data
        self._harness = harness
        self._context = context
        self._world = context.sampling_world
        self._has_clips = any(sample.video for entry in data for sample in entry.train.samples)
        self._objective = build_objective(config)
        self._mixture = Mixture(arms_of(config, [e.train.samples for e in data]), config.mixture, (config.seed, stage))
        self.parts = build_parts(config)
        self._failed_steps = 0
        self._reward_seconds = 0.0  # of the step that is being collected
        self._sampling_seconds = 0.0  # that parts have spent on it since scoring began

    def collect(self, number: int, sampling: Sampling) -> Batch:
        sampler, world, mixture = self._context.sampler, self._world, self._mixture
        started, encoded_before = time.perf_counter(), sampler.images_encoded
        shares, drawn_before, self._reward_seconds = mixture.shares, sum(mixture.drawn), 0.0
        step = StepContext(
            number,
            (number - self._steps.start) / len(self._steps),
            self._config,
            self._data,
            self._harness,
            world,
            self._context.run.path.absolute(),
            self._context.judge,
            partial(self._roll_out, sampling),
            partial(grade_new_episodes, harness=self._harness),
            self._hidden_states,
            sampling.distribution,
            teacher=self._context.teacher,
        )
        for entry in self._data:
            entry.rubric.functions.state = TrainerState(number - 1, self._total_steps)
        with sampler.keeping_prompts() if any(part.samples_again for part in self.parts) else nullcontext():
            draws, groups = self._fill(step)
        scale_advantages(groups, self._objective, world)
        self._call(lambda part: part.finish_batch(groups, step))

        logs = world.gather_by_key({group.slot: (group_rows(group), group.further_tokens) for group in groups})
        by_group, further_tokens = zip(*logs.values(), strict=True)
        mixture.learn(list(filter(None, map(_outcome, draws, by_group))))
        rows = [row for of_group in by_group for row in of_group]
        self._check_environments(rows)
        metrics = self._mixture_metrics(draws, shares, rows)
        if self._config.mixture.skip_tied:
            metrics["skipped_prompts"] = sum(mixture.drawn) - drawn_before - len(draws)
        for part in self.parts:
            metrics |= {name: _figure(value) for name, value in part.metrics(step).items()}
        seconds, encoded = time.perf_counter() - started, sampler.images_encoded - encoded_before
        effort = sum(further_tokens), seconds, self._reward_seconds, encoded
        return Batch(groups, draws, rows, self.state, metrics, *effort)

    def align(self, batch: Batch, alignments: Mapping[int, float]) -> Batch:
        """Tell the mixture each slot's alignment. Returns the batch with the state and the metrics that follow."""
        pairs = [(draw, alignments[slot]) for slot, draw in enumerate(batch.draws)]
        self._mixture.align(pairs)
        metrics = dict(batch.metrics)
        for index in sorted({draw.dataset for draw in batch.draws}):
            tally = Tally().after(value for draw, value in pairs if draw.dataset == index)
            name = self._data[index].name
            rows = (row for row in batch.rows if row["dataset"] == name and "origin" not in row)
            accuracy = mean_of_known(row["terms"].get("accuracy") for row in rows)
            figures = {"alignment": tally.mean, "alignment_rms": tally.rms, "accuracy": accuracy}
            metrics |= {f"data/{name}/{key}": value for key, value in figures.items()}
        return replace(batch, state=self.state, metrics=metrics)

    def _sample_and_score(self, draws: list[Draw], step: StepContext) -> list[ScoredGroup]:
        """This rank's shard of the draws, each episode with its reward and its advantage within its group."""
        each_rank = self._world.on_each
        groups = each_rank(lambda: self._open(draws, step))
        self._call(lambda part: part.before_sampling(groups, step))
        each_rank(lambda: self._sample(groups, step))
        started, self._sampling_seconds = time.perf_counter(), 0.0
        each_rank(lambda: step.grade(groups))
        self._call(lambda part: part.add_episodes(groups, step))
        each_rank(lambda: step.grade(groups))
        self._call(lambda part: part.add_rewards(groups, step))
        self._reward_seconds += time.perf_counter() - started - self._sampling_seconds
        for group in groups:
            set_group_advantages(group, self._objective, self.parts)
        return groups

    def _fill(self, step: StepContext) -> tuple[list[Draw], list[ScoredGroup]]:
        """Every rank's draws, and this one's groups. With `resample`, further rounds replace dropped groups."""
        wanted, kept = self._config.train.prompts_per_step, 0
        draws: list[Draw] = []
        groups: list[ScoredGroup] = []
        for _ in range(self._objective.settings.resample or 1):
            # As many as the fraction kept so far suggests, which wastes few groups and few rounds.
            count = min(math.ceil((wanted - kept) * len(draws) / kept), wanted) if kept else wanted
            draws += (drawn := [self._mixture.draw() for _ in range(count)])
            groups += (new := self._sample_and_score(drawn, step))
            step.group_count = len(draws)
            verdicts = self._world.gather_by_key({g.slot: (g.dropped, bool(g.rewards.isnan().all())) for g in new})
            useful = [slot for slot, (dropped, _) in verdicts.items() if not dropped]
            for group in new:
                group.dropped |= group.slot in useful[wanted - kept :]
            kept += len(useful)
            if kept >= wanted or all(unjudged for _, unjudged in verdicts.values()):  # more would fail alike
                break
        return draws, groups

    def _open(self, draws: list[Draw], step: StepContext) -> list[ScoredGroup]:
        """The clips and images of the likely next draws are decoded meanwhile."""
        config, shard, groups = self._config, self._world.shard(list(enumerate(draws, step.group_count))), []
        if self._has_clips or not self._context.sampler.on_cpu:
            ahead = self._mixture.copy()
            upcoming = [ahead.draw() for _ in range(config.train.prompts_per_step * (step.number < self._steps[-1]))]
            soon = [*(draw for _, draw in shard), *self._world.shard(upcoming)]
            samples = [self._data[draw.dataset].train.samples[draw.sample] for draw in soon]
            self._harness.family.decode_ahead(samples)
            self._context.sampler.prepare_ahead(pictures_of(samples))
        for slot, draw in shard:
            dataset, seed = self._data[draw.dataset], (config.seed, step.number, slot)
            rubric = dataset.training_rubric(random.Random(f"{seed} style"))
            groups.append(ScoredGroup.opened(dataset, draw.sample, rubric, seed, self._harness))
            groups[-1].size = config.rollout.group_size
        return groups

    def _sample(self, groups: list[ScoredGroup], step: StepContext) -> None:
        harness, reserved, asked = self._harness, sum(part.reserved_places for part in self.parts), []
        for group in groups:
            if self._config.train.imitates:
                group.episodes.append(harness.demonstration(group.rubric, group.sample, group.prompt))
                continue
            seeds = ((*group.seed, index) for index in range(group.size - reserved))
            group.episodes += [group.new_episode(harness, seed) for seed in seeds]
            asked += [Group(group.prompt, list(group.episodes)), *group.controls.values()]
        if not self._config.train.imitates:
            step.roll_out(asked)

    def _roll_out(self, sampling: Sampling, groups: list[Group]) -> None:
        started = time.perf_counter()
        self._harness.loop.roll_out(self._context.sampler, groups, sampling)
        self._sampling_seconds += time.perf_counter() - started

    def _call(self, hook: Callable[[Part], None]) -> None:
        """Of each part. An error on one rank is raised by all."""
        for part in self.parts:
            self._world.on_each(partial(hook, part))

    @property
    def state(self) -> CollectorState:
        states = {type(part).__name__: state for part in self.parts if (state := saved_state(part))}
        return CollectorState(self._mixture.copy(), states)

    def resume(self, checkpoint: Checkpoint) -> None:
        self._mixture.load(checkpoint.path, checkpoint.drawn)
        states = read_part_states(checkpoint.path)
        for part in self.parts:
            if (name := type(part).__name__) in states:
                part.load_state_dict(states[name])

    def _check_environments(self, rows: list[RolloutLog]) -> None:
        """An environment may fail now and then. One that always fails stops the run, which would learn nothing."""
        episodes = [row.get("episode", {}) for row in rows if "origin" not in row]
        faults = [episode["turns"][-1]["error"] for episode in episodes if episode.get("ending") == "failed"]
        self._failed_steps = self._failed_steps + 1 if len(faults) == len(episodes) else 0
        if self._failed_steps == MAX_FAILED_STEPS:
            raise RunError(f"every episode of {MAX_FAILED_STEPS} steps has failed in its environment: {faults[0]}")

    def _mixture_metrics(self, draws: list[Draw], shares: list[float], rows: list[RolloutLog]) -> MetricsRow:
        arms = [arm for arm in zip(self._mixture.arms, shares, self._mixture.drawn, strict=True) if arm[0].weight]
        metrics: MetricsRow = {f"share/{arm.name}": share for arm, share, _ in arms if arms[1:]}
        datasets = dict.fromkeys(arm.dataset for arm, _, _ in arms)
        for index in datasets:
            name, size = self._data[index].name, len(self._data[index].train.samples)
            metrics[f"data/{name}/epochs"] = sum(drawn for arm, _, drawn in arms if arm.dataset == index) / size
            if len(datasets) > 1:
                metrics[f"data/{name}/prompts"] = sum(draw.dataset == index for draw in draws)
                if of_dataset := [row for row in rows if row["dataset"] == name and "origin" not in row]:
                    summary = step_summary(of_dataset, several_turns=False)
                    metrics |= {f"data/{name}/{key}": summary[key] for key in BY_DATASET}
        return metrics


def _outcome(draw: Draw, rows: list[RolloutLog]) -> Outcome | None:
    judged = [row for row in rows if "origin" not in row and row["reward"] is not None]
    accuracies = [row["terms"]["accuracy"] or 0.0 for row in judged]
    return Outcome(draw, [row["advantage"] for row in judged], judged[0]["tied"], accuracies) if judged else None


def _figure(value: float) -> float | None:
    """As JSON can hold it."""
    return value if isinstance(value, int) else float(value) if math.isfinite(value) else None
