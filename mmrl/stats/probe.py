"""What a model's sampled answers say about each record: how hard it is, and whether its label is likely wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mmrl.records.sample import Sample
from mmrl.scoring.rubric import Grade, Rubric
from mmrl.stats.answers import Answers
from mmrl.stats.sampled import ballots, verdicts

AGREEMENT_WEIGHT = 0.1  # enough to order the records that the rewards cannot, as where all answers get 0


@dataclass(frozen=True)
class Outcome:
    pass_rate: float
    mean_reward: float
    ties: bool  # all its answers have one reward, so GRPO learns nothing from the group
    suspicion: float  # from 0 to 1

    @property
    def teaches(self) -> bool:
        """A group without a right answer may still differ in its rewards, but its label may as well be wrong."""
        return not self.ties and (self.pass_rate > 0 or self.suspicion < 0.5)


def outcomes(rubric: Rubric, answers: Answers, samples: Sequence[Sample]) -> list[Outcome]:
    right = verdicts(answers, [rubric.metrics(draw.grades, samples) for draw in answers.draws])
    return list(map(_outcome, answers.by_sample, right))


def _outcome(grades: Sequence[Grade], right: Sequence[bool]) -> Outcome:
    rewards = [grade.terms["accuracy"] or 0.0 for grade in grades]
    ties = len({grade.reward for grade in grades} - {None}) < 2
    return Outcome(fmean(right), fmean(rewards), ties, suspicion(grades))


def suspicion(grades: Sequence[Grade]) -> float:
    """High where no answer comes near the label, and higher if they agree. One that does not parse tells nothing."""
    rewards = [min(max(grade.terms["accuracy"] or 0, 0), 1) for grade in grades if grade.prediction is not None]
    if not rewards:
        return 0.0
    agreement = max(Counter(filter(None, ballots(grades))).values()) / len(grades)
    distance = 1 - (max(rewards) + fmean(rewards)) / 2
    return distance * (1 - AGREEMENT_WEIGHT * (1 - agreement))
