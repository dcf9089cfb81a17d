"""A contact sheet: some samples with their labels drawn."""

import io
import random
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmrl.errors import UserError
from mmrl.media.drawing import Canvas
from mmrl.media.frame_store import FrameStore
from mmrl.media.geometry import Box, Point
from mmrl.media.video import Clip
from mmrl.ownership import Ledger
from mmrl.records.sample import IMAGE_MARK, Sample
from mmrl.scoring.task import Task

SAMPLES, COLUMNS, CELL, CAPTION = 24, 4, 360, 40
COLOUR, FONT_SIZE = "#00c853", 12


def write_sheet(task: Task[Any], samples: Sequence[Sample], path: Path, problems: list[str]) -> str | None:
    if not samples:
        return None
    chosen = sorted(random.Random(0).sample(range(len(samples)), min(len(samples), SAMPLES)))
    rows = -(-len(chosen) // COLUMNS)
    sheet = Image.new("RGB", (min(len(chosen), COLUMNS) * CELL, rows * (CELL + CAPTION)), "#202124")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    store = FrameStore()
    for place, sample in enumerate(samples[index] for index in chosen):
        left, top = place % COLUMNS * CELL + 4, place // COLUMNS * (CELL + CAPTION) + 4
        task.draw(canvas := Canvas(), sample.answer)
        try:
            image = _painted(_montage(store, sample.video, canvas) if sample.video else sample.image.load(), canvas)
        except UserError as error:
            problems.append(f"{sample.where}: {error}")
            continue
        sheet.paste(image, (left, top))
        caption = f"{sample.id}: {task.question(sample)[:200].replace(IMAGE_MARK, '')}"
        pen.text((left, top + image.height + 4), textwrap.fill(caption, 56, max_lines=2), "white", font)
    # A PNG's usual compression would take longer than checking a small dataset does.
    sheet.save(content := io.BytesIO(), Image.registered_extensions()[path.suffix.lower()], compress_level=1)
    Ledger.in_cache().write(path, content.getvalue())
    return str(path)


def _painted(original: Image.Image, canvas: Canvas) -> Image.Image:
    image = ImageOps.contain(original, (CELL - 8, CELL - 8))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(FONT_SIZE)

    def scaled(x: float, y: float) -> Point:
        return Point(x * image.width / original.width, y * image.height / original.height)

    for box, _ in canvas.boxes:
        pen.rectangle((*scaled(box.x1, box.y1), *scaled(box.x2, box.y2)), outline=COLOUR, width=2)
    for start, end, _ in canvas.lines:
        pen.line((*scaled(*start), *scaled(*end)), COLOUR)
    for point, _ in canvas.points:
        pen.circle(scaled(*point), 4, COLOUR, "black")
    for place, text in [*canvas.tags, (Point(0, 0), canvas.title)]:
        x, bottom = scaled(*place)
        y = max(bottom - FONT_SIZE - 4, 0)
        if text:
            pen.rectangle((x, y, x + pen.textlength(text, font) + 4, y + FONT_SIZE + 3), COLOUR)
            pen.text((x + 2, y), text, "black", font)
    return image


def _montage(store: FrameStore, clip: Clip, canvas: Canvas) -> Image.Image:
    """Nine frames, each with its time. Those within a span of the canvas get a box on it."""
    assert clip.size is not None
    size = clip.size.fitted(CELL / 3)
    frames, montage = store.frames(clip, 9, size), Image.new("RGB", (3 * size.width, 3 * size.height))
    pen, font = ImageDraw.Draw(montage), ImageFont.load_default(FONT_SIZE)
    for index, (file, time) in enumerate(zip(frames.files, frames.times, strict=True)):
        left, top = index % 3 * size.width, index // 3 * size.height
        montage.paste(file.load(), (left, top))
        pen.text((left + 2, top + size.height - 2), f"{time:.1f} s", "white", font, "ld", stroke_width=1, stroke_fill=0)
        if any(span.start <= time < span.end for span in canvas.spans):
            canvas.box(Box.from_xywh(left, top, size.width - 1, size.height - 1))
    return montage
