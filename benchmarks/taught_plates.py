"""SmolVLM2-500M learns half of the licence plates, and teaches the 256M on the other half, without their labels.

    python benchmarks/taught_plates.py PLATES

PLATES holds train.csv and val.csv. An interrupted benchmark resumes.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from shuffled_copies import ASKING, records_of

import mmrl
from mmrl.files import json_line, read_whole_lines, write_file
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.metrics import Means
from mmrl.stats.intervals import paired_intervals, written

SMALL, LARGE = (f"HuggingFaceTB/SmolVLM2-{size}-Video-Instruct" for size in ("256M", "500M"))
TRAIN = {"epochs": 2, "prompts_per_step": 4, "lr": 3e-4, "schedule": "linear", "warmup_steps": 5, "eval_every": 0}


def rights(run: Path, last: bool = True) -> Means:
    folder = RunFolder(run)
    rows = read_whole_lines(folder.rollouts_file("eval", folder.logged_steps("eval")[-1 if last else 0]))
    return Means([{"accuracy": float(row["terms"]["accuracy"] == 1)} for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plates", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/taught-plates"))
    arguments = parser.parse_args()
    out, rows = arguments.out.absolute(), records_of("plates", str(arguments.plates / "train.csv"), random.Random(0))

    def train(name: str, model: str, records: list[dict], method: str, **sections: object) -> Path:
        write_file(path := out / f"{name}.jsonl", map(json_line, records))
        config = {
            "model": {"name": model, "lora": {"rank": 16}, "dtype": "bfloat16"},
            "media": {"max_pixels": 512**2},
            "data": [{**ASKING["plates"], "train": str(path), "eval": str(arguments.plates / "val.csv")}],
            "rollout": {"group_size": 4, "max_new_tokens": 12},
            "train": TRAIN | {"method": method},
        }
        return mmrl.train(config | sections, output=out / name).output

    teacher, unlabelled = train("teacher", LARGE, rows[::2], "sft"), [{"image": row["image"]} for row in rows[1::2]]
    distilled = train("distilled", SMALL, unlabelled, "distill", teacher={"model": str(teacher)})
    with mmrl.load(teacher, dtype="bfloat16") as model:
        answers = model([row["image"] for row in unlabelled])
    taught = [row | {"answer": own.prediction} for row, own in zip(unlabelled, answers, strict=True) if own.prediction]
    scores = {
        "The student, distilled": rights(distilled),
        "The student, by SFT on the teacher's answers": rights(train("imitated", SMALL, taught, "sft")),
        "The student, untrained": rights(distilled, last=False),
        "The teacher": rights(teacher),
    }
    ours, *_ = scores.values()
    every = np.arange(len(ours.columns["accuracy"]))
    for name, own in scores.items():
        score, lead = own(every)["accuracy"], ours(every)["accuracy"] - own(every)["accuracy"]
        print(f"| {name} | {score:.3f} | {written(lead, paired_intervals(ours, own, every)['accuracy'], True)} |")


if __name__ == "__main__":
    main()
