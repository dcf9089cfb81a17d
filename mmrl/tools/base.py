"""What a tool must provide, and what it can look at. docs/tools.md walks through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from mmrl.errors import UserError, brief
from mmrl.media.geometry import Size
from mmrl.media.probe import ImageFile
from mmrl.media.video import Clip, Frames
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.environment import Observation

Arguments = dict[str, Any]


class ToolError(Exception):
    """A call that cannot be carried out. The model reads the message, and the episode goes on."""


@dataclass
class Scene:
    """One episode's sample, and the images that its model has seen."""

    sample: Sample
    view: View  # of the sample's own image or clip
    images: list[ImageFile]  # the sample's, then those that tools gave; the model knows them by these numbers
    view_of_size: Callable[[Size | None], View]
    frames: Callable[[Clip, int], Frames]
    noted: Arguments = field(default_factory=dict)  # what a tool adds to the log of its current call

    def view_of(self, image: ImageFile) -> View:
        """Maps the model's coordinates in an image to pixels of the file that it was cut from."""
        return replace(self.view_of_size(image.size), region=image.region)


@dataclass
class Tool(ABC):
    """What a model may call. A subclass needs `name`, `description` and `call`; its fields are `tool_options`."""

    name: ClassVar[str]
    parameters: ClassVar[dict[str, dict[str, Any]]] = {}  # each argument's JSON schema
    finds_images: ClassVar[bool] = False  # whether it can show images to a model whose question has none

    def applies(self, sample: Sample) -> bool:
        return True

    def check(self, samples: Sequence[Sample]) -> None:  # noqa: B027
        """Raise UserError, before any model is asked, if it could not serve these samples."""

    def revision(self) -> object:
        """A value that changes when its results would, so that stored answers are not used again."""
        return None

    def parameters_for(self, view: View) -> dict[str, dict[str, Any]]:
        """`parameters` as one model is told them."""
        return self.parameters

    @abstractmethod
    def description(self, sample: Sample, view: View) -> str: ...

    @abstractmethod
    def call(self, arguments: Arguments, scene: Scene) -> Observation:
        """Carry out a call. `arguments` is whatever JSON object the model wrote; raise ToolError if it is unusable."""

    def recorded(self, arguments: Arguments, scene: Scene) -> Arguments:
        """A record's call, which uses the original's pixels and seconds, as this model would make it."""
        return arguments


def recorded_calls(sample: Sample) -> list[Arguments]:
    calls = structured(sample.extra.get("tool_calls", []))
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        example = '[{"tool": "zoom", "bbox": [...]}]'
        raise UserError(f"{sample.where}: 'tool_calls' should be like {example}, not {brief(calls)}")
    return calls
