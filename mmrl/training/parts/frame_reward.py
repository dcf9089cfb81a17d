"""VLM-RL's reward: each frame of an episode is compared with a sentence about a good state, and one about a bad."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field

from mmrl.config.schema import Config
from mmrl.config.section import Amount
from mmrl.errors import UserError
from mmrl.models.frame_scorer import FrameScorer
from mmrl.models.loading import choose_device
from mmrl.rollout.harness import Harness
from mmrl.scoring.transcript import Exchange
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

WORST = {"offset": 3.0, "heading_error": 90.0, "offset_deviation": 0.4}  # in metres and degrees
_scorer = functools.lru_cache(maxsize=1)(FrameScorer)


@dataclass
class FrameReward(Part):
    frame_reward: Amount = 0
    frame_model: str = "laion/CLIP-ViT-bigG-14-laion2B-39B-b160k"
    good_frame: str = ""
    bad_frame: str = ""
    frame_range: tuple[float, float] = (0.0, 0.03)  # of the cosines' difference, from the best frames to the worst
    top_speed: Annotated[float, Field(gt=0)] | None = None

    @property
    def breaks_ties(self) -> bool:
        return True

    def check_config(self, config: Config) -> None:
        if not (self.good_frame and self.bad_frame):
            raise ValueError("train.frame_reward needs two sentences: train.good_frame and train.bad_frame")
        if self.frame_range[0] >= self.frame_range[1]:
            raise ValueError("train.frame_range should rise, as [0, 0.03] does")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if not any(entry.rubric.task.interactive for entry in data):
            raise UserError("train.frame_reward rates an environment's frames, so it needs a task such as gym")

    def add_rewards(self, groups: list[ScoredGroup], step: StepContext) -> None:
        """The sum over an episode's frames, so that ending early loses the rest, as a share of `max_turns`."""
        scorer = _scorer(self.frame_model, self.good_frame, self.bad_frame, choose_device(step.config.model))
        for group in (group for group in groups if group.rubric.task.interactive):
            seen = [[(e, path) for e in own.transcript.exchanges if (path := _frame(e))] for own in group.compared]
            paths = list(dict.fromkeys(path for own in seen for _, path in own))
            badness = dict(zip(paths, scorer.badness(paths), strict=True))
            sums = [sum(self.of_step(badness[path], exchange) for exchange, path in own) for own in seen]
            group.add_reward("frame_reward", self.frame_reward * torch.tensor(sums) / step.config.rollout.max_turns)

    def of_step(self, badness: float, exchange: Exchange) -> float:
        low, high = self.frame_range
        safety = 1 - min(max((badness - low) / (high - low), 0), 1)
        if self.top_speed is None:
            return safety
        if (own := exchange.reward or 0) < 0:  # the simulator's penalty
            return own
        return _driving(safety, self.top_speed, exchange.call.get("info", {})) if exchange.call else 0.0


def _driving(safety: float, top_speed: float, info: Mapping[str, float]) -> float:
    """The safer a frame looks, the faster the car should go."""
    if "speed" not in info:
        raise UserError("train.top_speed needs an environment whose info has 'speed'")
    in_lane = math.prod(max(1 - abs(info.get(key, 0)) / worst, 0) for key, worst in WORST.items())
    return (1 - abs(info["speed"] - safety * top_speed) / top_speed) * in_lane


def _frame(exchange: Exchange) -> str | None:
    return next((view["image"] for view in reversed(exchange.views) if "image" in view), None)
