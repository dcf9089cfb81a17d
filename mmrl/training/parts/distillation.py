"""On-policy distillation: a teacher reads what the student has sampled. The loss then compares the two."""

from collections.abc import Sequence
from dataclasses import dataclass

from mmrl.config.schema import Config
from mmrl.config.section import Amount
from mmrl.rollout.harness import Harness
from mmrl.sequences.episode import Group, TrainSequence
from mmrl.sequences.window import training_groups
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup
from mmrl.training.teacher_inputs import check_teacher


@dataclass
class Distillation(Part):
    distill: Amount = 0  # the loss reads it too

    order = 95  # after replays have joined, and episodes are masked

    @property
    def needs_teacher(self) -> bool:
        return True

    def check_config(self, config: Config) -> None:
        if config.teacher is None:
            raise ValueError("distillation needs a teacher, such as teacher: {model: NAME}")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        check_teacher(config, data, harness.family)

    def finish_batch(self, groups: list[ScoredGroup], step: StepContext) -> None:
        assert step.teacher is not None
        config, read = step.config, list[Group[TrainSequence]]()
        for group in (group for group in groups if group.to_train.episodes):
            parts = training_groups(
                Group(step.teacher.prompt(config, group.rubric, group.shown), group.to_train.episodes)
            )
            read += (Group(part.prompt, [own for own in part.episodes if own.trained_tokens]) for part in parts)
        step.teacher.read(read, step.distribution, keeps_states=config.train.objective.distills_vocabulary)
