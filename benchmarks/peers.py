"""What a user would run without mmrl, for benchmarks/interfaces.py. Each imports only what it needs.

python benchmarks/peers.py FUNCTION ARGUMENT...
"""

import json
import sys
from pathlib import Path

BATCH, TOKENS, SIDE = 16, 8, 512


def generate(model: str, records: str, out: str) -> None:
    """Greedy answers by transformers' batched `generate`, from one tile for each picture."""
    import torch
    import transformers
    from PIL import Image

    one_tile = {"do_image_splitting": False, "size": {"longest_edge": SIDE}}
    processor = transformers.AutoProcessor.from_pretrained(model, padding_side="left", **one_tile)
    network = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
    rows, answers = list(map(json.loads, Path(records).read_text().splitlines())), []
    for start in range(0, len(rows), BATCH):
        contents = (
            [{"type": "image", "image": Image.open(row["image"])}, {"type": "text", "text": row["question"]}]
            for row in rows[start : start + BATCH]
        )
        chats = [[{"role": "user", "content": content}] for content in contents]
        inputs = processor.apply_chat_template(
            chats, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        ids = network.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
        answers += processor.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    Path(out).write_text(json.dumps(answers))


def coco(labels: str, results: str) -> None:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(labels)
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate(), evaluator.accumulate(), evaluator.summarize()


def decode(records: str, cache: str) -> None:
    """Load the records with `datasets`, and find that every picture decodes."""
    import datasets

    table = datasets.load_dataset("json", data_files=records, split="train", cache_dir=cache)
    for row in table.cast_column("image", datasets.Image()):
        assert row["image"].size


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
