"""From a file, a recipe's name or a mapping, plus overrides, to the validated stages of a run."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from mmrl.config.foreign_names import config_advice
from mmrl.config.keywords import RIVALS, merged, with_keywords
from mmrl.config.mixture import SearchSettings
from mmrl.config.objects import plain_values
from mmrl.config.schema import Config, ModelSettings
from mmrl.config.section import Section
from mmrl.config.validation import validate
from mmrl.config.yaml_files import parse_yaml, read_yaml
from mmrl.errors import UserError, suggestion
from mmrl.files import FORMAT_VERSION

CHOSEN_KEYS = {"steps", "lr", "schedule", "warmup_steps"}  # under `train`: what mmrl may choose for a stage
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    stages: tuple[Config, ...]
    search: SearchSettings = field(default_factory=SearchSettings)

    @property
    def output(self) -> Path:
        return Path(self.stages[0].output).expanduser()

    @property
    def model(self) -> ModelSettings:
        """The settings that the model is built from, with room to train the vision tower if any stage does."""
        train_vision = any(stage.model.train_vision for stage in self.stages)
        return self.stages[0].model.model_copy(update={"train_vision": train_vision})

    @property
    def total_steps(self) -> int:
        return sum(stage.train.steps for stage in self.stages)

    def steps_of(self, stage: int) -> range:
        """A stage's step numbers, which run on from the stage before."""
        before = sum(earlier.train.steps for earlier in self.stages[:stage])
        return range(before + 1, before + self.stages[stage].train.steps + 1)

    def with_lengths(self, lengths: Mapping[int, int]) -> "Plan":
        """The plan with `rollout.max_new_tokens` from `lengths`, by stage, wherever a stage leaves it out."""
        stages = list(self.stages)
        for index, stage in enumerate(stages):
            if index in lengths and stage.rollout.fits_length:
                rollout = stage.rollout.model_copy(update={"max_new_tokens": lengths[index]})
                stages[index] = stage.model_copy(update={"rollout": rollout})
        return Plan(tuple(stages), self.search)

    def with_steps(self, steps: Mapping[int, int], settled: bool) -> "Plan":
        """The plan with `train.steps` from `steps`, by stage, wherever a stage counts in epochs."""
        stages = list(self.stages)
        for index, stage in enumerate(stages):
            if index in steps and stage.train.epochs:
                change = {"steps": steps[index], "epochs": None if settled else stage.train.epochs}
                stages[index] = _with_train(stage, change)
        return Plan(tuple(stages), self.search)

    @property
    def leaves_method_open(self) -> bool:
        return len(self.stages) == 1 and "method" not in self.stages[0].train.model_fields_set

    def with_left_out(self, index: int, values: Mapping[str, Any]) -> "Plan":
        """The plan with these values under a stage's `train`, for the keys that it leaves out."""
        stages, train = list(self.stages), self.stages[index].train
        given = train.model_dump(exclude_unset=True, exclude_none=True)
        stages[index] = _with_train(stages[index], {key: values[key] for key in values.keys() - given.keys()})
        return Plan(tuple(stages), self.search)

    def with_cold_start(self, imitation: Mapping[str, Any], reinforcement: Mapping[str, Any]) -> "Plan":
        """Its one stage as two, of sft and of grpo. Its lengths give way, its lr is grpo's and its warm-up sft's."""
        sft = {"method": "sft", "steps": imitation["steps"], "lr": imitation["lr"]}
        grpo = {"method": "grpo", "steps": reinforcement["steps"], "warmup_steps": 0}
        stages = tuple(_with_train(self.stages[0], own | {"epochs": None}) for own in (sft, grpo))
        return Plan(stages, self.search).with_left_out(0, imitation).with_left_out(1, reinforcement)

    def resolved(self) -> dict[str, Any]:
        """Every setting, in a form that `read_plan` reads back to the same plan."""
        stages = [stage.model_dump(mode="json") for stage in self.stages]
        resolved = {"format_version": FORMAT_VERSION, **stages[0]}
        if len(stages) > 1:
            resolved["stages"] = [_difference(stages[0], stage) for stage in stages]
        return resolved


