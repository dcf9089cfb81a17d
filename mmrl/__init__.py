"""Post-train vision-language models with reinforcement learning on rule-based rewards."""

from mmrl.api import dry_run, evaluate, export, predict, score, train
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError
from mmrl.media.geometry import Box, Point
from mmrl.media.view import View
from mmrl.scoring.task import Example, Task

__all__ = [
    "Box",
    "Example",
    "Point",
    "Sample",
    "Task",
    "UserError",
    "View",
    "dry_run",
    "evaluate",
    "export",
    "predict",
    "score",
    "train",
]
