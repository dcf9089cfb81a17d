"""Continuous actions, in 10 bins an axis: move gym-pusht's pusher onto its block, within two turns.

Needs `pip install gym-pusht`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from _scenes import finder
from _trial import Figures, Trial, figures, imitating, reinforcing

from mmrl.tasks.gym import Gym

NEAR, HELD_FOR, STEPS = 60, 4, 30  # pixels of 512; and the simulator's steps for each action
OPTIONS = {"env": "gym_pusht/PushT-v0", "bins": 10, "max_actions": 2, "scoring": "success", "processes": 1}
ROLLOUT = {"max_new_tokens": 4, "max_turns": 2, "window": 1, "action_tokens": True}


@dataclass
class Reach(Gym):
    def make(self, name: str) -> Any:
        import gymnasium

        class Reaching(gymnasium.Wrapper):
            def step(self, action: Any) -> Any:
                is_near = bool(np.linalg.norm(action - _block(self)) < NEAR)
                for _ in range(HELD_FOR):
                    observation, *_ = self.env.step(action)
                return observation, float(is_near), is_near, False, {"is_success": is_near}

        self.env_options = {"visualization_width": 96, "visualization_height": 96}
        return Reaching(super().make(name))

    def expert(self, env: Any, observation: Any) -> Any:
        return _block(env).clip(0, 512)


def _block(env: Any) -> np.ndarray:
    block = env.unwrapped.block
    return np.float32(block.local_to_world(block.center_of_gravity))


def compare(trial: Trial) -> Figures:
    shared, task = trial.shared(), {"task": f"{__file__}:Reach", "task_options": OPTIONS}

    def seeds(own: Trial, count: int, use: str) -> str:
        return own.data("gym", count, use, env=OPTIONS["env"])

    shown = task | {"train": seeds(shared, 40, "train")}
    start = shared.train("model", finder(trial), shown, imitating(80, 7e-4, prompts_per_step=8), rollout=ROLLOUT).output
    data = task | {"train": seeds(trial, 8 * STEPS, "train"), "eval": seeds(trial, 200, "eval")}
    played = trial.train("simplevla", start, data, reinforcing("simplevla-rl", STEPS, 2e-4), rollout=ROLLOUT)
    imitated = trial.train("sft", start, data | shown, reinforcing("sft", STEPS, 2e-4), rollout=ROLLOUT)
    scores = {"simplevla-rl": played.after, "sft": imitated.after, "cold start": played.before}
    return {name: figures(own, "success") for name, own in scores.items()}
