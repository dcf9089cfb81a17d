"""Every setting, with its type and default. docs/configuration.md describes them."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from mmrl.config.engines import ENGINES, Engine, EngineName
from mmrl.config.mixture import MixtureSettings
from mmrl.config.objective import PREFERENCE_KEYS, ObjectiveSettings, conflicts
from mmrl.config.presets import PRESETS
from mmrl.config.section import Amount, Count, Positive, Section, Share
from mmrl.errors import suggestion
from mmrl.media.video import DEFAULT_DEADLINE, Decoder
from mmrl.media.view import BoxOrder, Coords, Orientation, Units

MAX_NEW_TOKENS = 32768
OPEN_TASK = "open"  # that of a dataset which names none
Style = Literal["direct", "think"]


def is_address(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def _checked_url(url: str) -> str:
    """Without a password or a query, as a config is copied into its run. For the same reason, it is not quoted."""
    if not re.fullmatch(r"https?://[^\s@?#]+", url):
        raise ValueError("should be http:// or https://, a host and a path. A key belongs in the environment.")
    return url


Url = Annotated[str, AfterValidator(_checked_url)]


def class_name(name: str) -> str:
    """What a user's own class is known by, wherever its file now is."""
    return name.rpartition(":")[2]


class LoraSettings(Section):
    rank: Positive = 16
    alpha: Positive | None = None
    targets: Annotated[list[str], Field(min_length=1)] | None = None
    experts: bool = False  # whether each of a mixture's experts gets an adapter too


class ModelSettings(Section):
    name: str
    lora: LoraSettings | None = None
    train_vision: bool = False
    coords: Coords | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    activation_checkpointing: bool | None = None  # None: on a GPU whose memory needs it
    compile: bool | None = None  # None: on a GPU, for a run that is long enough to repay it
    share_prompt: bool = True
    load_in_4bit: bool = False
    trust_remote_code: bool = False


class MediaSettings(Section):
    max_pixels: Annotated[int, Field(ge=64 * 64)] = 1_003_520
    max_frames: Annotated[int, Field(gt=0, le=2048)] = 8
    fps: Annotated[float, Field(gt=0)] | None = None
    max_video_pixels: Annotated[int, Field(ge=64 * 64)] | None = None
    decoder: Decoder = "pyav"
    decode_seconds: Annotated[float, Field(ge=1, le=86400)] = DEFAULT_DEADLINE
    cache_mb: Count = 1024


def _within_repository(name: str) -> str:
    if not name or name.startswith("/") or ".." in name.split("/"):
        raise ValueError("should be a path within the repository")
    return name


class RepositoryFiles(Section):
    """What to take from a dataset's repository."""

    labels: Annotated[str, AfterValidator(_within_repository)]  # a file or a folder
    media: list[Annotated[str, AfterValidator(_within_repository)]] = []  # patterns, of archives or of loose files


class Source(Section):
    """Where samples come from: a path or hub id, the task's generator, or a held-out part of the training set."""

    path: str | None = None
    generate: Positive | None = None
    mislabel: Annotated[float, Field(gt=0, le=1)] | None = None
    holdout: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Count | None = None
    limit: Positive | None = None
    format: str | None = None
    split: str | None = None
    subset: str | None = None
    images: str | None = None
    columns: dict[str, str] = {}
    boxes: BoxOrder | None = None
    units: Units | None = None
    orientation: Orientation | None = None
    files: RepositoryFiles | None = None
    skip_missing: bool = False

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.generate, self.holdout)) != 1:
            raise ValueError("give exactly one of 'path', 'generate' and 'holdout'")
        for key in "format split subset images columns boxes units orientation files skip_missing".split():
            if getattr(self, key) and self.path is None:
                raise ValueError(f"'{key}' goes with 'path'")
        if self.mislabel and not self.generate:
            raise ValueError("'mislabel' goes with 'generate'")
        return self


SourceOrPath = Annotated[Source, BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value)]


class TaskSettings(Section):
    """What decides a sample's prompt and its reward."""

    task: str = OPEN_TASK
    task_options: dict[str, Any] = {}
    style: Style = "direct"
    system: str | None = None
    template: str = "{question}\n{instruction}"
    rewards: dict[str, float] = {}  # weights, of the task's terms and of the user's functions
    reward_seconds: Annotated[float, Field(gt=0, le=86400)] = 60
    tools: list[str] | None = None  # None for all that the rollout has

    @property
    def reward_functions(self) -> list[str]:
        return [name for name in self.rewards if ":" in name]

    @field_validator("template")
    @classmethod
    def _asks_the_question(cls, template: str) -> str:
        if template.count("{question}") != 1:
            raise ValueError("must contain {question} once")
        return template


