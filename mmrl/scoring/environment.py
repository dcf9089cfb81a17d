"""What answers the model's turns: a set of tools, a recording or a browser. docs/environments.md walks through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from PIL import Image

from mmrl.errors import UserError
from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile
from mmrl.media.video import Frames
from mmrl.media.view import View

Purpose = Literal["train", "eval", "imitate"]


@dataclass(frozen=True)
class Observation:
    text: str = ""
    media: Sequence[Image.Image | ImageFile | Frames] = ()


@dataclass(frozen=True)
class Step:
    """What one of the model's turns led to."""

    observation: Observation | None = None  # None ends the episode
    call: dict[str, Any] | None = None  # what was done, for the logs
    error: str | None = None
    reward: float | None = None  # from 0 to 1, where each step can be judged
    patch: str | None = None  # a response to stand in the history instead of the model's
    last_seen: Sequence[Image.Image] = ()  # how the episode ended, for the logs and not for the model


class EnvironmentFault(Exception):
    """The environment broke, through no fault of the model. Its episode is counted and gets no reward."""


class Environment(ABC):
    """One episode's world."""

    # How many may be between `reset` and `close` at once; those are stepped side by side, in threads.
    concurrency: int | None = None
    speaks_as_tool: ClassVar[bool] = False  # whether observations take the form of a tool's result

    def reset(self) -> None:  # noqa: B027
        """Reach the state that the prompt shows."""

    @abstractmethod
    def step(self, response: str) -> Step: ...

    def reward(self) -> float | None:
        """The reward for the whole task, from 0 to 1, once the episode has ended."""
        return None

    def expert(self) -> str:
        """The right next response, for `method: sft`."""
        raise UserError(f"environment {type(self).__name__} has no demonstrations to imitate")

    def close(self) -> None:  # noqa: B027
        """Free what the episode holds. Called however it ends, also without `reset`, and perhaps twice."""


@dataclass(frozen=True)
class Context:
    """What an environment needs to know of the model and the run."""

    purpose: Purpose
    view: Callable[[Size | None], View]  # the model's view of an image of this size
    styled: Callable[..., str]  # an answer, and any reasoning, as a whole response in the dataset's style
    seed: int = 0  # the episode's own: it differs within a group, and is the same after a resume
