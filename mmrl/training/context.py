"""What all stages of a run work with."""

from dataclasses import dataclass

from mmrl.judge.judge import Judge
from mmrl.models.policy import Policy
from mmrl.parallel.world import World
from mmrl.rollout.sampler import Sampler
from mmrl.runs.run_folder import RunFolder
from mmrl.training.teacher import Teacher


@dataclass(frozen=True)
class RunContext:
    policy: Policy
    sampler: Sampler
    world: World
    sampling_world: World  # for whichever thread is sampling
    run: RunFolder
    judge: Judge | None = None
    teacher: Teacher | None = None
