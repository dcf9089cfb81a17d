"""Which samples a step draws: by fixed or adapting weights, and perhaps passing over those that teach nothing."""

import copy
import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from mmrl import files
from mmrl.config.mixture import MixtureSettings
from mmrl.config.schema import Config
from mmrl.errors import UserError, brief, suggestion
from mmrl.records.sample import Sample
from mmrl.runs.checkpoints import MIXTURE_FILE
from mmrl.stats.alignment import Tally, merits

REMEMBERED_GROUPS = 96  # for each dataset: older alignments fade, as a dataset that helped may be mastered by now


@dataclass(frozen=True)
class Arm:
    """A dataset, or one level of it."""

    name: str
    dataset: int
    members: Sequence[int]  # indices of its samples
    weight: float


class Draw(NamedTuple):
    arm: int
    dataset: int
    sample: int

    @property
    def key(self) -> str:
        return f"{self.dataset}/{self.sample}"


class Outcome(NamedTuple):
    draw: Draw
    advantages: Sequence[float]
    tied: bool
    accuracies: Sequence[float] = ()


class Mixture:
    """Each arm is gone through in a new order every epoch. All choices follow from the seed and the state."""

    def __init__(self, arms: Sequence[Arm], settings: MixtureSettings, seed: Sequence[int]) -> None:
        self.arms = arms
        self._settings = settings
        self._seed = seed
        self._digest = zlib.crc32(repr([(arm.name, arm.members) for arm in arms]).encode())
        self._orders: dict[int, tuple[int, NDArray[np.int64]]] = {}
        self.drawn = [0] * len(arms)  # also those passed over
        self.values = [0.0] * len(arms)  # the bandit's: how much each arm has lately taught
        self._tallies = [Tally()] * len(arms)  # of each arm's alignment
        self._credits = [0.0] * len(arms)  # the prompts that each arm is owed under those shares
        self._ties: dict[str, int] = {}  # for a prompt, how many of its latest groups have tied

    @property
    def shares(self) -> list[float]:
        """Each arm's chance of being drawn next."""
        weights = np.array([arm.weight for arm in self.arms], float)
        if bandit := self._settings.bandit:
            weights[weights > 0] *= softmax(np.array(self.values)[weights > 0] / bandit.temperature)
        if alignment := self._settings.alignment:
            earned = weights * merits(self._tallies)
            weights = alignment.explore * weights / weights.sum() + (1 - alignment.explore) * earned / earned.sum()
        return list((weights / weights.sum()).tolist())

    def draw(self) -> Draw:
        if not self._settings.adapts:
            return self._next_of(self._due())
        while True:
            rng = np.random.default_rng([*self._seed, len(self.arms), sum(self.drawn), 1])
            draw = self._next_of(self._adapted_choice(rng))
            skip = self._settings.skip_tied
            if not skip or rng.random() < max(skip.keep ** self._ties.get(draw.key, 0), skip.revisit):
                return draw

    def learn(self, outcomes: Sequence[Outcome]) -> None:
        """An arm that was not drawn keeps its value, as nothing has been learned of it."""
        if bandit := self._settings.bandit:
            sizes: dict[int, list[float]] = defaultdict(list)
            for outcome in outcomes:
                failures = (0.5 - accuracy for accuracy in outcome.accuracies)
                sizes[outcome.draw.arm] += failures if bandit.signal == "failure" else map(abs, outcome.advantages)
            for arm, of_arm in sizes.items():
                self.values[arm] += bandit.rate * (fmean(of_arm) - self.values[arm])
        if self._settings.skip_tied:
            for draw, _, tied, _ in outcomes:
                streak = self._ties.pop(draw.key, 0)
                if tied:
                    self._ties[draw.key] = streak + 1

    def align(self, alignments: Sequence[tuple[Draw, float]]) -> None:
        kept = math.exp(-len(alignments) / (REMEMBERED_GROUPS * sum(arm.weight > 0 for arm in self.arms)))
        self._tallies = [
            tally.after((value for draw, value in alignments if draw.arm == arm), kept)
            for arm, tally in enumerate(self._tallies)
        ]

    def copy(self) -> "Mixture":
        other = copy.copy(self)
        other.drawn, other.values, other._ties = list(self.drawn), list(self.values), dict(self._ties)
        return other

    def save(self, folder: Path) -> None:
        if self._settings.adapts:
            state = {"arms": self._digest, "values": self.values, "ties": self._ties}
            if self._settings.alignment:
                state |= {"tallies": list(map(astuple, self._tallies)), "credits": self._credits}
            files.write_versioned(folder / MIXTURE_FILE, state)

    def load(self, folder: Path, drawn: Sequence[int]) -> None:
        self.drawn = list(drawn)
        if self._settings.adapts:
            state = files.read_versioned(folder / MIXTURE_FILE)
            if state["arms"] != self._digest:
                raise UserError(f"{folder}: the samples' levels have changed since this run began. Set another output.")
            self.values, self._ties = state["values"], state["ties"]
            if self._settings.alignment:
                self._tallies, self._credits = [Tally(*sums) for sums in state["tallies"]], state["credits"]

    def _adapted_choice(self, rng: np.random.Generator) -> int:
        if self._settings.bandit:
            return int(rng.choice(len(self.arms), p=self.shares))
        if not self._settings.alignment:
            return self._due()
        self._credits = [credit + share for credit, share in zip(self._credits, self.shares, strict=True)]
        self._credits[arm := int(np.argmax(self._credits))] -= 1
        return arm

    def _due(self) -> int:
        """The arm furthest behind its share."""
        candidates = (index for index, arm in enumerate(self.arms) if arm.weight)
        return min(candidates, key=lambda index: (self.drawn[index] + 0.5) / self.arms[index].weight)

    def _next_of(self, index: int) -> Draw:
        arm = self.arms[index]
        epoch, position = divmod(self.drawn[index], len(arm.members))
        self.drawn[index] += 1
        if index not in self._orders or self._orders[index][0] != epoch:
            self._orders[index] = (
                epoch,
                np.random.default_rng([*self._seed, index, epoch]).permutation(len(arm.members)),
            )
        return Draw(index, arm.dataset, arm.members[int(self._orders[index][1][position])])


