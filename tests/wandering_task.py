"""An environment that goes on whatever a random model writes, so that untrained models give episodes of all kinds."""

import dataclasses
import random

from PIL import Image

from mmrl import Environment, EnvironmentFault, Example, InteractiveTask, Observation, Step


class Walk(Environment):
    def __init__(self, fails):
        self.fails, self.rewards = fails, []

    def step(self, response):
        rng = random.Random(response)
        if rng.random() < self.fails:
            raise EnvironmentFault("it broke")
        self.rewards.append(rng.choice([0.1, 1]))
        size, colour = (rng.randint(40, 120), rng.randint(40, 120)), rng.choice(["red", "blue"])
        seen = rng.choice([None, Observation("More."), *[Observation(media=[Image.new("RGB", size, colour)])] * 2])
        return Step(
            seen, {"action": "walk"}, reward=self.rewards[-1], patch="Instead." if self.rewards[-1] < 1 else None
        )

    def reward(self):
        return sum(self.rewards) / 4


class Wandering(InteractiveTask):
    fails = 0

    def environment(self, sample, context):
        return Walk(self.fails)

    def generate(self, rng):
        return Example("Walk.", "far", [Image.new("RGB", (64, 64), (rng.randrange(256), 0, 0))])


class Judged(Wandering):
    judges_steps = True


class Brittle(Wandering):
    fails = 0.15


class Broken(Wandering):
    fails = 1


class Gamble(Walk):
    def step(self, response):
        return dataclasses.replace(super().step(response), patch=None)

    def reward(self):
        return float(self.rewards == [1, 1, 1] or self.rewards == [1, 1])


class Lucky(Wandering):
    """Success is rare, so that whole groups fail."""

    def environment(self, sample, context):
        return Gamble(0)


class Exam(Environment):
    def reset(self):
        self.turns = 0

    def step(self, response):
        self.turns += 1
        return Step(Observation("\ud800")) if self.turns < 3 else Step(reward=float(response == "good"))

    def reward(self):
        return 0.0


class Late(Wandering):
    """Only the last step is judged."""

    def environment(self, sample, context):
        return Exam()
