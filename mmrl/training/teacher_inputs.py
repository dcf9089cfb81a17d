"""Which model teaches and what more it is shown, and whether both suit the student and its data."""

from collections.abc import Sequence
from typing import Any

from mmrl.config.schema import Config, ModelSettings
from mmrl.errors import UserError, raise_problems
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box, Size
from mmrl.media.probe import ImageFile
from mmrl.models.family import Family
from mmrl.models.loading import load_family
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.locations import read_numbers
from mmrl.scoring.task import Task
from mmrl.tools.base import ToolError, recorded_calls
from mmrl.tools.zoom import BOX_KEYS, Zoom
from mmrl.training.data import TaskData

USUAL_SIZES = (Size(640, 480), Size(3000, 4000))


def teacher_model(config: Config) -> ModelSettings:
    """Without a model of its own, the teacher is the student as the run began."""
    shared = config.model.model_dump(include={"device", "dtype", "share_prompt", "trust_remote_code"})
    if config.teacher and config.teacher.model:
        return ModelSettings(name=config.teacher.model, load_in_4bit=config.teacher.load_in_4bit, **shared)
    return config.model.model_copy(update={"lora": None, "compile": None})


def check_teacher(config: Config, data: Sequence[TaskData], student: Family, needs_inner_states: bool = False) -> None:
    """Refuse a teacher to which the student's tokens would mean something else."""
    settings = teacher_model(config)
    try:
        teacher, name = load_family(settings, config.media, runs_here=False), f"teacher {settings.name}"
    except UserError as error:
        raise UserError(f"teacher: {error}") from None
    if teacher.chat.tokenizer.get_vocab() != student.chat.tokenizer.get_vocab():
        raise UserError(
            f"{name}: has another tokenizer than the student, so it cannot score the student's tokens. "
            "To learn from its text instead, use mmrl data sample."
        )
    if any(teacher.view(size) != student.view(size) for size in USUAL_SIZES):
        theirs, ours = (family.view(USUAL_SIZES[0]) for family in (teacher, student))
        raise UserError(
            f"{name}: uses other coordinates ({theirs.box_format}, {theirs.units}) than the student "
            f"({ours.box_format}, {ours.units})"
        )
    sees_later = config.rollout.tools or any(entry.rubric.task.interactive for entry in data)
    if sees_later and any(teacher.image_token_count(size) != student.image_token_count(size) for size in USUAL_SIZES):
        raise UserError(f"{name}: makes other tokens of a picture than the student, so it cannot read later turns")
    if needs_inner_states and not teacher.shared:
        raise UserError(f"{name}: takes the plain path, which does not give the states of inner layers")
    if config.staleness and not teacher.shared:
        raise UserError(f"{name}: takes the plain path, where it needs rollout.max_staleness: 0")
    if sees := config.teacher and config.teacher.sees:
        raise_problems([p for entry in data for s in entry.train.samples if (p := _lack(entry.rubric.task, s, sees))])


def labelled_crop(task: Task[Any], sample: Sample) -> ImageFile:
    """The record's `crop`; or else the region of its first recorded zoom, or around its label's boxes."""
    if not sample.images or sample.size is None:
        raise ValueError("has no picture to crop")
    zooms = (call[key] for call in recorded_calls(sample)[:1] for key in BOX_KEYS if key in call)
    if (given := sample.extra.get("crop", next(zooms, None))) is not None:
        region = Box(*read_numbers(structured(given), 4, "'crop' as [x1, y1, x2, y2]"))
    else:
        canvas = Canvas()
        if sample.answer is not None:
            task.draw(canvas, sample.answer)
        if not canvas.boxes:
            raise ValueError("has neither a 'crop' nor a box in its label")
        x1, y1, x2, y2 = zip(*(box for box, _ in canvas.boxes), strict=True)
        region = Box(min(x1), min(y1), max(x2), max(y2))
    return Zoom().crop(sample.image, region.clipped(sample.size))


def _lack(task: Task[Any], sample: Sample, sees: str) -> str | None:
    try:
        if task.interactive or (sees == "answer" and sample.answer is None):
            raise ValueError("has no answer to show")
        if sees == "crop":
            labelled_crop(task, sample)
    except (ValueError, ToolError) as error:
        return f"{sample.where}: {error} (teacher.sees: {sees})"
    return None
