"""Cut BCCD's cells out into a folder for each class: a classification set in which 85% of the labels are one class.

python benchmarks/cell_crops.py BCCD crops/
"""

import sys
from pathlib import Path

from PIL import Image

from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.scoring.registry import load_task


def main(voc: str, out: str) -> None:
    for split in ("train", "val"):
        for sample in load_dataset(Source(path=voc, split=split), load_task("detection", {})).samples:
            picture = Image.open(sample.image.path)
            for number, cell in enumerate(sample.answer):
                (folder := Path(out, split, cell.label)).mkdir(parents=True, exist_ok=True)
                picture.crop(tuple(cell.box)).save(folder / f"{sample.id}-{number}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
