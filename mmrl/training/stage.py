"""One stage of training: its steps and its evaluations, on this process's share of the samples."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from mmrl.config.plan import Plan
from mmrl.console import progress_bar
from mmrl.datasets.sample import Sample
from mmrl.evaluation.answering import answer_batches
from mmrl.rollout.distribution import Sampling
from mmrl.rollout.environment import InteractiveTask
from mmrl.rollout.harness import Harness
from mmrl.scoring.answer_row import Row, answer_row
from mmrl.scoring.transcript import Transcript, turn_summary
from mmrl.training.checkpoints import Checkpoint
from mmrl.training.collector import Collector
from mmrl.training.data import TaskData
from mmrl.training.feeds import Feed, OverlappingFeed
from mmrl.training.learner import Learner
from mmrl.training.preparation import stage_harness
from mmrl.training.rig import Rig
from mmrl.training.rows import step_summary
from mmrl.training.schedule import learning_rate
from mmrl.training.signals import StopRequest


class Stage:
    def __init__(self, plan: Plan, index: int, data: list[TaskData], rig: Rig) -> None:
        self.index = index
        self.config = config = plan.stages[index]
        self.data = data
        self._rig = rig
        self._steps = plan.steps_of(index)
        family, views = rig.policy.family, rig.run.views
        family.limit_media(config.media)
        rig.policy.begin_stage(config)
        rig.sampler.begin_stage(config)
        self._learner = Learner(rig.policy, config, rig.team)
        harness = stage_harness(family, config, views)
        self._eval_harness = Harness(family, config.rollout, "eval", views)
        self._collector = Collector(plan, index, data, harness, rig)
        self.position = self._collector.position

        sampling = Sampling(self._learner.distribution, config.rollout.max_new_tokens)
        collect = partial(self._collector.collect, sampling=sampling)
        self.feed = (
            OverlappingFeed(collect, rig.sampler, config.staleness, self._steps[-1])
            if config.staleness
            else Feed(collect, rig.sampler, samples=not config.train.imitates)
        )
        interactive = any(isinstance(entry.rubric.task, InteractiveTask) for entry in data)
        self._several_turns = interactive or bool(config.rollout.tools)

    def step(self, step: int) -> tuple[Row, list[Row]]:
        """Sample, score and learn. Returns the step's metrics and a row for each episode, from all processes."""
        started, policy = time.perf_counter(), self._rig.policy
        batch, staleness = self.feed.batch(step)
        sampled, encoded_before = time.perf_counter(), policy.images_encoded
        rate = learning_rate(self.config, step - self._steps.start)
        learned = self._learner.learn(batch.groups, rate, staleness, step - self._steps.start)
        self.position = batch.position
        encoded = sum(self._rig.team.gather(batch.images_encoded + policy.images_encoded - encoded_before))
        finished = time.perf_counter()
        effort = {
            "images_encoded": encoded,
            "seconds": finished - started,
            "seconds/rollout": sampled - started,
            "seconds/learn": finished - sampled,
        }
        if self.config.staleness:
            effort |= {"staleness": staleness, "seconds/overlapped": max(batch.seconds - (sampled - started), 0)}
        summary = step_summary(batch.rows, self._several_turns)
        summary["completion_tokens"] += batch.further_tokens
        return {**self.label(step), **summary, **batch.metrics, **learned, "lr": rate, **effort}, batch.rows

    def evaluate(self, stop: StopRequest) -> tuple[Row, list[Row]] | None:
        """The eval metrics, each dataset's main one first, and a row for each sample. None after a signal."""
        self.feed.settle()
        self._rig.sampler.sync_weights()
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
            scores = dict(sorted(scores.items(), key=lambda item: item[0] != entry.rubric.task.main_metric))
            scores |= turn_summary(transcripts) if self._several_turns else {}
            metrics |= {f"eval/{entry.name}/{name}": value for name, value in scores.items() if value is not None}
            rows += [
                answer_row(entry.name, entry.rubric.task, *own, grade)
                for own, grade in zip(answers, grades, strict=True)
            ]
        return metrics, rows

    def save(self, folder: Path) -> None:
        self._learner.optimiser.save(folder)
        if self._rig.team.is_main:
            self.position.save(folder)

    def resume(self, checkpoint: Checkpoint) -> None:
        self._learner.optimiser.load(checkpoint.path)
        self._collector.resume(checkpoint)
        self.position = self._collector.position

    def score(self, metrics: Row) -> float | None:
        """What decides the best checkpoint: the mean of the eval sets' main metrics."""
        values = [metrics[entry.score_key] for entry in self.data if entry.score_key in metrics]
        return fmean(values) if values else None

    def label(self, step: int) -> Row:
        return {"step": step, "stage": self.index, "method": self.config.train.method}

    def _answer(self, entry: TaskData, samples: Sequence[Sample], stop: StopRequest) -> list[tuple[Sample, Transcript]]:
        own, answers = self._rig.team.share(samples), []
        with progress_bar(f"Evaluating {entry.name}", len(own)) as bar:
            for batch in answer_batches(self._rig.sampler, self._eval_harness, entry.rubric, own):
                # Only what the prompt showed goes to the other processes: a user's answer type may not travel.
                answers += [(shown.question, shown.images, transcript) for shown, transcript in batch]
                bar.advance(len(batch))
                if stop:
                    break
        gathered = self._rig.team.join_shares(answers)
        return [
            (replace(sample, question=question, images=images), transcript)
            for sample, (question, images, transcript) in zip(samples, gathered, strict=False)
        ]