class DatasetSettings(TaskSettings):
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")] | None = None
    train: SourceOrPath | None = None  # without it, the dataset is only evaluated
    eval: SourceOrPath | None = None
    test: SourceOrPath | None = None  # scored once, at the end
    weight: Amount = 1
    think_share: Share | None = None

    @model_validator(mode="before")
    @classmethod
    def _unweighted_without_train(cls, values: Any) -> Any:
        return {"weight": 0} | values if isinstance(values, dict) and values.get("train") is None else values

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        held_out = [source.holdout or 0 for source in (self.eval, self.test) if source]
        if self.train is None and (self.weight or not held_out or any(held_out)):
            raise ValueError("'train' is required, except in a dataset that has only an eval of its own and no weight")
        if sum(held_out) >= 1:
            raise ValueError("the holdouts of eval and test leave nothing to train on")
        if self.train and self.train.holdout:
            raise ValueError("'holdout' belongs under eval or test, which then takes that share of train")
        return self


class TurnSettings(Section):
    """What a model may do before it answers. A saved model keeps these."""

    max_turns: Annotated[int, Field(gt=0, le=1000)] = 1
    eval_max_turns: Annotated[int, Field(gt=0, le=1000)] | None = None
    max_images: Positive | None = None
    max_episode_tokens: Positive | None = None
    window: Positive | None = None  # of an environment's latest observations
    action_tokens: bool = False
    tools: list[str] = []
    tool_options: dict[str, dict[str, Any]] = {}
    zoom_first: bool = False

    @property
    def turns_in_view(self) -> int:
        """The most that one sequence holds."""
        return min(self.max_turns, (self.window or self.max_turns) + 1)

    @model_validator(mode="after")
    def _leaves_room_for_tools(self) -> Self:
        if self.tools and min(self.max_turns, self.eval_max_turns or 2) < 2:
            raise ValueError("tools need max_turns of at least 2: one for a call, and one for the answer")
        if self.window and self.max_images:
            raise ValueError("max_images ends an episode, and window lets it go on with fewer pictures. Choose one.")
        if self.zoom_first and (self.tools, self.max_turns, self.eval_max_turns or 2) != (["zoom"], 2, 2):
            raise ValueError("zoom_first goes with tools: [zoom] and max_turns: 2")
        return self


