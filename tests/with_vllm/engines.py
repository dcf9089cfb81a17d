"""Runs that would show a stale cache or a missed update: the same few prompts, and large steps."""

import sys

from helpers import (
    VARIED_TASK,
    noise_image,
    numbered_clip,
    read_lines,
    run_to_end,
    save_config,
    tiny_config,
    write_lines,
)

TRAIN = [sys.executable, "-m", "mmrl", "train"]
ENGINES = {"colocated": {}, "server": {"server": True}}
VARIANTS = {
    "full": {"train_vision": True},
    "lora": {"lora": {"rank": 4}},
    "lora-vision": {"lora": {"rank": 4}, "train_vision": True},
}


def mixed_data():
    noise_image("a.png", (200, 150), 1), noise_image("b.png", (90, 300), 2)
    numbered_clip("long.mp4", range(0, 60, 2))
    media = [{"image": ["a.png", "b.png"]}, {"video": "long.mp4"}, {}]
    rows = [{"question": "What is this?", "answer": "red", **own} for own in media]
    return [{"task": VARIED_TASK, "name": "d", "train": str(write_lines("d.jsonl", rows)), "eval": "d.jsonl"}]


def zoom_stages():
    """A cold start teaches a real call, so that a crop arrives in the middle of an episode."""
    calls = [{"tool": "zoom", "bbox": [20, 30, 120, 90]}]
    rows = [{"question": "?", "answer": word, "image": "a.png", "tool_calls": calls} for word in ("red", "blue", "up")]
    data = [{"task": VARIED_TASK, "name": "z", "train": str(write_lines("z.jsonl", rows))}]
    shared = {"data": data, "rollout": {"tools": ["zoom"], "max_turns": 2, "max_new_tokens": 40, "temperature": 0.4}}
    cold = {"method": "sft", "steps": 90, "lr": 3e-3, "prompts_per_step": 3}
    return [shared | {"train": cold}, shared | {"train": {"steps": 2, "lr": 3e-4, "kl": 0.01, "prompts_per_step": 1}}]


def config_for(name, variant, engine, **sections):
    config = tiny_config(
        {"name": name, "dtype": "float32", **VARIANTS[variant]},
        data=mixed_data(),
        media={"max_pixels": 256 * 256 if "smol" in name else 112 * 112, "max_frames": 4},
        rollout={"engine": "vllm", "vllm": ENGINES[engine], "temperature": 0.7, "min_new_tokens": 2},
        train={"steps": 3, "prompts_per_step": 3, "lr": 5e-3},
    )
    return config | {name: config.get(name, {}) | v if isinstance(v, dict) else v for name, v in sections.items()}


def train_apart(config, *overrides):
    run_to_end(*TRAIN, save_config(config), *overrides)
    return sampled_steps()


def sampled_steps():
    return [row for row in read_lines("run/metrics.jsonl") if row["step"] and row["method"] != "sft"]


def assert_in_step(steps, count):
    print("logprob_gap:", [row["logprob_gap"] for row in steps])
    assert len(steps) == count
    assert all(row["logprob_gap"] < 1e-3 and row["importance_capped"] == 0 for row in steps)
    assert all(row["grad_norm"] > 0 for row in steps if "turns" not in row)
