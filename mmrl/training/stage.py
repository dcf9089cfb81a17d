"""One stage of training: its steps and its evaluations, on this rank's share of the samples."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from mmrl.config.schema import Config
from mmrl.console import progress_bar
from mmrl.datasets.sample import Sample
from mmrl.errors import RunError
from mmrl.evaluation.answering import answer_batches
from mmrl.mixture.fixed import FixedMixture
from mmrl.models.policy import Policy
from mmrl.rollout.distribution import Sampling
from mmrl.rollout.environment import InteractiveTask
from mmrl.rollout.harness import Harness
from mmrl.rollout.local import local_sampler
from mmrl.scoring.transcript import Transcript, turn_summary
from mmrl.training.data import TaskData
from mmrl.training.experience import Experience
from mmrl.training.groups import GroupEditor
from mmrl.training.learner import Learner
from mmrl.training.preparation import stage_harness
from mmrl.training.rows import Row, answer_row, step_summary
from mmrl.training.run_folder import RunFolder
from mmrl.training.schedule import learning_rate
from mmrl.training.signals import StopRequest

MAX_BROKEN_STEPS = 3


class Stage:
    def __init__(
        self, index: int, config: Config, data: list[TaskData], policy: Policy, accelerator: Accelerator, run: RunFolder
    ) -> None:
        self.index = index
        self.config = config
        self.data = data
        self._policy = policy
        self._accelerator = accelerator
        policy.family.limit_media(config.media)
        policy.set_train_vision(config.model.train_vision)
        if policy.backbone:
            policy.backbone.vision.cache_mb = config.media.cache_mb
        self.learner = Learner(policy, config, accelerator)
        self._sampler = local_sampler(policy)
        sizes, weights = [len(entry.train.samples) for entry in data], [dataset.weight for dataset in config.data]
        self.mixture = FixedMixture(sizes, weights, (config.seed, index))

        self._harness = stage_harness(policy.family, config, run.views)
        self._eval_harness = Harness(policy.family, config.rollout, "eval", run.views)
        objective = config.train.objective
        self._experience = Experience(objective.replay_successes or 0, bool(objective.easy_group_size), run.path)
        self._editor = GroupEditor(config, self._harness, self.learner.objective.advantage, self._experience)
        interactive = any(isinstance(entry.rubric.task, InteractiveTask) for entry in data)
        self._several_turns = interactive or bool(config.rollout.tools)
        self._broken_steps = 0

    def step(self, step: int, steps_done: int) -> tuple[Row, list[Row]]:
        """Sample, score and learn. Returns the step's metrics and a row for each episode, from all ranks."""
        started, encoded_before = time.perf_counter(), self._policy.images_encoded
        draws = [self.mixture.draw() for _ in range(self.config.train.prompts_per_step)]
        trials = [
            self._editor.trial(self.data[dataset], self.data[dataset].train.samples[i], (self.config.seed, step, slot))
            for slot, (dataset, i) in self._share(list(enumerate(draws)))
        ]
        if not self.learner.objective.imitates:
            groups = [group for trial in trials for group in (trial.group, trial.shuffled) if group]
            sampling = Sampling(self.learner.distribution, self.config.rollout.max_new_tokens)
            self._harness.loop.roll_out(self._sampler, groups, sampling)
        scored = [(trial.seed, *self._editor.score(trial)) for trial in trials]
        sampled = time.perf_counter()

        rate = learning_rate(self.config, steps_done)
        learned = self.learner.learn([trial.group for trial in trials], rate)
        self._sampler.sync_weights()
        rows = []
        for _, own_rows, lesson in sorted(gather_object(scored), key=lambda entry: entry[0]):
            rows += own_rows
            if lesson:
                self._experience.learn(*lesson)
        self._check_environments(rows)
        encoded = sum(gather_object([self._policy.images_encoded - encoded_before]))
        finished = time.perf_counter()
        times = {
            "seconds": finished - started,
            "seconds/rollout": sampled - started,
            "seconds/learn": finished - sampled,
        }
        summary = step_summary(rows, self._several_turns)
        return {**self.label(step), **summary, **learned, "lr": rate, "images_encoded": encoded, **times}, rows

    def evaluate(self, stop: StopRequest) -> tuple[Row, list[Row]] | None:
        """The eval metrics and a row for each sample; None if a signal cut the work short."""
        metrics: Row = {}
        rows: list[Row] = []
        for entry in self.data:
            if entry.eval is None:
                continue
            samples = entry.eval.samples
            answers = self._answer(entry, samples, stop)
            if len(answers) < len(samples):
                return None
            transcripts = [transcript for _, transcript in answers]
            grades = [self._eval_harness.grade(entry.rubric, *pair) for pair in zip(samples, transcripts, strict=True)]
            scores = entry.rubric.task.metrics([grade.prediction for grade in grades], samples)(np.arange(len(samples)))
            scores |= turn_summary(transcripts) if self._several_turns else {}
            metrics |= {f"eval/{entry.name}/{name}": value for name, value in scores.items() if value is not None}
            rows += [answer_row(entry.name, *answer, grade) for answer, grade in zip(answers, grades, strict=True)]
        return metrics, rows

    def save(self, folder: Path) -> None:
        self.learner.save(folder)
        self._experience.save(folder)

    def load(self, folder: Path) -> None:
        self.learner.load(folder)
        self._experience.load(folder)

    def score(self, metrics: Row) -> float | None:
        """What decides the best checkpoint: the mean of the eval sets' main metrics."""
        keys = [f"eval/{entry.name}/{entry.rubric.task.main_metric}" for entry in self.data]
        values = [metrics[key] for key in keys if key in metrics]
        return fmean(values) if values else None

    def label(self, step: int) -> Row:
        return {"step": step, "stage": self.index, "method": self.config.train.method}

    def _share(self, items: list[Any]) -> list[Any]:
        return items[self._accelerator.process_index :: self._accelerator.num_processes]

    def _check_environments(self, rows: list[Row]) -> None:
        faults = [
            row["episode"]["turns"][-1]["error"] for row in rows if row.get("episode", {}).get("ending") == "failed"
        ]
        self._broken_steps = self._broken_steps + 1 if len(faults) == len(rows) else 0
        if self._broken_steps == MAX_BROKEN_STEPS:
            raise RunError(f"every episode of {MAX_BROKEN_STEPS} steps has failed in its environment: {faults[0]}")

    def _answer(self, entry: TaskData, samples: Sequence[Sample], stop: StopRequest) -> list[tuple[Sample, Transcript]]:
        indices = self._share(list(range(len(samples))))
        own, answers = [samples[index] for index in indices], []
        with progress_bar(f"Evaluating {entry.name}", len(own)) as bar:
            for batch in answer_batches(self._policy, self._sampler, self._eval_harness, entry.rubric, own):
                # Only what the prompt showed goes to the other ranks: a user's answer type may not travel.
                answers += [(shown.question, shown.images, transcript) for shown, transcript in batch]
                bar.advance(len(batch))
                if stop:
                    break
        gathered = sorted(gather_object(list(zip(indices, answers, strict=False))), key=lambda pair: pair[0])
        return [
            (replace(samples[index], question=question, images=images), transcript)
            for index, (question, images, transcript) in gathered
        ]
