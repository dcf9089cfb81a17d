"""MM-Eureka's filter: a group trains only if its mean accuracy lies within a range."""

from dataclasses import dataclass

from mmrl.config.schema import Config
from mmrl.config.section import Share
from mmrl.training.part import Part
from mmrl.training.scored_group import ScoredGroup


@dataclass
class AccuracyFilter(Part):
    accuracy_range: tuple[Share, Share] | None = None

    tells_successes = True

    def check_config(self, config: Config) -> None:
        if self.accuracy_range and self.accuracy_range[0] >= self.accuracy_range[1]:
            raise ValueError("train: accuracy_range should be [lowest, highest]")

    def shape_advantages(self, group: ScoredGroup) -> None:
        lowest, highest = self.accuracy_range or (0, 1)
        # A replayed success is there for a group that all failed.
        if all(episode.role != "replaced" for episode in group.episodes):
            group.dropped |= not lowest <= group.sampled_accuracies.nanmean() <= highest
