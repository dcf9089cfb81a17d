"""Rewards beyond the task's own, which depend on a whole group or on how tools were used."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from mmrl.config.presets import VIDEO_R1_LENGTHS
from mmrl.config.schema import ObjectiveSettings
from mmrl.datasets.sample import Sample
from mmrl.objectives import shaping
from mmrl.rollout.episode import Episode
from mmrl.scoring import conduct
from mmrl.scoring.rubric import Grade, Rubric

Grades = Mapping[Episode, Grade]
SHARE_PER_LOOK = 0.2  # of the format reward, in ViGoRL


def with_bonuses(
    settings: ObjectiveSettings, rubric: Rubric, sample: Sample, grades: Grades, shuffled: Grades
) -> Grades:
    accuracies = accuracies_of(grades.values())
    bonuses: dict[str, list[float]] = {}
    if settings.temporal_bonus and shuffled:
        earned = shaping.needs_order(accuracies, accuracies_of(shuffled.values()), settings.temporal_ratio)
        bonuses["temporal_bonus"] = (settings.temporal_bonus * earned.double()).tolist()
    if settings.length_bonus:
        lengths = torch.tensor([episode.trained_tokens for episode in grades])
        earned = shaping.has_good_length(accuracies, lengths, *(settings.length_range or VIDEO_R1_LENGTHS))
        bonuses["length_bonus"] = (settings.length_bonus * earned.double()).tolist()
    if settings.shaping == "exploration":
        further_looks = [max(conduct.distinct_looks(episode.transcript) - 1, 0) for episode in grades]
        formats = [rubric.weights["format"] * (grade.terms["format"] or 0) for grade in grades.values()]
        bonuses["exploration_bonus"] = [SHARE_PER_LOOK * n * own for n, own in zip(further_looks, formats, strict=True)]
    if settings.shaping == "consistency" and sample.video:
        factors = [conduct.frame_search_factor(e.transcript, sample.question, sample.video.span) for e in grades]
        rewards = [grade.reward or 0 for grade in grades.values()]
        bonuses["consistency_bonus"] = [(factor - 1) * own for factor, own in zip(factors, rewards, strict=True)]
    return {
        episode: grade.plus({name: values[index] for name, values in bonuses.items()})
        for index, (episode, grade) in enumerate(grades.items())
    }


def accuracies_of(grades: Iterable[Grade]) -> Tensor:
    return with_gaps(grade.terms["accuracy"] for grade in grades)


def with_gaps(values: Iterable[float | None]) -> Tensor:
    """NaN for what could not be judged."""
    return torch.tensor([torch.nan if value is None else value for value in values], dtype=torch.float64)
