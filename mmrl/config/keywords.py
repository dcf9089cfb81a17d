"""`mmrl.train`'s keywords as a config: one dataset's keys stand beside the sections."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmrl.config.foreign_names import config_advice
from mmrl.config.objects import plain_rewards, plain_source, plain_task, plain_values
from mmrl.config.schema import Config, DatasetSettings
from mmrl.errors import UserError

SIDES = {"data": "train", "eval_data": "eval", "test_data": "test"}
DATASET_KEYS = DatasetSettings.model_fields.keys() - SIDES.values()
RIVALS = {"steps": "epochs", "epochs": "steps"}  # under `train`, setting one takes the other away


def with_keywords(values: dict[str, Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A config's plain values, with the keywords over them. A keyword of None is left out."""
    for name in keywords.keys() - {*SIDES, *DATASET_KEYS, *Config.model_fields}:
        if advice := config_advice(name):
            raise UserError(f"unknown keyword '{name}'. {advice}")
    sections = {name: value for name, value in keywords.items() if value is not None}
    sides = {name: sections.pop(name) for name in SIDES if name in sections and not _is_section(name, sections[name])}
    dataset = {SIDES[name]: plain_source(rows, name) for name, rows in sides.items()}
    if "rewards" in sections:
        dataset["rewards"] = plain_rewards(sections.pop("rewards"), "rewards")
    if "task" in sections:
        dataset |= plain_task(sections.pop("task"), sections.pop("task_options", None), "task")
    dataset |= {name: sections.pop(name) for name in DATASET_KEYS if name in sections}
    if "model" in sections and not isinstance(sections["model"], Mapping):
        sections["model"] = {"name": plain_values(sections["model"], "model")}
    if "teacher" in sections and not isinstance(sections["teacher"], Mapping):
        sections["teacher"] = {"model": plain_values(sections["teacher"], "teacher")}

    values = dict(merged(values, plain_values(sections)))
    if dataset:
        if not isinstance(listed := values.get("data") or [{}], list) or not isinstance(listed[0], dict):
            raise UserError("a config's data should be a list of datasets, such as [{'train': rows}]")
        first, *others = listed
        if others:
            raise UserError(f"{min(dataset)} is for a config with one dataset. Set it in an entry of data instead.")
        values["data"] = [first | plain_values(dataset)]
    if keywords and "output" not in values and isinstance(values.get("model"), dict):
        values["output"] = f"runs/{Path(str(values['model'].get('name'))).name}"
    return values


def merged(base: Any, change: Any, section: str = "") -> Any:
    if not isinstance(base, dict) or not isinstance(change, dict):
        return change
    replaced = {RIVALS.get(key) for key, value in change.items() if section == "train" and value is not None}
    kept = {key: value for key, value in base.items() if key not in replaced}
    return kept | {key: merged(base.get(key), value, key) for key, value in change.items()}


def _is_section(name: str, value: Any) -> bool:
    """Whether `data` lists datasets, as in a config, and not rows."""
    if name != "data" or not (isinstance(value, list) and value and isinstance(value[0], Mapping)):
        return False
    has_side = any(side in value[0] for side in SIDES.values())
    return has_side and (
        "task" in value[0] or "rewards" in value[0] or value[0].keys() <= DatasetSettings.model_fields.keys()
    )
