"""UniVG-R1's weight: the harder a prompt, the larger its advantages."""

import math
from dataclasses import dataclass

from torch import Tensor

from mmrl.training.part import Part
from mmrl.training.scored_group import ScoredGroup


@dataclass
class DifficultyWeight(Part):
    difficulty_weight: bool = False

    order = 46
    tells_successes = True

    def shape_advantages(self, group: ScoredGroup) -> None:
        group.advantages *= difficulty_weight(group.sampled_accuracies)


def difficulty_weight(accuracies: Tensor) -> float:
    return math.exp(1 - float(accuracies.nanmean().nan_to_num(1)))
