"""Options that several commands share."""

import inspect
from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from typer import Argument, Option, Typer
from typer.core import TyperCommand, TyperOption

from mmrl.config.foreign_names import asking_advice, config_advice
from mmrl.config.yaml_files import parse_yaml
from mmrl.errors import UserError
from mmrl.media.view import BoxOrder, Coords, Orientation, Units

# Options under a heading of the help.
_data = partial(Option, rich_help_panel="Reading the data")
_model = partial(Option, rich_help_panel="Asking the model (by default, as it was trained)")

Function = TypeVar("Function", bound=Callable[..., Any])
Model = Annotated[str, Argument(help="A run, a model's folder, a hub id or an endpoint's address.")]
ConfigName = Annotated[str, Argument(help="A YAML file, or a shipped recipe's name.")]
ConfigOverrides = Annotated[list[str] | None, Argument(help="Such as train.steps=100 or data.0.train=my.jsonl.")]

TASK_HELP = "A task's name, or file.py:Class."
DATA_HELP = "A file, a folder or a hub dataset."
Task = Annotated[str, Option(help=TASK_HELP)]
Data = Annotated[str, Option(help=DATA_HELP)]
MaybeTask = Annotated[str | None, Option(help=TASK_HELP)]
MaybeData = Annotated[str | None, Option(help=DATA_HELP)]
Benchmark = Annotated[str | None, Option(help="A card's name or file. With --data, a local copy is read.")]
Tasks = Annotated[list[str] | None, Option("--task", help=f"{TASK_HELP} One, or one for each --data.")]
Datasets = Annotated[list[str] | None, Option("--data", help=f"{DATA_HELP} It may be repeated.")]
Benchmarks = Annotated[
    list[str] | None,
    Option("--benchmark", metavar="NAME[:SPLIT][=PATH]", help="A card's name or file. It may be repeated."),
]
Samples = Annotated[int, Option(help="Sample this many answers to each question.")]
Temperature = Annotated[float | None, Option(help="Of the sampled answers.", show_default="1 with --samples")]
TaskOptions = Annotated[list[str] | None, Option("--task-option", metavar="KEY=VALUE", help="An option of the task.")]
Rewards = Annotated[list[str] | None, Option("--reward", help="A TRL-style reward function, as file.py:function.")]
GroupBy = Annotated[list[str] | None, Option("--by", metavar="FIELD", help="Break the metrics down by this field.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]

Format = Annotated[str | None, _data("--format", help="The layout, if it is not recognised.")]
Split = Annotated[str | None, _data(help="The split to read.")]
Subset = Annotated[str | None, _data(help="A hub dataset's configuration, or a workbook's sheet.")]
Images = Annotated[str | None, _data("--images", "--videos", help="The folder that media paths are relative to.")]
Columns = Annotated[
    list[str] | None, _data("--column", metavar="FIELD=COLUMN", help="Read a field from another column.")
]
Boxes = Annotated[BoxOrder | None, _data(help="How the labels' boxes are written.")]
LabelUnits = Annotated[Units | None, _data(help="The units of the labels' coordinates.")]
LabelOrientation = Annotated[Orientation | None, _data(help="Which pixels of a turned photograph were labelled.")]
SkipMissing = Annotated[bool, _data("--skip-missing", help="Skip and count the samples whose files do not exist.")]
Limit = Annotated[int | None, _data(min=1, help="Use a seeded choice of this many samples.")]

Checkpoint = Annotated[str | None, _model(help="Of a run: best, latest or a step, instead of its final model.")]
PromptStyle = Annotated[Literal["direct", "think"] | None, _model(help="A bare answer, or reasoning first.")]
System = Annotated[str | None, _model(help="The system prompt.")]
Template = Annotated[str | None, _model(help="Text around {question} and {instruction}.")]
ModelCoords = Annotated[Coords | None, _model(help="The model's coordinates.")]
MaxPixels = Annotated[int | None, _model(min=1, help="The most pixels shown per image.")]
MaxFrames = Annotated[int | None, _model(help="The most frames shown per video.")]
Fps = Annotated[float | None, _model(help="Frames shown per second, up to --max-frames.")]
MaxVideoPixels = Annotated[int | None, _model(help="The most pixels over a video's frames.")]
Decoder = Annotated[str | None, _model(help="pyav or decord.")]
DecodeSeconds = Annotated[float | None, _model(help="How long a video may give no frame.")]
ShuffleFrames = Annotated[bool, _model("--shuffle-frames", help="Show frames out of order, to see if order matters.")]
Tools = Annotated[list[str] | None, _model("--tool", help="A tool's name, file.py:Class, or none.")]
Window = Annotated[
    int | None, _model("--window", help="How many of an environment's latest pictures a turn sees; 0 for all.")
]
ToolOptions = Annotated[list[str] | None, _model("--tool-option", metavar="TOOL.KEY=VALUE", help="A tool's option.")]
MaxTurns = Annotated[int | None, _model(help="The most turns in an episode.")]
MaxNewTokens = Annotated[int | None, _model(help="The longest response.")]
RewardSeconds = Annotated[float | None, Option(help="How long one reward may take.", show_default="60")]
BatchSize = Annotated[int | None, _model(help="Samples answered at once.")]
Url = Annotated[str | None, _model(help="An OpenAI-compatible endpoint that serves it. Its key is in MMRL_API_KEY.")]
ServedName = Annotated[str | None, _model(help="Its name at --url, if that is not MODEL.")]
RequestSeconds = Annotated[float | None, _model(help="How long an endpoint may take to reply.", show_default="300")]
Engine = Annotated[str | None, _model(help="local or vllm.")]
VllmOptions = Annotated[list[str] | None, _model("--vllm-option", metavar="KEY=VALUE", help="An argument of vLLM's.")]
Device = Annotated[str | None, _model(help="auto, cpu or cuda.")]
Dtype = Annotated[str | None, _model(help="auto, float32 or bfloat16.")]
Trust = Annotated[bool, _model("--trust-remote-code", help="Run code that comes with the model.")]


class Command(TyperCommand):
    """Refuses an option that takes one value and is given several. Typer would keep the last in silence.

    It also explains another trainer's options.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return self._parse_once_each(ctx, args)
        except Exception as error:
            if (name := getattr(error, "option_name", "")).startswith("--") and (advice := self._advice(name)):
                raise UserError(f"unknown option {name}. {advice}") from None
            raise

    def _advice(self, name: str) -> str | None:
        if any(name in parameter.opts for parameter in self.params):
            return None
        if not any(parameter.name == "overrides" for parameter in self.params):
            return asking_advice(name, as_option=True) if self.name in ("eval", "predict", "probe") else None
        if get_close_matches(name, [option for parameter in self.params for option in parameter.opts], cutoff=0.8):
            return None
        return f"{config_advice(name) or ''} A setting is given as key=value, such as train.lr=1e-5.".strip()

    def _parse_once_each(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise UserError(
                    f"{option.opts[0]} is given {times} times, but takes one value. Run the command for each."
                )
        return super().parse_args(ctx, args)


class App(Typer):
    def command(self, name: str | None = None, **settings: Any) -> Callable[[Function], Function]:
        return super().command(name, cls=Command, **settings)


def reading(
    layout: Format = None,
    split: Split = None,
    subset: Subset = None,
    images: Images = None,
    columns: Columns = None,
) -> None:
    """The options for reading any source."""


def labels(
    boxes: Boxes = None,
    units: LabelUnits = None,
    orientation: LabelOrientation = None,
    limit: Limit = None,
    skip_missing: SkipMissing = False,
) -> None:
    """Those for a source with labels."""


def asking(
    checkpoint: Checkpoint = None,
    style: PromptStyle = None,
    system: System = None,
    template: Template = None,
    coords: ModelCoords = None,
    max_pixels: MaxPixels = None,
    max_frames: MaxFrames = None,
    fps: Fps = None,
    max_video_pixels: MaxVideoPixels = None,
    decoder: Decoder = None,
    decode_seconds: DecodeSeconds = None,
    shuffle_frames: ShuffleFrames = False,
    tools: Tools = None,
    tool_options: ToolOptions = None,
    max_turns: MaxTurns = None,
    window: Window = None,
    max_new_tokens: MaxNewTokens = None,
    batch_size: BatchSize = None,
    url: Url = None,
    served_name: ServedName = None,
    request_seconds: RequestSeconds = None,
    engine: Engine = None,
    vllm_options: VllmOptions = None,
    device: Device = None,
    dtype: Dtype = None,
    trust_remote_code: Trust = False,
) -> None:
    """Those for asking a model."""


def with_options(*groups: Callable[..., None]) -> Callable[[Function], Function]:
    """Give a command these functions' parameters as options. It gets their values as further keywords."""

    def extend(command: Function) -> Function:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *(one for group in groups for one in inspect.signature(group).parameters.values())]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {one.name: one.annotation for one in parameters}
        return command

    return extend


def source(path: object, given: dict[str, Any]) -> dict[str, Any]:
    """A config's source, from a command's options."""
    names = ("split", "subset", "images", *inspect.signature(labels).parameters)
    chosen: dict[str, Any] = {name: given[name] for name in names if name in given}
    return {"path": path, "format": given["layout"], "columns": _pairs(given["columns"], "--column"), **chosen}


def model_settings(given: dict[str, Any]) -> dict[str, Any]:
    by_tool: dict[str, dict[str, Any]] = {}
    for key, value in _values(given["tool_options"], "--tool-option").items():
        tool, dot, option = key.partition(".")
        if not dot:
            raise UserError(f"--tool-option '{key}' should name its tool, as in search.folder=pages")
        by_tool.setdefault(tool, {})[option] = value
    nested = {"vllm_options": _values(given["vllm_options"], "--vllm-option"), "tool_options": by_tool}
    return {name: given[name] for name in inspect.signature(asking).parameters} | nested


def one_or_all(values: list[str] | None) -> str | list[str] | None:
    return values[0] if values and not values[1:] else values or None


def task_options(pairs: list[str] | None) -> dict[str, Any]:
    return _values(pairs, "--task-option")


def _values(pairs: list[str] | None, option: str) -> dict[str, Any]:
    return {key: parse_yaml(text, f"{option} {key}") for key, text in _pairs(pairs, option).items()}


def _pairs(pairs: list[str] | None, option: str) -> dict[str, str]:
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise UserError(f"{option} '{malformed[0]}' should read key=value")
    for key, times in Counter(pair.partition("=")[0] for pair in pairs or ()).items():
        if times > 1:
            raise UserError(f"{option} sets '{key}' {times} times")
    return dict(pair.split("=", 1) for pair in pairs or ())
