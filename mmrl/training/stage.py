"""One stage of training: its steps and its evaluations, on this rank's shard of the samples."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmrl.config.plan import Plan
from mmrl.console import progress_bar
from mmrl.errors import UserError
from mmrl.evaluation.generation import answer_batches
from mmrl.media.probe import ImageFile
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.runs.checkpoints import Checkpoint
from mmrl.scoring.rollout_log import MetricsRow, RolloutLog, answer_row
from mmrl.scoring.transcript import Transcript, turn_summary
from mmrl.sequences.distribution import Sampling
from mmrl.stats.answers import Answers
from mmrl.training.collect.batch_source import BatchSource, OverlappingBatchSource
from mmrl.training.collect.collector import Batch, Collector
from mmrl.training.collect.logs import step_summary
from mmrl.training.context import RunContext
from mmrl.training.data import TaskData
from mmrl.training.held_out import held_out_metrics
from mmrl.training.learn.alignment import Aligner
from mmrl.training.learn.learner import Learner
from mmrl.training.learn.optimizer import learning_rate
from mmrl.training.manifests import stage_manifest
from mmrl.training.preflight import stage_harness
from mmrl.training.signals import StopRequest


class Stage:
    def __init__(self, plan: Plan, index: int, data: list[TaskData], context: RunContext) -> None:
        self.index = index
        self.config = config = plan.stages[index]
        self.data = data
        self._context = context
        self._steps = plan.steps_of(index)
        family, views = context.policy.family, context.run.views
        family.limit_media(config.media)
        context.policy.begin_stage(config)
        context.sampler.begin_stage(config)
        harness = stage_harness(family, config, views)
        allowed = harness.allowed_ids((entry.rubric, entry.train.samples) for entry in data)
        self._learner = Learner(context.policy, config, context.world, teacher=context.teacher, allowed_ids=allowed)
        self._eval_harness = Harness(family, config.rollout, "eval", views)
        self.manifest = stage_manifest(config, data, self._eval_harness)
        self._collector = Collector(plan, index, data, harness, context, self._learner.hidden_states)
        self._aligner = None
        if config.mixture.alignment:
            self._aligner = Aligner(context.policy, config, context.world, self._learner, data, harness.for_imitation)
        self.state = self._collector.state  # after the last step that was logged
        self._updates_logged = 0

        sampling = Sampling(self._learner.distribution, config.rollout.max_new_tokens)
        collect = partial(self._collector.collect, sampling=sampling)
        self.batches = (
            OverlappingBatchSource(collect, context.sampler, config.staleness, self._steps[-1])
            if config.staleness
            else BatchSource(collect, context.sampler, samples=not config.train.imitates)
        )
        interactive = any(entry.rubric.task.interactive for entry in data)
        self._several_turns = interactive or bool(config.rollout.tools)

    def step(self, step: int, stop: StopRequest) -> tuple[MetricsRow, Batch]:
        """Sample, score and learn. Returns the step's metrics, and its batch for `finish`."""
        started, policy, steps_done = time.perf_counter(), self._context.policy, step - self._steps.start
        with stop.interruptible():
            batch, staleness = self.batches.batch(step)
        sampled, encoded_before = time.perf_counter(), policy.images_encoded
        if self._aligner:
            batch = self._collector.align(batch, self._aligner.measure(batch.groups, steps_done))
        rate = learning_rate(self.config, steps_done)
        groups, slots = [group.to_train for group in batch.groups], [group.slot for group in batch.groups]
        learned = self._learner.learn(groups, rate, staleness, steps_done, slots)
        encoded = sum(self._context.world.gather(batch.images_encoded + policy.images_encoded - encoded_before))
        finished = time.perf_counter()
        effort = {
            "images_encoded": encoded,
            "seconds": finished - started,
            "seconds/rollout": sampled - started - (0 if self.config.staleness else batch.reward_seconds),
            "seconds/reward": batch.reward_seconds,
            "seconds/learn": finished - sampled,
        }
        if self.config.staleness:
            effort |= {"staleness": staleness, "seconds/overlapped": max(batch.seconds - (sampled - started), 0)}
        summary = step_summary(batch.rows, self._several_turns)
        summary["completion_tokens"] += batch.further_tokens
        metrics = {**self.label(step), **summary, **learned, "lr": rate, **effort}
        if taken := metrics.keys() & batch.metrics.keys():
            raise UserError(f"train.parts: a part's metric is named '{min(taken)}', as one of mmrl's is")
        return metrics | batch.metrics, batch

    def finish(self, batch: Batch) -> None:
        """Note that the batch's step is logged, so that a checkpoint may hold it."""
        self.state, self._updates_logged = batch.state, self._learner.optimizer.updates

    @property
    def is_between_steps(self) -> bool:
        """Whether the weights are those of the last finished step."""
        return self._learner.optimizer.updates == self._updates_logged

    def evaluate(self, data: Sequence[TaskData], stop: StopRequest) -> tuple[MetricsRow, list[RolloutLog]] | None:
        """The eval metrics, each dataset's main one first, and a row for each sample. None after a signal."""
        self.batches.settle()
        self._context.sampler.sync_weights()
        metrics: MetricsRow = {}
        rows: list[RolloutLog] = []
        for entry in data:
            if entry.eval is None:
                continue
            samples = entry.eval.samples
            answers = self._answer(entry, samples, stop)
            if len(answers) < len(samples):
                return None
            transcripts = [transcript for _, transcript in answers]
            grades = self._context.world.on_each(partial(self._eval_harness.grade, entry.rubric, samples, transcripts))
            metrics |= held_out_metrics(entry, Answers(grades, transcripts))
            if self._several_turns:
                metrics |= {f"eval/{entry.name}/{name}": value for name, value in turn_summary(transcripts).items()}
            for (shown, transcript), grade in zip(answers, grades, strict=True):
                rows.append(answer_row(entry.name, entry.rubric.task, shown, transcript, grade))
        return {key: value for key, value in metrics.items() if value is not None}, rows

    def save(self, folder: Path) -> None:
        self._learner.optimizer.save(folder)
        if self._aligner:
            self._aligner.save(folder)
        if self._context.world.is_main:
            self.state.save(folder)

    def resume(self, checkpoint: Checkpoint) -> None:
        self._learner.optimizer.load(checkpoint.path)
        if self._aligner:
            self._aligner.load(checkpoint.path)
        self._collector.resume(checkpoint)
        self.state = self._collector.state

    def label(self, step: int) -> MetricsRow:
        return {"step": step, "stage": self.index, "method": self.config.train.method}

    def _answer(self, entry: TaskData, samples: Sequence[Sample], stop: StopRequest) -> list[tuple[Sample, Transcript]]:
        def answer_shard() -> list[tuple[str, tuple[ImageFile, ...], Transcript]]:
            shard, answers = self._context.world.shard(samples), []
            with progress_bar(f"Evaluating {entry.name}", len(shard)) as bar:
                for batch in answer_batches(self._context.sampler, self._eval_harness, entry.rubric, shard):
                    # Only what the prompt showed goes to the other ranks: a user's answer type may not travel.
                    answers += [(shown.question, shown.images, transcript) for shown, transcript in batch]
                    bar.advance(len(batch))
                    if stop:
                        break
            return answers

        gathered = self._context.world.gather_shards(self._context.world.on_each(answer_shard))
        return [
            (replace(sample, question=question, images=images), transcript)
            for sample, (question, images, transcript) in zip(samples, gathered, strict=False)
        ]