def is_cold_start(stages: Sequence[Config]) -> bool:
    return [stage.train.method for stage in stages] == ["sft", "grpo"]


def chosen_settings(stage: Config) -> dict[str, Any]:
    return stage.train.model_dump(include=CHOSEN_KEYS)


def _with_train(stage: Config, values: Mapping[str, Any]) -> Config:
    return stage.model_copy(update={"train": stage.train.model_copy(update=values)})


class _WithSearch(Section):
    search: SearchSettings


def recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("mmrl.recipes"))).glob("*.yaml"))}


def read_plan(
    source: ConfigSource, overrides: Iterable[str], schema: type[Config], keywords: Mapping[str, Any]
) -> Plan:
    where: object = "config"
    if isinstance(source, Mapping):
        values = plain_values(source)
    elif not isinstance(source, str | os.PathLike):
        raise UserError(f"config: should be a file, a recipe's name or a dict, not a {type(source).__name__}")
    else:
        where = path = _find_config(source)
        values = read_yaml(path)
        if not isinstance(values, dict):
            raise UserError(f"{path}: should hold keys and values, such as 'model: {{name: ...}}'")
        values = plain_values(json.loads(json.dumps(values, default=str)))  # an override must not reach an alias's twin
        values.setdefault("output", f"runs/{path.stem}")
        _anchor_paths(values, path.parent)
    values = with_keywords(values, keywords)
    overridden = [_apply_override(values, override) for override in overrides]
    overridden += flatten({name: keywords[name] for name in ("train", "rollout") if keywords.get(name)}).keys() - {""}
    values = plain_values(values)  # an override may list functions
    _anchor_paths(values, Path())

    if (version := values.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise UserError(f"{where}: has format version {version}; this mmrl reads {FORMAT_VERSION}. Upgrade mmrl.")
    search = validate(_WithSearch, {"search": values.pop("search", None) or {}}, where).search
    changes = values.pop("stages", None) or [{}]
    if isinstance(changes, dict) and all(str(key).isdecimal() for key in changes):
        raise UserError(f"{where}: has no stages to override. List them in it, as a run's config.yaml does.")
    if not isinstance(changes, list) or not all(isinstance(change, dict) for change in changes):
        raise UserError(f"{where}: stages should be a list of overrides, such as '- train: {{method: sft}}'")
    for key in overridden:
        alike = [f"train.{name}" for name in RIVALS] if key.removeprefix("train.") in RIVALS else [key]
        if all(any(_sets(change, one) for one in alike) for change in changes):
            last = f"stages.{len(changes) - 1}.{key}"
            raise UserError(f"{key} would have no effect, as every stage sets it. For the last stage, use {last}.")
    labels = [f"{where}, stages.{index}" if change else where for index, change in enumerate(changes)]
    stages = [validate(schema, merged(values, change), label) for change, label in zip(changes, labels, strict=True)]
    for stage, label in zip(stages, labels, strict=True):
        _check_same_run(stages[0], stage, label)
    _check_teacher(stages, where)
    return Plan(tuple(stages), search)


def flatten(values: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings as dotted keys."""
    if not values or not isinstance(values, dict | list):
        return {prefix.rstrip("."): values}
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return {key: leaf for name, value in items for key, leaf in flatten(value, f"{prefix}{name}.").items()}


def _find_config(source: str | os.PathLike[str]) -> Path:
    if Path(source).is_file():
        return Path(source)
    recipes = recipe_files()
    if str(source) not in recipes:
        raise UserError(f"{source}: is neither a file nor a shipped recipe. {suggestion(str(source), recipes)}")
    return recipes[str(source)]


def _apply_override(values: dict[str, Any], override: str) -> str:
    key, equals, text = override.partition("=") if isinstance(override, str) else ("", "", "")
    if not equals:
        raise UserError(f"override '{override}' should read key=value, such as train.steps=100")
    *parents, last = key.split(".")
    node: Any = values
    for part in parents:
        slot = _slot(node, part, key)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        if not isinstance(child, dict | list):
            child = node[slot] = {"path": child} if isinstance(child, str) else {}
        node = child
    is_text = last in ("system", "template")  # free text such as "{question}: answer" is not YAML
    node[_slot(node, last, key)] = text if is_text and text != "null" else parse_yaml(text, f"override {key}")
    if parents[-1:] == ["train"] and last in RIVALS and node[last] is not None:
        node.pop(RIVALS[last], None)
    return key


def _slot(node: Any, part: str, key: str) -> Any:
    if not isinstance(node, list):
        return part
    if not part.isdecimal() or int(part) >= len(node):
        problem = f"'{part}' should be a position in a list of {len(node)}, counted from 0"
        raise UserError(f"override {key}: {config_advice(part) or problem}")
    return int(part)


def _sets(change: dict[str, Any], key: str) -> bool:
    """Whether a stage replaces the value of a dotted key."""
    node: Any = change
    for part in key.split("."):
        if not isinstance(node, dict):
            return True
        if part not in node:
            return False
        node = node[part]
    return not isinstance(node, dict)


def _anchor_paths(values: Any, folder: Path, key: str = "") -> None:
    """Make the paths that exist below `folder` absolute. Other names are hub ids, or are reported by their reader."""
    if isinstance(values, list):
        for item in values:
            _anchor_paths(item, folder, key)
    elif isinstance(values, dict) and key == "tool_options":
        if isinstance(search := values.get("search"), dict) and isinstance(search.get("folder"), str):
            search["folder"] = _anchored(search["folder"], folder)
    elif isinstance(values, dict) and key not in ("task_options", "columns", "vllm", "options"):
        for name, value in values.items():
            is_path = name in ("train", "eval", "test", "path", "images") or (key, name) == ("model", "name")
            is_path |= (key, name) == ("judge", "model") and not values.get("url")
            is_path |= (key, name) in (("", "teacher"), ("stages", "teacher"), ("teacher", "model"))
            if isinstance(value, str) and is_path:
                values[name] = _anchored(value, folder)
            elif isinstance(value, str) and (name in ("task", "advantage", "loss") or (key, name) == ("parts", "name")):
                values[name] = _anchored_class(value, folder)
            elif isinstance(value, dict) and name == "rewards":
                values[name] = {_anchored_class(term, folder): weight for term, weight in value.items()}
            elif isinstance(value, list) and name in ("tools", "parts"):
                values[name] = [_anchored_class(tool, folder) if isinstance(tool, str) else tool for tool in value]
                _anchor_paths(values[name], folder, name)
            else:
                _anchor_paths(value, folder, name)


def _anchored(name: str, folder: Path) -> str:
    path = folder / Path(name.replace("\\", "/")).expanduser()
    return os.path.abspath(path) if name and os.path.exists(path) else name  # noqa: PTH100, PTH110


def _anchored_class(name: str, folder: Path) -> str:
    file, colon, class_name = name.rpartition(":")
    return f"{_anchored(file, folder)}{colon}{class_name}" if file.endswith(".py") else name


def _difference(base: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _difference(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in other.items()
        if key not in base or value != base[key]
    }


def _check_teacher(stages: Sequence[Config], where: object) -> None:
    if (teacher := stages[0].teacher) is None:
        return
    taught = [index for index, stage in enumerate(stages) if stage.train.objective.distill]
    if "method" not in stages[0].train.model_fields_set and not taught:
        raise UserError(f"{where}: has a teacher, so set train.method to distill or kdrl")
    if not teacher.model and taught and taught[0]:
        raise UserError(
            f"{where}: without teacher.model, the teacher is the model as the run began, before its earlier stages. "
            "Train those as a run of their own, and give that as model.name."
        )


def _check_same_run(first: Config, stage: Config, where: object) -> None:
    fixed: dict[str, Any] = dict.fromkeys(("output", "seed", "trackers", "parallel", "model", "judge", "teacher"), True)
    fixed["rollout"] = {"engine", "vllm"}
    ours, theirs = (flatten(config.model_dump(include=fixed)) for config in (first, stage))
    for key in sorted((ours.keys() | theirs.keys()) - {"model.train_vision"}):
        if ours.get(key) != theirs.get(key):
            raise UserError(f"{where}: {key} must be the same in every stage")
