"""Real data for mixture.py: licence plates and steel defects, each beside a copy with shuffled labels."""

import random
from pathlib import Path

from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.files import json_line, write_file
from mmrl.scoring.registry import load_task

ASKING = {
    "plates": {
        "task": "ocr",
        "task_options": {"ignore_separators": True},
        "template": "{question} Answer with the licence plate's number alone.",
    },
    "steel": {"task": "classification"},
}
COLD_START_SAMPLES = 36


def real_config(plates: Path, steel: Path, out: Path) -> dict:
    """A short cold start on a few right labels, then GRPO. Half of each validation set is kept for the test."""
    sources = {"plates": plates / "{}.csv", "steel": steel / "ImageSets/Main/{}.txt"}
    rng, clean, shuffled = random.Random(0), [], []
    for name, source in sources.items():
        train, held_out = (records_of(name, str(source).format(side), rng) for side in ("train", "val"))
        answers = rng.sample([row["answer"] for row in train], len(train))
        files = {
            "train": train,
            "eval": held_out[::2],
            "test": held_out[1::2],
            "shuffled": [row | {"answer": answer} for row, answer in zip(train, answers, strict=True)],
        }
        paths = {side: str(out / f"{name}-{side}.jsonl") for side in files}
        for side, rows in files.items():
            write_file(Path(paths[side]), map(json_line, rows))
        shuffled.append({"name": f"random-{name}", **ASKING[name], "train": paths.pop("shuffled")})
        clean.append({"name": name, **ASKING[name], **paths})
    few = [
        own | {"train": {"path": own["train"], "limit": COLD_START_SAMPLES}, "eval": None, "test": None}
        for own in clean
    ]
    return {
        "model": {"name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "lora": {"rank": 16}, "dtype": "bfloat16"},
        "media": {"max_pixels": 512**2},
        "data": clean + shuffled,
        "rollout": {"group_size": 8, "max_new_tokens": 12},
        "stages": [
            {"data": few, "train": {"method": "sft", "steps": 36, "prompts_per_step": 4, "lr": 5e-4}},
            {"train": {"method": "grpo", "steps": 48, "prompts_per_step": 8, "lr": 5e-5, "schedule": "linear"}},
        ],
    }


def records_of(name: str, path: str, rng: random.Random) -> list[dict]:
    samples = load_dataset(Source(path=path), load_task(ASKING[name]["task"])).samples
    rows = [{"image": str(sample.images[0].path), "answer": sample.answer} for sample in samples]
    return rng.sample(rows, len(rows))
