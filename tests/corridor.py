"""A user's own Gymnasium environment: a corridor with a goal to the right. Some actions break it."""

import os
import random
import time

import gymnasium
import numpy as np

from mmrl.tasks.gym import Gym

MOVES = ["left", "right"]
FAULTS = ["hang", "crash", "raise"]


class CorridorEnv(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(8)

    def __init__(self, name):
        self.name = name

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.shade = 3, random.randrange(256) if self.name == "unseeded" else self.np_random.integers(256)
        return self.place, {}

    def step(self, action):
        if action == 2:
            time.sleep(600)
        elif action == 3:
            os._exit(1)
        self.place = max(self.place + [-1, 1][action], 0)
        has_arrived = self.place == 5 and self.name != "endless"
        return self.place, float(has_arrived), has_arrived, False, {"is_success": has_arrived, "distance": 1.2}

    def render(self):
        frame = np.full((64, 64, 3), self.shade, np.uint8)
        frame[:, 8 * (self.place % 8) :][:, :8] = (255, 0, 0)
        return frame


class Corridor(Gym):
    def make(self, name):
        return CorridorEnv(name)

    def expert(self, env, observation):
        return 1


def corridor(**options):
    """A dataset's keys."""
    options = {"env": "corridor", "actions": MOVES, "processes": 1, "scoring": "success"} | options
    return {"task": f"{__file__}:Corridor", "task_options": options, "template": "{question}"}
