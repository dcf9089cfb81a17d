"""A model of Qwen2.5-VL-3B's shape with random weights, which needs no download."""

import json
from pathlib import Path

TEXT = {"hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36, "num_attention_heads": 16}
VISION = {"hidden_size": 1280, "intermediate_size": 3420, "depth": 32, "num_heads": 16, "out_hidden_size": 2048}
VOCABULARY = 151_936


def write_model(folder: Path, toy: bool, device: str) -> None:
    """At toy size, it keeps the tiny model's widths."""
    import torch
    import transformers

    from mmrl.models.tiny import TINY_MODELS

    tiny, processor = TINY_MODELS["tiny-qwen2.5-vl"]()
    settings, vocabulary = tiny.to_dict(), 2000 if toy else VOCABULARY
    settings["text_config"] |= {"vocab_size": vocabulary, "layer_types": None}
    if not toy:
        rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
        settings["text_config"] |= TEXT | {"rope_parameters": rope}
        settings["vision_config"] |= VISION | {"fullatt_block_indexes": [7, 15, 23, 31]}
    config = type(tiny)(**settings | {"tie_word_embeddings": True})
    with torch.device(device):
        transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    processor.save_pretrained(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokenizer["model"]["vocab"] = words | {f"word{id_}": id_ for id_ in range(len(words), vocabulary)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
