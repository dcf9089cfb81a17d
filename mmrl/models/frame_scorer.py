"""A frozen model such as CLIP, which says which of two sentences a picture is nearer to."""

from collections.abc import Sequence

import torch
import transformers as hf
from torch.nn.functional import normalize

from mmrl.errors import UserError
from mmrl.media.images import load_image

BATCH = 32


class FrameScorer:
    def __init__(self, name: str, good: str, bad: str, device: torch.device) -> None:
        try:
            self._processor = hf.AutoProcessor.from_pretrained(name)
            self._model = hf.AutoModel.from_pretrained(name, use_safetensors=True).to(device).eval()
            texts = self._processor(text=[good, bad], padding="max_length", truncation=True, return_tensors="pt")
            with torch.no_grad():
                self._texts = normalize(self._model.get_text_features(**texts.to(device)).pooler_output)
        except (OSError, ValueError, AttributeError, ImportError) as error:
            raise UserError(f"{name}: cannot be loaded as a model like CLIP: {error}") from None

    @torch.no_grad()
    def badness(self, paths: Sequence[str]) -> list[float]:
        """Each picture's cosine with the bad sentence, less that with the good one."""
        found: list[float] = []
        for start in range(0, len(paths), BATCH):
            pixels = self._processor(images=list(map(load_image, paths[start : start + BATCH])), return_tensors="pt")
            images = normalize(self._model.get_image_features(**pixels.to(self._texts.device)).pooler_output)
            found += (images @ (self._texts[1] - self._texts[0])).tolist()
        return found
