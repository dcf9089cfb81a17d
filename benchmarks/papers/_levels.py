"""BabyAI's level in which a red ball is to be walked up to, seen through the agent's eyes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from _scenes import captioner
from _trial import Trial, imitating

from mmrl.tasks.gym import Gym

LEVEL = "BabyAI-GoToRedBall-v0"
VIEW = {"agent_pov": True, "agent_view_size": 5, "tile_size": 19, "room_size": 6, "num_dists": 0}
ROLLOUT = {"max_new_tokens": 2, "max_turns": 24, "window": 1, "action_tokens": True, "batch_size": 128}
DEMONSTRATIONS, HELD_OUT = 12, 200


@dataclass
class Blank(Gym):
    def make(self, name: str) -> Any:
        env = super().make(name)
        env.render = lambda: np.full((95, 95, 3), 128, np.uint8)
        return env


def level(trial: Trial, count: int, **changes: Any) -> dict[str, Any]:
    """An episode may take twice the actions of the level's bot."""
    options = {"env": LEVEL, "env_options": VIEW, "actions": ["left", "right", "up"], "scoring": "success"}
    options |= {"budget_factor": 2, "processes": 1} | changes
    sides = {
        "train": trial.data("gym", count, f"train-{count}", env=LEVEL),
        "eval": trial.data("gym", HELD_OUT, "eval", env=LEVEL),
    }
    return {"task": "gym", "task_options": options} | sides


def demonstrations(trial: Trial) -> dict[str, Any]:
    return level(trial.shared("babyai"), DEMONSTRATIONS)


def walker(trial: Trial) -> Path:
    train = imitating(120, 7e-4, prompts_per_step=4)
    return trial.shared("babyai").train("model", captioner(trial), demonstrations(trial), train, rollout=ROLLOUT).output
