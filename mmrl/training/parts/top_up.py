"""More responses for a group that has tied. Its prompt is still in the sampler's cache, so they cost little."""

from dataclasses import dataclass

from mmrl.config.schema import Config
from mmrl.config.section import Count
from mmrl.objectives.advantages import has_zero_variance
from mmrl.sequences.episode import Group
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

ORIGIN = "top-up"


@dataclass
class TopUp(Part):
    top_up: Count = 0  # the most further rounds, each of the group's size

    order = 5  # before other parts add to a group

    @property
    def samples_again(self) -> bool:
        return True

    def check_config(self, config: Config) -> None:
        if self.top_up > 16:
            raise ValueError("train.top_up counts rounds of rollout.group_size responses, and may be at most 16")
        if getattr(config.train.objective, "accuracy_range", None):
            raise ValueError("train.accuracy_range drops the groups that train.top_up would save. Leave one out.")

    def add_episodes(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for number in range(self.top_up):
            tied = [g for g in groups if has_zero_variance(g.rewards) and not g.rewards.isnan().all()]
            rounds = [_further_round(group, number, step) for group in tied]
            step.roll_out(rounds)
            step.grade(tied)
            for group in tied:
                _take_differing(group)


def _further_round(group: ScoredGroup, number: int, step: StepContext) -> Group:
    first = (number + 2) * group.size  # past the places of the group and of its controls
    seeds = ((*group.seed, first + index) for index in range(len(group.compared)))
    episodes = [group.new_episode(step.harness, seed) for seed in seeds]
    group.controls.setdefault(ORIGIN, Group(group.prompt, [])).episodes += episodes
    return Group(group.prompt, episodes)


def _take_differing(group: ScoredGroup) -> None:
    """They replace up to half of the group. It keeps its size, and so its weight in the loss and its cost."""
    further, compared = group.controls[ORIGIN].episodes, group.compared
    usual = {None, *(episode.grade.reward for episode in compared)}
    differing = [episode for episode in further if episode.grade.reward not in usual]
    for old, new in zip(compared[len(compared) - len(compared) // 2 :], differing, strict=False):
        old.role, new.origin = "replaced", ORIGIN
        further.remove(new)
        group.episodes.append(new)
