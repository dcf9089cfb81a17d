"""Plan a few manoeuvres on highway-env's road from one frame, under AutoVLA's driving score."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Annotated, Any, ClassVar

from pydantic import Field

from mmrl.errors import UserError
from mmrl.records.sample import Sample
from mmrl.scoring.transcript import Transcript

from . import gym
from ._playing import Call

ROAD = {
    "vehicles_count": 5,
    "vehicles_density": 1.5,
    "screen_width": 256,
    "screen_height": 64,
    "scaling": 4,
    "centering_position": [0.06, 0.5],
    "observation": {"type": "AttributesObservation", "attributes": ["time"]},  # the usual one takes most of a step
}
MANOEUVRES = ["left", "none", "right", "up", "down"]  # the last two change the speed
SLOWEST, FASTEST = 20, 30  # metres a second
LEAST_SECONDS = 0.95  # to a collision, as in NAVSIM
CLEAR_SECONDS, BRAKING_SECONDS, LEAST_GAP = 5, 2.5, 8


@dataclass
class Driving(gym.Gym):
    env: str = "highway-fast-v0"
    env_options: dict[str, Any] = field(default_factory=lambda: {"config": ROAD, "disable_env_checker": True})
    actions: list[str] | dict[str, Any] = field(default_factory=lambda: list(MANOEUVRES))
    chunk: Annotated[int, Field(ge=1, le=64)] = 5
    max_actions: Annotated[int, Field(ge=1)] = 5

    default_question: ClassVar[str] = "Drive fast, and clear of the other cars."

    @property
    def is_bounded(self) -> bool:
        return True

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        if "budget" in sample.extra or self.budget_factor or super().is_bounded:
            raise UserError(
                "task driving scores max_actions in its own way: it takes no budget, scoring or return_scale"
            )
        return super().derive(sample, flaws)

    def make(self, name: str) -> Any:
        import gymnasium

        class Watched(gymnasium.Wrapper):
            speeds: tuple[float, ...] = ()
            offsets: tuple[float, ...] = ()
            least_seconds = math.inf

            def step(self, action: Any) -> Any:
                *result, info = self.env.step(action)
                car = self.unwrapped.vehicle
                self.speeds, self.offsets = (*self.speeds, car.speed), (*self.offsets, car.lane_offset[1])
                self.least_seconds = min(self.least_seconds, _seconds_to_collision(car, car.lane_index, car.speed))
                whole = {"mean_speed": fmean(self.speeds), "is_safe": self.least_seconds >= LEAST_SECONDS}
                lane = {"offset": self.offsets[-1], "offset_deviation": pstdev(map(float, self.offsets[-3:]))}
                return *result, info | whole | lane | {
                    "on_road": car.on_road,
                    "heading_error": math.degrees(car.heading),
                }

        return Watched(super().make(name))

    def expert(self, env: Any, observation: Any) -> Any:
        """Speed up on a clear lane; else change to a clear one; else hold on or brake."""
        car, road = env.unwrapped.vehicle, env.unwrapped.road
        lane = car.target_lane_index
        if _seconds_to_collision(car, lane, FASTEST) > CLEAR_SECONDS:
            return MANOEUVRES.index("up")
        clear = [
            own for own in road.network.side_lanes(lane) if _seconds_to_collision(car, own, FASTEST) > CLEAR_SECONDS
        ]
        if clear:
            return MANOEUVRES.index("left" if clear[0][2] < lane[2] else "right")
        return MANOEUVRES.index("none" if _seconds_to_collision(car, lane, car.speed) > BRAKING_SECONDS else "down")

    def score(self, calls: Sequence[Call]) -> float:
        """A plan that is cut short counts in proportion."""
        if not calls or (info := calls[-1]["info"])["crashed"] or not info["on_road"]:
            return 0.0
        actions = [action for call in calls for action in call["actions"]]
        is_smooth = not any({*pair} in ({"left", "right"}, {"up", "down"}) for pair in itertools.pairwise(actions))
        return driving_score(_progress(info), info["is_safe"], is_smooth) * len(actions) / self.max_actions

    def measure(self, prediction: Transcript | None, sample: Sample) -> dict[str, float]:
        infos = [exchange.call["info"] for exchange in prediction.exchanges if exchange.call] if prediction else []
        figures = {"collision": infos[-1]["crashed"], "progress": _progress(infos[-1])} if infos else {}
        return {"score": super().measure(prediction, sample)["score"]} | figures


def driving_score(progress: float, is_safe: float, is_smooth: float) -> float:
    return (5 * progress + 5 * is_safe + 2 * is_smooth) / 12


def _progress(info: dict[str, float]) -> float:
    return min(max((info["mean_speed"] - SLOWEST) / (FASTEST - SLOWEST), 0), 1)


def _seconds_to_collision(car: Any, lane: Any, speed: float) -> float:
    """With the next car on this lane, at this speed."""
    ahead, behind = car.road.neighbour_vehicles(car, lane)
    gaps = [abs(other.position[0] - car.position[0]) for other in (ahead, behind) if other]
    if lane != car.lane_index and min(gaps, default=math.inf) < LEAST_GAP:
        return 0.0
    return float((gaps[0] - car.LENGTH) / (speed - ahead.speed)) if ahead and speed > ahead.speed else math.inf
