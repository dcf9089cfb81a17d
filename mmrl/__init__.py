"""Post-train vision-language models with reinforcement learning on rule-based rewards."""

from mmrl.api import dry_run, evaluate, export, mix_fit, mix_pilots, mix_search, predict, score, train
from mmrl.datasets.sample import Sample
from mmrl.errors import UserError
from mmrl.media.geometry import Box, Point, Span
from mmrl.media.view import View
from mmrl.rollout.environment import Context, Environment, EnvironmentFault, InteractiveTask, Observation, Step
from mmrl.rollout.tools.base import Scene, Tool, ToolError
from mmrl.scoring.task import Example, Task

__all__ = [
    "Box",
    "Context",
    "Environment",
    "EnvironmentFault",
    "Example",
    "InteractiveTask",
    "Observation",
    "Point",
    "Sample",
    "Scene",
    "Span",
    "Step",
    "Task",
    "Tool",
    "ToolError",
    "UserError",
    "View",
    "dry_run",
    "evaluate",
    "export",
    "mix_fit",
    "mix_pilots",
    "mix_search",
    "predict",
    "score",
    "train",
]
