"""A short run for each preset and part, in which it acts. As a script, it trains them all into a folder."""

import os
import random
import sys
from pathlib import Path

from corridor import corridor
from helpers import ROOT, VARIED_TASK, noise_image, tiny_config, write_lines
from PIL import Image
from tiny_clip import save_tiny_clip

import mmrl
from mmrl.config.presets import PRESETS
from mmrl.tasks.classification import Classification

COLOURS = ["red", "green", "blue"]
PARTS = {
    "masked": {"top_entropy": 0.5, "entropy_bonus": 0.1, "dual_clip": 1.001, "kl": 0.1},
    "filtered": {"accuracy_range": [0.2, 0.9], "difficulty_weight": True, "judge_bonus": 1},
    "topped-up": {"top_up": 2},
    "aligned": {},
    "by-token": {"method": "distill", "distill_from": "token"},
    "annealed": {
        "method": "chord",
        "imitation_decay": 3,
        "replay_successes": 2,
        "resample": 2,
        "batch_scale": "tokens",
    },
}
SPYING = {
    "task": "spy",
    "task_options": {"players": 3, "rounds": 1},
    "train": {"generate": 16},
    "template": "{question}",
}
ACTING = {name: {} for name in ("simplevla-rl", "activevln", "co-rft")}
ACTING |= {name: {"critic_warmup": 1} for name in ("vla-rl", "ui-tars-2")}
ACTING["dart-gui"] = {"replay_demonstrations": True}
ACTING["vlm-rl"] = {"good_frame": "red", "bad_frame": "grey", "frame_range": [-1, 1]}
STARTS = {"vrag-rl": "searcher", "pixel-reasoner": "searcher", "vision-zero": "player"}
# These only recombine what the others cover, so they wait for `make test-presets`.
RECOMBINED = {"dr-grpo", "cispo", "rloo", "lite-ppo", "apo", "chord", "mgpo", "mini-o3", "vigorl", "simpletir"}
RECOMBINED |= {"arpo", "dart", "activevln", "simplevla-rl", "ppo", "dpo"}
NAMES = [name for name in (*PRESETS, *PARTS) if name not in RECOMBINED or os.environ.get("MMRL_EVERY_PRESET")]


class Guess(Classification):
    """The picture does not tell, so a cold start learns the form, and groups stay mixed."""

    def generate(self, rng: random.Random) -> mmrl.Example:
        fields = {"options": COLOURS, "reasoning": rng.choice(COLOURS)}
        answer, fields["rejected"] = rng.choice(COLOURS), "none"
        fields["corrected"] = [{"text": "some", "was": "none", "severity": 2}, {"text": answer, "misperceived": True}]
        return mmrl.Example("Which?", answer, [Image.linear_gradient("L").resize((64, 64))], fields)


def guessing(count):
    task = {"task": f"{__file__}:Guess", "style": "think", "template": "{question}"}
    return [task | {"name": "d", "train": {"generate": count}}]


def cold_start(folder):
    train = {"method": "sft", "steps": 50, "prompts_per_step": 4, "lr": 3e-3, "schedule": "linear"}
    mmrl.train(
        tiny_config("tiny-qwen3-vl", folder / "cold", data=guessing(100), train=train, rollout={"max_new_tokens": 24})
    )
    mmrl.train(tiny_config("tiny-qwen3-vl", folder / "player", data=[SPYING], train=train | {"steps": 20}))
    save_tiny_clip(folder / "clip")
    rows = []
    for colour in COLOURS:
        noise_image(folder / "pages" / f"{colour}.png", seed=len(colour))
        calls = [{"tool": "search", "query": colour}]
        rows.append({"question": "Find", "answer": colour, "pages": ["red.png"], "tool_calls": calls})
    write_lines(folder / "searches.jsonl", rows)
    searching = config_of("vrag-rl", folder, "cold") | {"output": str(folder / "searcher"), "train": train}
    mmrl.train(searching, "model.name=tiny-qwen3-vl", "train.steps=100")


def config_of(name, folder, variant):
    train = {"steps": 3, "prompts_per_step": 3, "lr": 1e-4, **PARTS.get(name, {"method": name})}
    sections = {"data": guessing(4), "rollout": {"max_new_tokens": 24}, "judge": None}
    if name in ("t-grpo", "framethinker"):
        sections["data"] = [{"task": VARIED_TASK, "train": str(folder / "clips/data.jsonl")}]
    elif name in ("mgpo", "mini-o3", "vigorl"):
        sections["data"] = [{"task": VARIED_TASK, "train": {"generate": 4}, "rewards": {"format": 0.1}}]
    elif STARTS.get(name) == "searcher":
        sections["data"] = [{"task": VARIED_TASK, "train": str(folder / "searches.jsonl")}]
        sections["rollout"] = {
            "max_new_tokens": 24,
            "max_turns": 2,
            "tools": ["search"],
            "tool_options": {"search": {"folder": str(folder / "pages")}},
        }
        train |= {"tool_share": 1} if name == "pixel-reasoner" else {}  # most episodes search
    elif name == "vision-zero":
        sections["data"] = [SPYING]
    elif name in ACTING:
        sections["data"] = [corridor(max_actions=4) | {"train": {"generate": 2}}]
        sections["rollout"] = {
            "max_turns": 4,
            "window": 2,
            "action_tokens": True,
            "min_new_tokens": 1,
            "max_new_tokens": 2,
        }
        sections["rollout"] |= {} if name in ("co-rft", "dart-gui") else {"max_new_tokens": 1}  # those imitate
        train |= ACTING[name] | ({"frame_model": str(folder / "clip")} if name == "vlm-rl" else {})
    elif name == "ppo":
        train["critic_warmup"] = 1
    elif name == "ui-s1":
        sections["data"] = [{"task": f"{ROOT / 'tests/wandering_task.py'}:Judged", "train": {"generate": 4}}]
        sections["rollout"] = {"max_turns": 3}
    elif name == "aligned":
        sections["data"] = [
            guessing(4)[0] | {"eval": str(folder / "colours/data.jsonl")},
            guessing(4)[0] | {"name": "e"},
        ]
        sections["mixture"] = {"alignment": True}
    if name in ("stable-reinforce", "trust-grpo", "filtered"):
        sections["judge"] = {"model": "tiny-smolvlm"}
    if name in ("distill", "kdrl", "by-token"):
        sections["teacher"] = {"sees": "answer"} if name == "kdrl" else {"model": "tiny-qwen3-vl"}
    train |= {"save_every": 1, "keep_checkpoints": 3} | ({} if name == "sft" else {"updates_per_batch": 2})
    start = "tiny-qwen3-vl" if name in ACTING else str(folder / STARTS.get(name, "cold"))
    return tiny_config(start, folder / variant / name, train=train, **sections)


if __name__ == "__main__":
    for name in NAMES:
        mmrl.train(config_of(name, Path(sys.argv[1]), "two"))
