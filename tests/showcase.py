"""A tiny model that gives known answers, and a LoRA run on it."""

from helpers import numbered_clip, tiny_config, write_lines
from PIL import ExifTags, Image

import mmrl

MARKUP = '<img src=x onerror="document.title=1"><b id=injected>${7*6}{{7}}</b>'
COLOURS = ["red", "green", "blue", "yellow", "purple"]
PLACE = (0.1, 0.5, 0.4, 0.9)  # of the blue patch, in shares of the upright picture


def photograph(path, size):
    """Stored on its side, as a phone does."""
    upright, exif = Image.new("RGB", size, "white"), Image.Exif()
    upright.paste("blue", [round(share * side) for share, side in zip(PLACE, size * 2, strict=True)])
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    return path


def make_showcase(folder):
    photograph(folder / "photo.jpg", (300, 400))
    numbered_clip(folder / "clip.mp4", range(10), rate=1)
    for colour in COLOURS:
        Image.new("RGB", (64, 64), colour).save(folder / f"{colour}.png")
    zooms = [{"tool": "zoom", "bbox_2d": box} for box in ([0, 160, 180, 400], [30, 200, 120, 360])]
    frames, click = {"tool": "frames", "start": 4, "end": 8}, {"action": "click", "bbox": [30, 200, 120, 360]}
    records = {
        "where": ("grounding", [{"question": "Find it", "answer": [30, 200, 120, 360], "image": "photo.jpg"}]),
        "when": ("temporal", [{"question": "When", "answer": [2, 6], "video": "clip.mp4"}]),
        "look": ("qa", [{"question": "What is there", "answer": "blue", "image": "photo.jpg", "tool_calls": zooms}]),
        "peek": ("qa", [{"question": "See", "answer": "bars", "video": "clip.mp4", "tool_calls": [frames]}]),
        "dots": ("counting", [{"question": "Count", "answer": [[60, 240], [240, 80]], "image": "photo.jpg"}]),
        "tap": ("gui", [{"question": "Tap", "answer": click, "image": "photo.jpg"}]),
        "colour": ("classification", [{"question": "Name", "answer": c, "image": f"{c}.png"} for c in COLOURS]),
    }
    data = [
        {
            "name": name,
            "task": task,
            "template": "{question}",
            "task_options": {"points": True} if name == "dots" else {},
            "tools": {"look": ["zoom"], "peek": ["frames"]}.get(name, []),
            "weight": len(rows),
        }
        | dict.fromkeys(("train", "eval"), str(write_lines(folder / f"{name}.jsonl", rows)))
        for name, (task, rows) in records.items()
    ]
    shared = {"data": data, "rollout": {"max_new_tokens": 48, "max_turns": 3}, "media": {"max_frames": 2}}
    train = {"method": "sft", "steps": 110, "prompts_per_step": 11, "lr": 2e-3, "warmup_steps": 5, "schedule": "linear"}
    taught = mmrl.train(tiny_config("tiny-qwen3-vl", folder / "taught", train=train, **shared))
    assert all(taught.after[f"{name}/{'mIoU' if name == 'when' else 'accuracy'}"] == 1 for name in records), (
        taught.after
    )
    shared["rollout"]["temperature"] = 2
    model = {"name": str(folder / "taught/final"), "lora": {"rank": 2}}
    mmrl.train(tiny_config(model, folder / "tuned", train={"prompts_per_step": 11, "lr": 1e-4}, **shared))
