"""A loaded model with its family, its precision and the weights that train."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from mmrl.models.backbone import Backbone
from mmrl.models.family import Family
from mmrl.models.manifest import Manifest, weights_stamp
from mmrl.models.shared_family import SharedFamily


def language_module_names(model: Any) -> set[str]:
    """Everything else, connector included, counts as the vision tower."""
    language = {*model.get_decoder().modules(), model.get_output_embeddings()}
    return {name for name, module in model.named_modules() if module in language}


class Policy:
    def __init__(self, model: Any, family: Family, adapter: Any, base: str, bfloat16: bool, cache_mb: int) -> None:
        self.model = model  # the transformers model, with any LoRA layers in place
        self.family = family
        self.adapter = adapter  # peft's wrapper around `model`, or None
        self._base, self._base_stamp = base, weights_stamp(base) if adapter else None
        self.bfloat16 = bfloat16
        self.device: torch.device = model.device
        self.images_encoded = 0
        self.backbone = Backbone(self, family, cache_mb) if isinstance(family, SharedFamily) and family.shared else None

        # Dropout would make the learner score another distribution than was sampled, so the model stays in
        # evaluation mode. Only the layers' own flag is raised, which activation checkpointing looks at.
        model.eval()
        for module in model.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.training = module.gradient_checkpointing
        self._tunable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.set_train_vision(False)

        # A checkpoint's own defaults, such as top-k 1 or a repetition penalty, must reach no sampler.
        chat = family.chat
        padding = chat.tokenizer.pad_token_id
        model.generation_config = GenerationConfig(
            do_sample=False,
            eos_token_id=chat.stop_ids,
            pad_token_id=chat.stop_ids[0] if padding is None else padding,
            suppress_tokens=chat.media_ids,
        )

    def set_train_vision(self, train_vision: bool) -> None:
        self.train_vision = train_vision
        language = language_module_names(self.model)
        for name, weight in self._tunable.items():
            weight.requires_grad_(train_vision or name.rpartition(".")[0] in language)
        if self.backbone:
            self.backbone.vision.forget()

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self._tunable.items() if weight.requires_grad}

    @property
    def banned_ids(self) -> list[int]:
        """Never sampled: media placeholders, and the rows that pad the vocabulary."""
        chat, width = self.family.chat, self.model.get_output_embeddings().out_features
        return [*(id_ for id_ in chat.media_ids if id_ < width), *range(len(chat.tokenizer), width)]

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    def save(self, folder: Path, manifest: Manifest) -> None:
        """As plain transformers or peft load it."""
        if self.adapter:
            self.adapter.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # peft's empty template
            self.model.generation_config.save_pretrained(folder)
        else:
            self.model.save_pretrained(folder)
        self.family.processor.save_pretrained(folder)
        base, stamp = (self._base, self._base_stamp) if self.adapter else (None, None)
        own = {"base": base, "base_stamp": stamp, "coords": self.family.dialect.coords}
        manifest.model_copy(update=own).save(folder)
