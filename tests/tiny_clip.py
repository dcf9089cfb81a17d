import torch
import transformers as hf
from tokenizers.pre_tokenizers import ByteLevel


def save_tiny_clip(folder):
    """With random weights."""
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(vocab={token: id_ for id_, token in enumerate(tokens)}, merges=[], model_max_length=77)
    processor = hf.CLIPProcessor(hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32), tokenizer)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    torch.manual_seed(0)
    config = hf.CLIPConfig(text_config=small | text, vision_config=small | {"image_size": 32, "patch_size": 8})
    model = hf.CLIPModel(config).eval()
    model.save_pretrained(folder), processor.save_pretrained(folder)
    return model, processor
