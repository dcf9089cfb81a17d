"""How a model is to be asked: as it was trained, under a benchmark's settings and the user's. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mmrl.config.schema import OPEN_TASK, MediaSettings, ModelSettings, RolloutSettings, TaskSettings, class_name
from mmrl.config.validation import validate
from mmrl.errors import UserError
from mmrl.evaluation.overrides import GREEDY, Draws, Overrides
from mmrl.evaluation.whereabouts import Whereabouts
from mmrl.models.manifest import Manifest, TrainedTask
from mmrl.plugins import is_trusted
from mmrl.scoring.rubric import Rubric
from mmrl.stats.target import PublishedSettings, Target
from mmrl.tools import load_tools

DEFAULT_TURNS = 10  # for a model that was not trained over several
UNPUBLISHED = PublishedSettings()


@dataclass
class Asking:
    where: Whereabouts
    model: ModelSettings
    media: MediaSettings
    rollout: RolloutSettings
    rubric: Rubric
    trained: TrainedTask | None
    overrides: Overrides
    published: PublishedSettings
    draws: Draws
    fits_length: bool  # whether its token limit is only a default, which grows with the labels

    def refuse_interactive(self) -> None:
        if self.rubric.task.interactive:
            task = self.rubric.settings.task
            raise UserError(f"task {task} is done in an environment, which needs labelled records: use mmrl eval")


def asking_for(
    where: Whereabouts,
    task: str,
    options: Mapping[str, Any],
    overrides: Overrides,
    manifest: Manifest | None = None,
    *,
    rewards: Mapping[str, float] | None = None,
    published: PublishedSettings = UNPUBLISHED,
    draws: Draws = GREEDY,
) -> Asking:
    """As `manifest` says (by default, the model's own). A benchmark sets the media, but not a learned prompt."""
    manifest = manifest or where.manifest
    trained = _trained_task(manifest, task)
    if trained:
        settings = trained.settings.model_dump(exclude={"rewards"})
    else:
        settings = {"task_options": {}, **published.model_dump(include={"style", "template"}, exclude_none=True)}
    settings["task_options"].pop("sites", None)  # only the user names what a browser may reach
    settings |= {"task": task, "rewards": rewards or {}, "task_options": settings["task_options"] | dict(options)}
    if overrides.tools is not None:
        settings["tools"] = None
    settings |= overrides.given("style", "system", "template", "reward_seconds")
    rubric = Rubric(validate(TaskSettings, settings, "options"))

    given = overrides.given("coords", "device", "dtype", "trust_remote_code")
    model = validate(ModelSettings, {"name": where.location, **given}, "options")
    limits = (
        manifest.media.model_dump()
        | _published_limits(published, overrides)
        | overrides.given(*MediaSettings.model_fields)
    )
    media = validate(MediaSettings, limits, "options")

    as_trained = bool(trained and overrides.style in (None, trained.settings.style))
    rollout = _turn_settings(where.name, manifest, overrides, rubric.task.interactive)
    rollout["max_new_tokens"] = _length(manifest, published, as_trained, rubric.settings)
    rollout |= overrides.given("max_new_tokens", "batch_size", *(() if where.served else ("engine",)))
    if not where.served and (overrides.engine == "vllm" or overrides.vllm_options):
        rollout["vllm"] = {"server": True, "options": overrides.vllm_options}
    checked = validate(RolloutSettings, rollout, "options")
    load_tools(checked)
    is_set = overrides.max_new_tokens is not None or checked.max_new_tokens == published.max_new_tokens
    return Asking(
        where, model, media, checked, rubric, trained, overrides, published, draws, not (as_trained or is_set)
    )


def asking_on(target: Target, where: Whereabouts, overrides: Overrides, draws: Draws) -> Asking:
    return asking_for(
        where,
        target.task,
        target.task_options,
        overrides,
        rewards=target.rewards,
        published=target.settings,
        draws=draws,
    )


def own_task(where: Whereabouts) -> str:
    """The one task that the model has learned. One that has learned none is asked just the question."""
    task, *others = where.manifest.task_names or [OPEN_TASK]
    if others:
        raise UserError(f"give --task: {where.name} has learned {', '.join([task, *others])}")
    if not is_trusted(task):
        raise UserError(f"{where.name} was trained on {task}. mmrl runs no code that a model names: give it as --task.")
    return task


def _trained_task(manifest: Manifest, task: str) -> TrainedTask | None:
    """The model's first dataset of this task."""
    return next((trained for trained in manifest.tasks if class_name(trained.settings.task) == class_name(task)), None)


def _published_limits(published: PublishedSettings, overrides: Overrides) -> dict[str, Any]:
    """A number of frames also replaces the rate and the budget: a benchmark's the model's, and the user's those."""
    limits = published.model_dump(include=set(MediaSettings.model_fields), exclude_none=True)
    if overrides.max_frames:
        return {key: value for key, value in limits.items() if key == "max_pixels"}
    return {"fps": None, "max_video_pixels": None} | limits if published.max_frames else limits


def _length(manifest: Manifest, published: PublishedSettings, as_trained: bool, settings: TaskSettings) -> int:
    """A benchmark's short limit is for its own prompt, and must not cut off a model that is asked to reason."""
    if as_trained:
        return max(manifest.max_new_tokens, published.max_new_tokens or 0)
    if published.max_new_tokens and settings.style == (published.style or "direct"):
        return published.max_new_tokens
    return max(manifest.max_new_tokens, Manifest().max_new_tokens, published.max_new_tokens or 0)


def _turn_settings(name: str, manifest: Manifest, overrides: Overrides, interactive: bool) -> dict[str, Any]:
    turns = manifest.turns.model_dump()
    if overrides.window is not None:
        turns["window"] = overrides.window or None
    if overrides.tools is None:
        if untrusted := [tool for tool in manifest.turns.tools if not is_trusted(tool)]:
            raise UserError(
                f"{name} was trained with {untrusted[0]}. mmrl runs no code that a model names: give it with --tool."
            )
    elif (tools := [tool for tool in overrides.tools if tool != "none"]) != turns["tools"]:
        turns |= {"tools": tools, "zoom_first": False, **({} if tools else {"tool_options": {}})}
    for tool, options in overrides.tool_options.items():
        turns["tool_options"][tool] = turns["tool_options"].get(tool, {}) | options
    trained_turns = manifest.turns.eval_max_turns or manifest.turns.max_turns
    usual = DEFAULT_TURNS if trained_turns == 1 and (interactive or turns["tools"]) else trained_turns
    return turns | {"max_turns": usual if overrides.max_turns is None else overrides.max_turns, "eval_max_turns": None}
