"""What a user can ask about: their own uploads, or an example."""

import functools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmrl.config.schema import Source
from mmrl.datasets.generation import generate_dataset
from mmrl.datasets.loading import load_dataset
from mmrl.errors import UserError
from mmrl.evaluation.unlabelled import bare_sample
from mmrl.media.images import SUFFIXES as IMAGE_SUFFIXES
from mmrl.media.probe import ImageFile
from mmrl.media.video import SUFFIXES as VIDEO_SUFFIXES
from mmrl.records.sample import Sample
from mmrl.report.changes import spread
from mmrl.runs.logged_answers import asked_sample
from mmrl.scoring.registry import load_task
from mmrl.scoring.rollout_log import RolloutLog, question_row

from .models import Model

MAX_PICTURES, MAX_UPLOAD_MB = 8, 100
EXAMPLES = 8
GENERATED = ("counting", "classification", "qa", "grounding", "temporal")
UPLOADS = "uploads"  # their folder within the demo's own
WHERE = "upload"  # stands for the file in a message


class Example(NamedTuple):
    entry: str  # in the list of tasks
    row: RolloutLog

    @property
    def key(self) -> str:
        """It names the same sample after a restart, and at a later checkpoint."""
        return json.dumps([self.row["dataset"], self.row["id"], self.row["question"]])

    @property
    def sample(self) -> Sample:
        images = tuple(map(ImageFile, self.row["images"]))
        return replace(asked_sample(self.row), images=images, image_index=self.row.get("image_index"), file=WHERE)


def uploaded_sample(paths: Sequence[str], scratch: Path, timed: bool = False) -> Sample:
    """A sample of the uploaded files. With `timed`, a GIF counts as a clip."""
    if len(paths) > MAX_PICTURES:
        raise UserError(f"{len(paths)} files are over the limit of {MAX_PICTURES}")
    files, stills = [Path(path).resolve() for path in paths], IMAGE_SUFFIXES - ({".gif"} if timed else set())
    # The page names the files, so it could name any.
    if not all(file.is_relative_to(scratch / UPLOADS) and file.is_file() for file in files):
        raise UserError("the demo no longer has this upload. Upload it again")
    if unknown := [file for file in files if file.suffix.lower() not in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)]:
        raise UserError(f"{unknown[0].name} is neither a picture nor a clip")
    parts = [bare_sample(file, file.parent, stills) for file in files]
    clips = [part.video for part in parts if part.video]
    if clips and len(parts) > 1:
        raise UserError("give one clip, or only pictures")
    images = tuple(image for part in parts for image in part.images)
    last = len(images) - 1 if images[1:] else None  # named, as pictures of several sizes are refused otherwise
    return Sample("", "", images=images, video=next(iter(clips), None), image_index=last, file=WHERE)


@functools.lru_cache(maxsize=16)
def known_questions(model: Model, scratch: Path) -> dict[str, list[RolloutLog]]:
    """By entry: a run's held-out samples, or else some that it trained on; without a task, generated ones."""
    if (run := model.run) is None:
        return {} if model.manifest.tasks else {name: [_generated(name, scratch)] for name in GENERATED}
    if not run.stores_whole_questions:
        return {}
    scored = [step for step in run.folder.logged_steps("eval") if step <= model.manifest.step]
    first_of_stage = run.stage_starts[run.stage_at(model.manifest.step)] + 1
    rows = run.rollouts("eval", scored[-1]) if scored else run.rollouts("step", first_of_stage)
    return {
        entry: list({row["id"]: row for row in rows if row["dataset"] == choice.dataset}.values())
        for entry, choice in model.choices.items()
        if choice.dataset
    }


def examples_of(model: Model, scratch: Path) -> dict[str, Example]:
    """By their keys."""
    known = known_questions(model, scratch)
    chosen = ((entry, row) for entry, rows in known.items() for row in spread(rows, max(EXAMPLES // len(known), 1)))
    examples = (Example(entry, model.run.located(row) if model.run else row) for entry, row in chosen)
    return {example.key: example for example in examples}


def _generated(name: str, scratch: Path) -> RolloutLog:
    task, folder = load_task(name), scratch / "examples" / name
    records = folder / "data.jsonl" if folder.exists() else generate_dataset(task, 1, folder, seed=0)
    (sample,) = load_dataset(Source(path=str(records)), task).samples
    return question_row(name, task, sample)
