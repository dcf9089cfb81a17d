"""What all stages of a run work with."""

from dataclasses import dataclass

from mmrl.judge.judge import Judge
from mmrl.models.policy import Policy
from mmrl.parallel.team import Team
from mmrl.rollout.sampler import Sampler
from mmrl.training.run_folder import RunFolder


@dataclass(frozen=True)
class Rig:
    policy: Policy
    sampler: Sampler
    team: Team
    sampling_team: Team  # for whichever thread is sampling
    run: RunFolder
    judge: Judge | None = None
