"""A frozen SAM 2, which turns a box and a point into a mask."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import transformers as hf
from PIL import Image

from mmrl.errors import UserError
from mmrl.media.geometry import Box, Point
from mmrl.scoring.masks import Pixels


@torch.inference_mode()
def masks_of(name: str, image: Image.Image, boxes: Sequence[Box], points: Sequence[Point]) -> Pixels:
    """[objects, height, width]"""
    processor, model = load_segmenter(name)
    prompts = {"input_boxes": [list(map(list, boxes))], "input_points": [[[list(point)] for point in points]]}
    inputs = processor(image, **prompts, input_labels=[[[1]] * len(points)], return_tensors="pt").to(model.device)
    logits = model(**inputs, multimask_output=False).pred_masks.cpu()
    masks: Pixels = processor.post_process_masks(logits, inputs["original_sizes"])[0][:, 0].numpy()
    return masks


def check_segmenter(name: str) -> None:
    _loaded(hf.Sam2Processor, name)


def _loaded(cls: Any, name: str, **options: Any) -> Any:
    try:
        return cls.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise UserError(f"segmenter {name} is neither box nor flood, and cannot be loaded as SAM 2: {error}") from None


@functools.lru_cache(maxsize=1)
def load_segmenter(name: str) -> tuple[Any, Any]:
    processor, model = _loaded(hf.Sam2Processor, name), _loaded(hf.Sam2Model, name, use_safetensors=True)
    return processor, model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
