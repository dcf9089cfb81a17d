"""What a blend would score, guessed from a sum of its datasets' specialists."""

import gc
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
import torch

from mmrl.config.plan import Plan
from mmrl.config.schema import Source
from mmrl.datasets.loading import limited
from mmrl.evaluation.generation import answer_batches
from mmrl.evaluation.overrides import Draws
from mmrl.models.loading import load_policy
from mmrl.models.merging import current_weights, set_weights, stored_weights, weighted_sum
from mmrl.rollout.harness import Harness
from mmrl.rollout.local import local_sampler
from mmrl.runs.run_folder import RunFolder
from mmrl.stats.answers import Answers
from mmrl.stats.surrogate import Array
from mmrl.training.data import TaskData, close_tasks, load_plan_data

SAMPLES, ANSWERS = 64, 8  # of each target, and to each of those. Every blend gets the same random numbers.


@dataclass(frozen=True)
class Rewards:
    by_target: Mapping[str, Array]  # one for each sample
    shares: Mapping[str, float]

    @property
    def means(self) -> dict[str, float]:
        return {name: float(rewards.mean()) for name, rewards in self.by_target.items()}

    @property
    def score(self) -> float:
        return sum(self.shares[name] * mean for name, mean in self.means.items())

    def beats(self, other: Self) -> bool:
        """By two standard errors of the paired difference, or by anything if one target gains that clearly.

        A real run would bring the others to their ceiling, where short specialists only trade one for another.
        """
        gains = [self.shares[name] * (own - other.by_target[name]) for name, own in self.by_target.items()]
        variances = [gain.var() / len(gain) for gain in gains]
        serves_one = any(gain.mean() > 2 * math.sqrt(own) for gain, own in zip(gains, variances, strict=True))
        return self.score - other.score > (0 if serves_one else 2 * math.sqrt(sum(variances)))


class MergedScores:
    """`plan` is a specialist's, but with whole eval sets. Their changes are stretched by the factor `reach`."""

    def __init__(
        self, plan: Plan, specialists: Mapping[str, RunFolder], targets: Mapping[str, float], folder: Path, reach: float
    ) -> None:
        self.names = list(specialists)
        self._reach = reach
        self._shares = {name: weight / sum(targets.values()) for name, weight in targets.items()}
        config, checkpoints = plan.stages[-1], next(iter(specialists.values())).checkpoints.all()
        earlier = [saved.path for saved in checkpoints if saved.stage < len(plan.stages) - 1]
        torch.manual_seed(config.seed)  # a new adapter's first weights
        policy = load_policy(plan.model, config.media, for_training=True, checkpoint=max(earlier, default=None))
        policy.keep_features_on_disk()
        policy.begin_stage(config)
        self._policy, self._sampler = policy, local_sampler(policy)
        self._harness = Harness(policy.family, config.rollout, "eval", folder / "views")
        self._data = [entry for entry in load_plan_data(plan, folder / "data")[-1] if entry.name in targets]
        for entry in self._data:
            entry.rubric.functions.use_tokenizer(policy.family.chat.tokenizer)
        self._start = current_weights(policy)
        self._specialists = {name: stored_weights(run.final) for name, run in specialists.items()}

    def of(self, weights: Mapping[str, float]) -> Rewards:
        """Adam's steps have one length for any blend. So has this sum, where the specialists' changes are unrelated."""
        length = math.hypot(*weights.values()) / self._reach
        terms = [(weights[name] / length, self._specialists[name]) for name in self.names if weights.get(name)]
        set_weights(self._policy, weighted_sum(self._start, terms))
        return Rewards({entry.name: self._rewards(entry) for entry in self._data}, self._shares)

    def close(self) -> None:
        """Leave the device to the pilots."""
        close_tasks(self._data)
        del self._policy, self._sampler, self._specialists
        gc.collect()
        torch.cuda.empty_cache()

    def _rewards(self, entry: TaskData) -> Array:
        """Each sample's mean. Greedy answers would hide small changes, or flip on a mere change of bias."""
        samples = limited(entry.eval.samples if entry.eval else [], Source(path=entry.name, limit=SAMPLES))
        draws = Draws(samples=ANSWERS, temperature=self._harness.settings.temperature)
        batches = answer_batches(self._sampler, self._harness, entry.rubric, samples, draws)
        asked = [sample for sample in samples for _ in range(ANSWERS)]
        grades = self._harness.grade(entry.rubric, asked, [said for batch in batches for _, said in batch])
        return np.array([fmean(g.reward or 0.0 for g in own) for own in Answers(grades, (), ANSWERS).by_sample])
