"""One stage of training: its steps and its evaluations, on this rank's share of the samples."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from mmrl.config.schema import Config
from mmrl.console import progress_bar
from mmrl.datasets.records import jsonable
from mmrl.datasets.sample import Sample
from mmrl.evaluation.answering import answer_batches
from mmrl.mixture.fixed import FixedMixture
from mmrl.models.policy import Policy
from mmrl.objectives.advantages import is_tied
from mmrl.rollout.distribution import Sampling
from mmrl.rollout.episode import Episode, Group, Turn
from mmrl.rollout.local import local_sampler
from mmrl.rollout.prompts import build_prompt, reference_ids
from mmrl.rollout.sampler import roll_out
from mmrl.scoring.rubric import Grade
from mmrl.training.data import TaskData
from mmrl.training.learner import Learner
from mmrl.training.schedule import learning_rate
from mmrl.training.signals import StopRequest

Row = dict[str, Any]


class Stage:
    def __init__(
        self, index: int, config: Config, data: list[TaskData], policy: Policy, accelerator: Accelerator
    ) -> None:
        self.index = index
        self.config = config
        self.data = data
        self._policy = policy
        self._accelerator = accelerator
        policy.family.limit_pixels(config.media.max_pixels)
        policy.set_train_vision(config.model.train_vision)
        if policy.backbone:
            policy.backbone.vision.cache_mb = config.media.cache_mb
        self.learner = Learner(policy, config, accelerator)
        self._sampler = local_sampler(policy)
        sizes, weights = [len(entry.train.samples) for entry in data], [dataset.weight for dataset in config.data]
        self.mixture = FixedMixture(sizes, weights, (config.seed, index))

    def step(self, step: int, steps_done: int) -> tuple[Row, list[Row]]:
        """Sample, score and learn. Returns the step's metrics and a row for each episode, from all ranks."""
        started, encoded_before = time.perf_counter(), self._policy.images_encoded
        draws = [self.mixture.draw() for _ in range(self.config.train.prompts_per_step)]
        own = {
            slot: (self.data[dataset], self.data[dataset].train.samples[sample])
            for slot, (dataset, sample) in self._share(list(enumerate(draws)))
        }
        groups = {slot: self._group(step, slot, entry, sample) for slot, (entry, sample) in own.items()}
        if not self.learner.objective.imitates:
            sampling = Sampling(self.learner.distribution, self.config.rollout.max_new_tokens)
            roll_out(self._sampler, list(groups.values()), sampling, self.config.rollout.batch_size)
        rows = [row for slot, group in groups.items() for row in self._score(slot, group, *own[slot])]
        sampled = time.perf_counter()

        rate = learning_rate(self.config, steps_done)
        learned = self.learner.learn(list(groups.values()), rate)
        self._sampler.sync_weights()
        rows = sorted(gather_object(rows), key=lambda row: row["group"])
        encoded = sum(gather_object([self._policy.images_encoded - encoded_before]))
        finished = time.perf_counter()
        times = {
            "seconds": finished - started,
            "seconds/rollout": sampled - started,
            "seconds/learn": finished - sampled,
        }
        return {**self.label(step), **_summary(rows), **learned, "lr": rate, "images_encoded": encoded, **times}, rows

    def evaluate(self, stop: StopRequest) -> tuple[Row, list[Row]] | None:
        """The eval metrics and a row for each sample; None if a signal cut the work short."""
        metrics: Row = {}
        rows: list[Row] = []
        for entry in self.data:
            if entry.eval is None:
                continue
            samples = entry.eval.samples
            responses = self._answer(entry, samples, stop)
            if len(responses) < len(samples):
                return None
            grades = [self._grade(entry, sample, response) for sample, response in zip(samples, responses, strict=True)]
            scores = entry.rubric.task.metrics([grade.prediction for grade in grades], samples)(np.arange(len(samples)))
            metrics |= {f"eval/{entry.name}/{name}": value for name, value in scores.items()}
            rows += [_row(entry, *answer) for answer in zip(samples, responses, grades, strict=True)]
        return metrics, rows

    def score(self, metrics: Row) -> float | None:
        """What decides the best checkpoint: the mean of the eval sets' main metrics."""
        keys = [f"eval/{entry.name}/{entry.rubric.task.main_metric}" for entry in self.data]
        values = [metrics[key] for key in keys if key in metrics]
        return fmean(values) if values else None

    def label(self, step: int) -> Row:
        return {"step": step, "stage": self.index, "method": self.config.train.method}

    def _share(self, items: list[Any]) -> list[Any]:
        return items[self._accelerator.process_index :: self._accelerator.num_processes]

    def _group(self, step: int, slot: int, entry: TaskData, sample: Sample) -> Group:
        family = self._policy.family
        if self.learner.objective.imitates:
            episodes = [Episode(turns=[Turn(reference_ids(family, entry.rubric, sample))])]
        else:
            episodes = [Episode((self.config.seed, step, slot, i)) for i in range(self.config.rollout.group_size)]
        return Group(build_prompt(family, entry.rubric, sample), episodes)

    def _grade(self, entry: TaskData, sample: Sample, response: str) -> Grade:
        return entry.rubric.grade(response, sample, self._policy.family.view(sample.size))

    def _score(self, slot: int, group: Group, entry: TaskData, sample: Sample) -> list[Row]:
        """Give each episode its advantage."""
        responses = [self._policy.family.chat.decode(episode.turns[-1].ids) for episode in group.episodes]
        graded = {response: self._grade(entry, sample, response) for response in dict.fromkeys(responses)}
        grades = [graded[response] for response in responses]
        rewards = torch.tensor(
            [torch.nan if grade.reward is None else grade.reward for grade in grades], dtype=torch.float64
        )
        advantages, tied = self.learner.objective.advantage(rewards).tolist(), len(grades) > 1 and is_tied(rewards)
        rows = []
        for episode, response, grade, advantage in zip(group.episodes, responses, grades, advantages, strict=True):
            episode.advantage = advantage
            facts = {"group": slot, "advantage": advantage, "tied": tied, "truncated": episode.turns[-1].truncated}
            rows.append(
                {**_row(entry, sample, response, grade), **facts, "sampled_tokens": len(episode.sampler_logprobs)}
            )
        return rows

    def _answer(self, entry: TaskData, samples: Sequence[Sample], stop: StopRequest) -> list[str]:
        indices, rollout = self._share(list(range(len(samples)))), self.config.rollout
        own, responses = [samples[index] for index in indices], []
        with progress_bar(f"Evaluating {entry.name}", len(own)) as bar:
            for batch in answer_batches(
                self._policy, self._sampler, entry.rubric, own, rollout.max_new_tokens, rollout.batch_size
            ):
                responses += [answer.text for answer in batch]
                bar.advance(len(batch))
                if stop:
                    break
        return [response for _, response in sorted(gather_object(list(zip(indices, responses, strict=False))))]


def _row(entry: TaskData, sample: Sample, response: str, grade: Grade) -> Row:
    return {
        "dataset": entry.name,
        "id": sample.id,
        "images": [image.path for image in sample.images],
        "question": sample.question,
        "answer": jsonable(sample.answer),
        "response": response,
        "prediction": jsonable(grade.prediction),
        "reward": grade.reward,
        "terms": grade.terms,
    }


def _summary(rows: list[Row]) -> Row:
    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    terms = dict.fromkeys(name for row in rows for name in row["terms"])
    return {
        "reward": mean([row["reward"] for row in rows]),
        **{f"reward/{name}": mean([row["terms"].get(name) for row in rows]) for name in terms},
        "missing_rewards": sum(row["reward"] is None for row in rows),
        "tied_groups": fmean({row["group"]: row["tied"] for row in rows}.values()),
        "unparsed": fmean(row["prediction"] is None for row in rows),
        "truncated": fmean(row["truncated"] for row in rows),
        "completion_tokens": sum(row["sampled_tokens"] for row in rows),
    }
