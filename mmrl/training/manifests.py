"""What a checkpoint records of its training data, so that its model can be asked in the same way."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmrl.config.schema import Config, TaskSettings, TurnSettings
from mmrl.datasets.unlabelled import constant
from mmrl.models.manifest import Manifest, TrainedTask, Wording, manifest_of, short_name
from mmrl.plugins import absolute_name
from mmrl.records.sample import IMAGE_MARK, Message, Sample
from mmrl.rollout.harness import Harness
from mmrl.runs.model_card import QUESTION
from mmrl.training.data import TaskData


def stage_manifest(config: Config, data: list[TaskData], harness: Harness) -> Manifest:
    turns = config.rollout.model_dump(include=set(TurnSettings.model_fields))
    turns["tools"] = [absolute_name(tool) for tool in turns["tools"]]
    return Manifest(
        trained_from=_public_base(config.model.name),
        media=config.media,
        max_new_tokens=config.rollout.max_new_tokens,
        turns=TurnSettings(**turns),
        tasks=[_trained_task(entry, harness) for entry in data if entry.train.samples],
    )


def _public_base(name: str) -> str:
    """A hub id, or a folder's last name. A model in a folder that mmrl has trained passes its own on."""
    return (manifest_of(name).trained_from or short_name(name)) if Path(name).expanduser().exists() else name


def _trained_task(entry: TaskData, harness: Harness) -> TrainedTask:
    settings = entry.rubric.settings.model_dump(include=set(TaskSettings.model_fields))
    settings["task"] = absolute_name(settings["task"])
    settings["rewards"] = {absolute_name(name): weight for name, weight in settings["rewards"].items()}
    settings["tools"] = settings["tools"] and list(map(absolute_name, settings["tools"]))
    samples = entry.train.samples
    constants = {
        "question": constant(sample.question for sample in samples),
        "options": constant(sample.options for sample in samples) or [],
        "labels": constant(sample.label_set for sample in samples) or [],
        "fields": constant(map(entry.rubric.task.prompt_fields, samples)) or {},
        "history": constant(map(_text_history, samples)) or constant(map(_system_message, samples)) or [],
    }
    trained = TrainedTask(dataset=entry.name, settings=TaskSettings(**settings), **constants)
    return trained.model_copy(update={"wording": _wording(entry, trained, harness)})


def _wording(entry: TaskData, trained: TrainedTask, harness: Harness) -> Wording | None:
    """The prompt of a sample that has only what all had in common, as the others may be private."""
    if entry.rubric.task.interactive:
        return Wording(user="", is_interactive=True)
    sample = replace(
        entry.train.samples[0],
        question=QUESTION if trained.question is None else trained.question,
        answer=None,
        options=tuple(trained.options),
        label_set=tuple(trained.labels),
        extra=trained.fields,
        history=tuple(map(Message._make, trained.history)),
    )
    try:
        system, text, _ = harness.wording(entry.rubric, sample)
    except Exception:  # a user's task may word its prompt from any field; the card then shows the template
        return None
    system = "\n\n".join(filter(None, [system, *(content for role, content in trained.history if role == "system")]))
    images = 0 if sample.video else len(entry.train.samples[0].own_files)
    return Wording(system=system or None, user=text, images=images, is_video=bool(sample.video))


def _text_history(sample: Sample) -> Sequence[Message]:
    return () if any(IMAGE_MARK in message.content for message in sample.history) else sample.history


def _system_message(sample: Sample) -> Sequence[Message]:
    return [message for message in sample.history[:1] if message.role == "system"]
