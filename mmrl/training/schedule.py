"""The learning rate of each step."""

import math

from mmrl.config.schema import Config


def learning_rate(config: Config, steps_done: int) -> float:
    """Linear warm-up, then the decay, over one stage. No step gets a rate of zero."""
    train = config.train
    if steps_done < train.warmup_steps:
        return config.learning_rate * (steps_done + 1) / (train.warmup_steps + 1)
    progress = (steps_done - train.warmup_steps) / (train.steps - train.warmup_steps)
    decay = {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return config.learning_rate * decay[train.schedule]
