"""`mmrl data check`: what is in a dataset, and what looks wrong with it."""

import random
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from mmrl.config.schema import Source
from mmrl.datasets.conventions import convention_warnings
from mmrl.datasets.loading import inspect_dataset
from mmrl.datasets.sample import IMAGE_MARK, Sample
from mmrl.datasets.splits import shared_images
from mmrl.errors import UserError
from mmrl.files import cache_folder
from mmrl.media.drawing import FONT_SIZE, Canvas
from mmrl.media.frame_store import FrameStore
from mmrl.media.geometry import Box, Size
from mmrl.media.video import Clip
from mmrl.rollout.tools.recordings import recorded_call_problem
from mmrl.scoring.task import Task

SHEET_SAMPLES, SHEET_COLUMNS, CELL, CAPTION = 24, 4, 360, 40
LOPSIDED_SHARE = 0.8
MAX_LABELS = 1000


@dataclass
class Findings:
    layout: str
    count: int
    images: int
    videos: int
    labels: dict[str, int]
    flaws: dict[str, int]  # repaired or skipped by rule
    warnings: list[str]
    problems: list[str]  # rows that training would refuse
    overlap: int | None  # eval samples that share an image with these
    sheet: str | None


def check_dataset(source: Source, task: Task[Any], held_out: Source | None, sheet: Path | None) -> Findings:
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"{sheet}: the contact sheet's name should end in .png or .jpg")
    dataset = inspect_dataset(source, task)
    samples = dataset.samples
    labels = Counter(label for sample in samples for label in task.labels(sample))
    warnings = convention_warnings(source, task)
    for label, count in labels.most_common(1):
        if len(samples) >= 10 and count > LOPSIDED_SHARE * labels.total() and not task.spatial:
            warnings.append(f"{count} of {labels.total()} labels are '{label}', so a constant answer scores well")
    dataset.problems += [problem for sample in samples if (problem := recorded_call_problem(sample, warnings))]
    overlap = None
    if held_out:
        other = inspect_dataset(held_out, task)
        dataset.problems += other.problems
        shared = shared_images(samples, other.samples)
        if overlap := len(shared):
            warnings.append(
                f"{overlap} of {len(other.samples)} eval samples overlap with this data, first {shared[0].where}"
            )

    sheet = sheet or cache_folder() / "sheets" / f"{dataset.fingerprint()[:8]}.png"
    drawn = _write_sheet(task, [sample for sample in samples if sample.files], sheet, dataset.problems)
    images = len({image.path for sample in samples for image in sample.images})
    videos = len({sample.video.path for sample in samples if sample.video})
    common = dict(labels.most_common(MAX_LABELS))
    return Findings(
        dataset.layout,
        len(samples),
        images,
        videos,
        common,
        dict(dataset.flaws),
        warnings,
        dataset.problems,
        overlap,
        drawn,
    )


def _write_sheet(task: Task[Any], samples: Sequence[Sample], path: Path, problems: list[str]) -> str | None:
    if not samples:
        return None
    chosen = sorted(random.Random(0).sample(range(len(samples)), min(len(samples), SHEET_SAMPLES)))
    rows = -(-len(chosen) // SHEET_COLUMNS)
    sheet = Image.new("RGB", (min(len(chosen), SHEET_COLUMNS) * CELL, rows * (CELL + CAPTION)), "#202124")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    store = FrameStore()
    for place, sample in enumerate(samples[index] for index in chosen):
        left, top = place % SHEET_COLUMNS * CELL + 4, place // SHEET_COLUMNS * (CELL + CAPTION) + 4
        try:
            canvas = _montage(store, sample.video) if sample.video else Canvas(sample.image.load(), CELL - 8)
        except UserError as error:
            problems.append(f"{sample.where}: {error}")
            continue
        task.draw(canvas, sample.answer)
        sheet.paste(canvas.image, (left, top))
        caption = f"{sample.id}: {task.question(sample)[:200].replace(IMAGE_MARK, '')}"
        pen.text((left, top + canvas.image.height + 4), textwrap.fill(caption, 56, max_lines=2), "white", font)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)
    return str(path)


def _montage(store: FrameStore, clip: Clip) -> Canvas:
    """Nine frames, each with its time."""
    assert clip.size is not None
    size = Size(*(max(round(side * CELL / 3 / max(clip.size)), 1) for side in clip.size))
    frames, montage = store.frames(clip, 9, size), Image.new("RGB", (3 * size.width, 3 * size.height))
    pen, font = ImageDraw.Draw(montage), ImageFont.load_default(FONT_SIZE)
    places = {}
    for index, (file, time) in enumerate(zip(frames.files, frames.times, strict=True)):
        left, top = index % 3 * size.width, index // 3 * size.height
        places[time] = Box.from_xywh(left, top, size.width - 1, size.height - 1)
        montage.paste(file.load(), (left, top))
        pen.text((left + 2, top + size.height - 2), f"{time:.1f} s", "white", font, "ld", stroke_width=1, stroke_fill=0)
    return Canvas(montage, CELL - 8, places)
