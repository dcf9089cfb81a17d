"""Post-train vision-language models with reinforcement learning on rule-based rewards."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmrl.api import (
        compare,
        demo,
        dry_run,
        evaluate,
        export,
        load,
        merge,
        mix_fit,
        mix_pilots,
        mix_search,
        predict,
        probe,
        sample,
        score,
        train,
    )
    from mmrl.errors import UserError
    from mmrl.media.geometry import Box, Point, Span
    from mmrl.media.view import View
    from mmrl.objectives.tokens import Tokens
    from mmrl.records.sample import Sample
    from mmrl.scoring.environment import Context, Environment, EnvironmentFault, Observation, Step
    from mmrl.scoring.task import Example, InteractiveTask, Task
    from mmrl.sequences.episode import Group
    from mmrl.tools.base import Scene, Tool, ToolError
    from mmrl.training.part import Part, StepContext
    from mmrl.training.scored_group import ScoredGroup

__all__ = [
    "Box",
    "Context",
    "Environment",
    "EnvironmentFault",
    "Example",
    "Group",
    "InteractiveTask",
    "Observation",
    "Part",
    "Point",
    "Sample",
    "Scene",
    "ScoredGroup",
    "Span",
    "Step",
    "StepContext",
    "Task",
    "Tokens",
    "Tool",
    "ToolError",
    "UserError",
    "View",
    "compare",
    "demo",
    "dry_run",
    "evaluate",
    "export",
    "load",
    "merge",
    "mix_fit",
    "mix_pilots",
    "mix_search",
    "predict",
    "probe",
    "sample",
    "score",
    "train",
]
_HOMES = """
errors media.geometry media.view records.sample scoring.task scoring.environment tools.base api
objectives.tokens training.part training.scored_group sequences.episode
"""


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that `mmrl --help` answers at once."""
    if name in __all__:
        for home in _HOMES.split():
            if hasattr(module := importlib.import_module(f"mmrl.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module 'mmrl' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
