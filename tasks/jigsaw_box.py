"""Find a patch that was moved. Puzzles are made from any pictures, so no labels are needed."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from mmrl.errors import UserError
from mmrl.media.geometry import Box
from mmrl.media.images import image_size
from mmrl.records.sample import Sample
from mmrl.scoring.task import Example

from . import grounding
from ._puzzles import Side, cell_size, digest_of, is_plain_picture, puzzle_sample, rings

PATCH_SHARES = (0.4, 0.8)  # of a cell's side
Moves = Sequence[tuple[Box, Box]]  # from where each patch is cut, and where it is pasted


@dataclass
class JigsawBox(grounding.Grounding):
    rows: Side = 2
    columns: Side = 2

    def __post_init__(self) -> None:
        if self.rows * self.columns < 2:
            raise UserError("options of task jigsaw_box: rows times columns must be at least 2")

    def derive(self, sample: Sample, flaws: Counter[str]) -> Iterable[Sample]:
        if not is_plain_picture(sample):
            return (sample,)
        digest = digest_of(sample.image)
        example, moves = self._puzzle(random.Random(digest), image_size(sample.image.path))
        name = f"{digest}-{self.rows}x{self.columns}-box"
        return (puzzle_sample(sample, example, name, 1, lambda: [_moved(sample.image.load(), moves)]),)

    def generate(self, rng: random.Random) -> Example:
        image = rings(rng)
        example, moves = self._puzzle(rng, image.size)
        return replace(example, images=[_moved(image, moves)])

    def _puzzle(self, rng: random.Random, size: tuple[int, int]) -> tuple[Example, Moves]:
        """One patch of the same size in each cell. That of the asked cell always moves."""
        cell, count = cell_size(size, self.rows, self.columns), self.rows * self.columns
        patch, boxes = [round(side * rng.uniform(*PATCH_SHARES)) for side in cell], []
        for row, column in (divmod(index, self.columns) for index in range(count)):
            x, y = (
                n * side + rng.randint(0, side - own) for n, side, own in zip((column, row), cell, patch, strict=True)
            )
            boxes.append(Box.from_xywh(x, y, *patch))
        asked, targets = rng.randrange(count), boxes
        while targets[asked] == boxes[asked]:
            targets = rng.sample(boxes, count)
        question = (
            f"This picture has {self.rows} rows and {self.columns} columns of cells, numbered from 1 row by row. A "
            f"patch was cut from each, and the patches were shuffled. Find the patch that came from cell {asked + 1}."
        )
        return Example(question, list(targets[asked])), list(zip(boxes, targets, strict=True))


def _moved(image: Image.Image, moves: Moves) -> Image.Image:
    shuffled = image.copy()
    for source, target in moves:
        shuffled.paste(image.crop(source), (int(target.x1), int(target.y1)))
    return shuffled
