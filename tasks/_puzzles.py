"""What the tasks that make puzzles of any picture share."""

import hashlib
import io
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from PIL import Image, ImageDraw
from pydantic import Field

from mmrl.files import cache_folder, write_cached
from mmrl.media.probe import ImageFile
from mmrl.records.sample import Sample
from mmrl.scoring.task import Example, Flaw

from ._scenes import SIZE

Side = Annotated[int, Field(ge=1, le=8)]
MIN_PATCH_SIDE = 8


def is_plain_picture(sample: Sample) -> bool:
    """Whether it is not a puzzle yet."""
    return len(sample.images) == 1 and not (sample.question and sample.answer is not None)


def digest_of(image: ImageFile) -> str:
    """A picture's bytes decide its puzzle."""
    return image.digest or hashlib.sha256(Path(image.path).read_bytes()).hexdigest()[:32]


def puzzle_sample(
    sample: Sample, example: Example, name: str, count: int, pictures: Callable[[], Sequence[Image.Image]]
) -> Sample:
    """The example, with `count` pictures that are kept in the cache under `name`."""
    paths = [cache_folder() / "jigsaw" / f"{name}-{n}.jpg" for n in range(count)]
    if not paths[-1].exists():
        for path, image in zip(paths, pictures(), strict=True):
            content = io.BytesIO()
            image.save(content, "JPEG", quality=95, subsampling=0)
            write_cached(path, content.getvalue())
    images, options = tuple(ImageFile(str(path)) for path in paths), tuple(example.fields.get("options", ()))
    # Recorded reasoning and zooms are about the uncut image.
    extra = {key: value for key, value in sample.extra.items() if key not in ("reasoning", "tool_calls")}
    return Sample(
        sample.id, example.question, example.answer, images, options, extra=extra, file=sample.file, row=sample.row
    )


def cell_size(size: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
    width, height = size[0] // columns, size[1] // rows
    if min(width, height) < MIN_PATCH_SIDE:
        raise Flaw("image too small to cut", f"the image is too small to cut into {rows} by {columns}")
    return width, height


def rings(rng: random.Random) -> Image.Image:
    """Rings around the centre, whose curves show where each patch belongs."""
    image = Image.new("RGB", SIZE, "white")
    centre = (rng.randint(216, 296), rng.randint(216, 296))
    for radius in range(420, 0, -rng.randint(50, 80)):
        ImageDraw.Draw(image).circle(centre, radius, tuple(rng.randint(0, 255) for _ in range(3)))
    return image