MAX_LEVELS = 100


def arms_of(config: Config, samples: Sequence[Sequence[Sample]]) -> list[Arm]:
    """With `levels`, a dataset's weight is split evenly between the values of that field."""
    field = config.mixture.bandit.levels if config.mixture.bandit else None
    arms = []
    for index, (name, settings, members) in enumerate(zip(config.dataset_names, config.data, samples, strict=True)):
        if field and any(sample.extra.get(field.lower()) is not None for sample in members):
            levels = _levels(members, field.lower())
            arms += [Arm(f"{name}/{level}", index, levels[level], settings.weight / len(levels)) for level in levels]
        else:
            arms.append(Arm(name, index, range(len(members)), settings.weight))
    if field and all(isinstance(arm.members, range) for arm in arms):
        known = {name for members in samples for sample in members[:1] for name in sample.extra}
        raise UserError(
            f"mixture.bandit.levels: no training sample has the field '{field}'. {suggestion(field, known)}"
        )
    if sum(arm.weight > 0 for arm in arms) < 2:
        if config.mixture.bandit:
            raise UserError("mixture.bandit has nothing to choose between. Give it several datasets, or levels.")
        if config.mixture.alignment:
            raise UserError("mixture.alignment has nothing to choose between. Give it several datasets to train on.")
    return arms


def _levels(samples: Sequence[Sample], field: str) -> dict[str, list[int]]:
    levels = defaultdict(list)
    for index, sample in enumerate(samples):
        if not isinstance(level := sample.extra.get(field), str | int | float):
            raise UserError(f"{sample.where}: '{field}' should name its level, as in other rows, not {brief(level)}")
        levels[f"{level:g}" if isinstance(level, float) else str(level).strip()].append(index)
        if len(levels) > MAX_LEVELS:
            raise UserError(f"{sample.where}: '{field}' has over {MAX_LEVELS} different values. Round it to a few.")
    return dict(sorted(levels.items()))
