"""The options of `mmrl eval`, `mmrl predict` and `mmrl.load` that concern the model."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from mmrl.config.schema import Style
from mmrl.config.section import Amount, Positive, Section
from mmrl.media.view import Coords

MOST_SAMPLES = 1024


class Draws(Section):
    """How many answers each question gets. At a temperature of 0 the one answer is the greedy one."""

    samples: Annotated[int, Field(gt=0, le=MOST_SAMPLES)] = 1
    temperature: Amount = 0

    @model_validator(mode="after")
    def _can_differ(self) -> Self:
        if self.temperature < 0.01 and (self.temperature or self.samples > 1):
            raise ValueError("sampling needs a temperature of at least 0.01")
        return self


GREEDY = Draws()


class Overrides(Section):
    """What a command sets over a model's own settings."""

    checkpoint: str | None = None
    style: Style | None = None
    system: str | None = None
    template: str | None = None
    coords: Coords | None = None
    max_pixels: int | None = None
    max_frames: int | None = None
    fps: float | None = None
    max_video_pixels: int | None = None
    decoder: str | None = None
    decode_seconds: float | None = None
    shuffle_frames: bool = False
    tools: list[str] | None = None
    tool_options: dict[str, dict[str, Any]] = {}
    max_turns: int | None = None
    window: int | None = None
    max_new_tokens: int | None = None
    reward_seconds: float | None = None
    batch_size: Positive | None = None
    url: str | None = None
    served_name: str | None = None
    request_seconds: Annotated[float, Field(gt=0, le=86400)] | None = None
    engine: str | None = None
    vllm_options: dict[str, Any] = {}
    device: str | None = None
    dtype: str | None = None
    trust_remote_code: bool | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return self.model_dump(include=set(names), exclude_none=True)