class VllmSettings(Section):
    server: bool = False
    url: Url | None = None
    devices: Annotated[list[Count], Field(min_length=1)] | None = None
    options: dict[str, Any] = {}
    nccl: bool | None = None  # None: on GPUs that the server has to itself
    keep_base: bool | None = None  # None: if that leaves the learner enough memory
    start_seconds: Annotated[float, Field(gt=0)] = 1800
    request_seconds: Annotated[float, Field(gt=0)] = 900

    @field_validator("options")
    @classmethod
    def _with_underscores(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {name.replace("-", "_"): value for name, value in options.items()}

    @property
    def is_separate(self) -> bool:
        return self.server or self.url is not None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.url and (self.devices or self.options):
            raise ValueError("devices and options are for an engine that mmrl starts, not for the one at url")
        if self.devices and not self.server:
            raise ValueError("devices goes with server: true")
        if self.nccl and (self.url or not self.server):
            raise ValueError("nccl is for a server that mmrl starts")
        if self.keep_base is not None and self.is_separate:
            raise ValueError("keep_base has no effect with a server, which never sleeps")
        return self


class RolloutSettings(TurnSettings):
    engine: EngineName = "local"
    vllm: VllmSettings = VllmSettings()
    max_staleness: Annotated[int, Field(ge=0, le=16)] = 0
    group_size: Positive = 8
    min_new_tokens: Count = 0
    max_new_tokens: Annotated[int, Field(gt=0, le=MAX_NEW_TOKENS)] = 256
    max_prompt_tokens: Positive | None = None
    temperature: Annotated[float, Field(ge=0.01)] = 1.0
    batch_size: Positive | None = None

    @property
    def fits_length(self) -> bool:
        """Whether `max_new_tokens` was left out, and so is to grow with the data's answers."""
        return "max_new_tokens" not in self.model_fields_set

    @property
    def engine_traits(self) -> Engine:
        return ENGINES[self.engine]

    @property
    def takes_turns_on_device(self) -> bool:
        """Whether the engine is another program on the learner's device, and so sleeps while that learns."""
        return not (self.engine_traits.runs_policy or self.vllm.is_separate)

    @property
    def responses_at_once(self) -> int:
        return self.batch_size or self.engine_traits.responses_at_once

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError("min_new_tokens is above max_new_tokens")
        if self.engine != "vllm" and self.vllm != VllmSettings():
            raise ValueError("vllm has no effect without engine: vllm")
        if self.max_staleness and self.takes_turns_on_device:
            raise ValueError("max_staleness needs vllm.server or vllm.url, as vLLM sleeps while its own process learns")
        return self


class JudgeSettings(Section):
    """A model that mmrl loads; or with `url`, the one of that name behind an OpenAI-compatible endpoint."""

    model: str
    url: Url | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    sees_media: bool = True
    seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    tries: Annotated[int, Field(gt=0, le=10)] = 3
    concurrency: Annotated[int, Field(gt=0, le=256)] = 8
    max_tokens: Positive = 4096  # of a reply, with its reasoning

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("device",) if self.url else ("seconds", "tries", "concurrency", "max_tokens"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} has no effect {'with' if self.url else 'without'} url")
        return self


class TeacherSettings(Section):
    model: str | None = None  # None: the student as the run began
    sees: Literal["answer", "crop"] | None = None  # beyond the student's prompt
    load_in_4bit: bool = False

    @model_validator(mode="after")
    def _knows_more(self) -> Self:
        if not self.model and not self.sees:
            raise ValueError("give a model; or sees: answer or crop, for the student to teach itself")
        if self.load_in_4bit and not self.model:
            raise ValueError("load_in_4bit goes with model")
        return self


def _as_teacher(given: Any) -> Any:
    return {"model": given} if isinstance(given, str) else given


def _usual_mini_batches(method: str, updates_per_batch: int) -> int:
    return PRESETS[method].mini_batches if updates_per_batch == 1 else 1


class TrainSettings(ObjectiveSettings):
    method: str = "grpo"
    steps: Positive = 100
    epochs: Annotated[float, Field(gt=0)] | None = None  # becomes `steps` once the data has been read
    prompts_per_step: Positive = 4
    mini_batches: Positive | None = None  # None: the method's own
    updates_per_batch: Positive = 1
    lr: Amount | None = None
    warmup_steps: Count = 0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    weight_decay: Amount = 0
    max_grad_norm: Annotated[float, Field(gt=0)] = 1
    max_logprob_gap: Annotated[float, Field(gt=0)] | None = None
    micro_batch_tokens: Positive | None = None
    save_every: Positive = 50
    save_minutes: Annotated[float, Field(gt=0)] = 15
    keep_checkpoints: Positive = 2
    eval_every: Count | None = None  # None: as often as takes little of the run's time; 0: only at a stage's end

    @property
    def imitates(self) -> bool:
        """Whether it learns from the records' responses, and samples none."""
        return not PRESETS[self.method].samples

    @property
    def needs_rewards(self) -> bool:
        """Whether its records need a task or a function that scores them."""
        objective = self.objective
        return bool(objective.critic) or (objective.advantage != "none" and not objective.preference)

    @property
    def updates_per_pass(self) -> int:
        """`mini_batches`, or the method's if the config leaves all updates to it."""
        return self.mini_batches or min(_usual_mini_batches(self.method, self.updates_per_batch), self.prompts_per_step)

    @property
    def has_length(self) -> bool:
        return bool(self.epochs) or "steps" in self.model_fields_set

    @property
    def objective(self) -> ObjectiveSettings:
        """The method's preset, under the keys that are set here."""
        return ObjectiveSettings(**PRESETS[self.method].train | self.given_keys)

    @property
    def given_keys(self) -> dict[str, Any]:
        """Those of the method's keys that are set here."""
        others = TrainSettings.model_fields.keys() - ObjectiveSettings.model_fields.keys()
        return self.model_dump(exclude=others, exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _without_usual_mini_batches(cls, values: Any) -> Any:
        """Saying 1 where that is the method's own does not make another config."""
        with suppress(KeyError, TypeError, AttributeError):  # the fields' own checks report those
            usual = _usual_mini_batches(values.get("method", "grpo"), values.get("updates_per_batch", 1))
            if values["mini_batches"] == usual == 1:
                return values | {"mini_batches": None}
        return values

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in PRESETS:
            raise ValueError(f"unknown method '{method}'. {suggestion(method, PRESETS)}")
        return method

    @model_validator(mode="after")
    def _applies_to_method(self) -> Self:
        if self.epochs and "steps" in self.model_fields_set:
            raise ValueError("give either steps or epochs")
        if self.updates_per_pass > self.prompts_per_step:
            raise ValueError("mini_batches is above prompts_per_step, but each mini-batch holds whole groups")
        given = {key for key, value in self.given_keys.items() if value != []}
        compares = "preference" in PRESETS[self.method].train
        if (idle := given & PREFERENCE_KEYS) and not compares:
            raise ValueError(f"{min(idle)} has no meaning for method {self.method}; it goes with dpo, mpo and opa-dpo")
        own = PREFERENCE_KEYS if compares else {"kl", *PRESETS[self.method].train}
        if self.imitates and (idle := given - own):
            raise ValueError(f"{min(idle)} has no meaning for method {self.method}; set it in the stages that sample")
        if conflict := next(conflicts(self, self.objective), None):
            raise ValueError(conflict)
        return self


class Config(Section):
    """One stage's settings. A config without `stages` has one stage."""

    output: str
    seed: Count = 0
    model: ModelSettings
    media: MediaSettings = MediaSettings()
    data: Annotated[list[DatasetSettings], Field(min_length=1)]
    mixture: MixtureSettings = MixtureSettings()
    rollout: RolloutSettings = RolloutSettings()
    train: TrainSettings = TrainSettings()
    judge: JudgeSettings | None = None
    teacher: Annotated[TeacherSettings | None, BeforeValidator(_as_teacher)] = None
    parallel: Literal["ddp", "fsdp"] | None = None  # None: ddp, unless a whole copy would crowd a GPU
    trackers: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _with_implied_rollout(cls, values: Any) -> Any:
        """Add to `rollout` the method's preset, and the tools that only some datasets have."""
        with suppress(KeyError, TypeError):  # no method, or a mistake that the fields' own checks report
            values = values | {"rollout": PRESETS[values["train"]["method"]].rollout | values.get("rollout", {})}
        with suppress(KeyError, TypeError, AttributeError):
            rollout = values.get("rollout", {})
            usual = rollout.get("tools", [])
            named = [tool for dataset in values["data"] for tool in [] + (dataset.get("tools") or [])]
            if further := [tool for tool in named if tool not in usual]:
                data = [entry | {"tools": usual} if entry.get("tools") is None else entry for entry in values["data"]]
                values = values | {"data": data, "rollout": rollout | {"tools": usual + list(dict.fromkeys(further))}}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not any(dataset.weight for dataset in self.data):
            raise ValueError("data: at least one weight must be above 0")
        for index, dataset in enumerate(self.data):
            is_scored = self.train.needs_rewards or dataset.eval or dataset.test
            if is_scored and dataset.task == OPEN_TASK and not dataset.reward_functions:
                raise ValueError(f"data.{index}: 'task' is required, unless 'rewards' has a function")
        if not self.train.imitates and self.train.objective.advantage != "none" and self.rollout.group_size < 2:
            raise ValueError("rollout.group_size must be at least 2, as responses are compared within a group")
        if self.mixture.adapts and (self.train.imitates or not self.train.needs_rewards):
            method = self.train.method
            raise ValueError(
                f"mixture follows rewards, which method {method} has not; set it in the stages that sample"
            )
        if self.mixture.alignment and self.staleness:
            raise ValueError(
                "mixture.alignment needs each step's gradient before the next is drawn, so max_staleness: 0"
            )
        if self.train.importance_cap and self.importance == "none":
            raise ValueError("train.importance_cap has no effect without train.importance")
        if self.model.load_in_4bit and not (self.model.lora and self.rollout.engine_traits.runs_policy):
            raise ValueError("model.load_in_4bit needs model.lora and rollout.engine: local")
        names = self.dataset_names
        if len(set(names)) < len(names):
            raise ValueError(f"data: names must differ, but they are {', '.join(names)}")
        return self

    @property
    def eval_sets(self) -> list[object]:
        """What identifies each eval set. Stages' held-out scores are comparable where this is equal."""
        named = zip(self.dataset_names, self.data, strict=True)
        return [(name, d.task, d.task_options, d.eval, d.eval.holdout and d.train) for name, d in named if d.eval]

    @property
    def dataset_names(self) -> list[str]:
        """Each dataset's `name`, or else its task's, numbered from the second use."""
        tasks = [class_name(dataset.task) for dataset in self.data]
        numbered = [
            task if task not in tasks[:i] else f"{task}-{tasks[:i].count(task) + 1}" for i, task in enumerate(tasks)
        ]
        return [dataset.name or default for dataset, default in zip(self.data, numbered, strict=True)]

    @property
    def rl_setting(self) -> str | None:
        """A key that is set here, and that is part of a method of RL."""
        updates = [key for key in ("mini_batches", "updates_per_batch") if (getattr(self.train, key) or 1) > 1]
        keys = [f"train.{key}" for key in (*self.train.given_keys, *updates)] + ["mixture"] * self.mixture.adapts
        return keys[0] if keys else None

    @property
    def staleness(self) -> int:
        """How many steps sampling runs ahead of learning."""
        return 0 if self.train.imitates else self.rollout.max_staleness

    @property
    def importance(self) -> str:
        usual = "masked" if self.staleness else self.rollout.engine_traits.importance
        return self.train.objective.importance or usual

    def max_logprob_gap(self, staleness: int) -> float | None:
        """The limit on the sampler's mean log-probability gap: wider for stale weights, none for the local sampler."""
        usual = 1.0 if staleness else self.rollout.engine_traits.max_logprob_gap
        return self.train.max_logprob_gap or usual

    @property
    def learning_rate(self) -> float:
        default = 2e-5 if self.model.lora else 1e-6
        return default if self.train.lr is None else self.train.lr
