"""The presets for pictures and one turn, from one cold start, at equal steps. An interrupted benchmark resumes.

    python benchmarks/presets.py

Each seed has its own training and held-out pictures. Presets that ask a judge are slow, and run only if named.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from over_seeds import with_interval

import mmrl
from mmrl.config.presets import PRESETS
from mmrl.training.data import on_disk
from mmrl.training.method import load_plan
from mmrl.training.result import TrainingResult

CONFIG = Path(__file__).with_suffix(".yaml")
COLD_START = (
    "train={method: sft, steps: 200, prompts_per_step: 16, lr: 7.0e-4, warmup_steps: 20, eval_every: 0}",
    "data.0.train.generate=1000",
)
ELSEWHERE = (
    "t-grpo",
    "ui-s1",
    "vision-zero",
    "distill",
    "kdrl",
    "rlfr",
    "ppo",
    "ui-tars-2",
    "dart-gui",
    "autovla",
    "vlm-rl",
)
LEFT_OUT = (*ELSEWHERE, "stable-reinforce", "trust-grpo")
METHODS = [name for name, preset in PRESETS.items() if name not in LEFT_OUT and preset.samples and not preset.rollout]
COLUMNS = "Method", "Accuracy", "Over `grpo`", "Each seed", "Final length", "Clipped", "Tokens sampled"
LAST_STEPS = 10


def train(name: str, seed: int, out: Path, *overrides: str) -> TrainingResult:
    (dataset,) = load_plan(CONFIG, overrides).stages[0].data
    data = [f"data.0.{side}={on_disk(dataset, 'row', side, seed, out / 'data').path}" for side in ("train", "eval")]
    return mmrl.train(CONFIG, f"seed={seed}", f"output={out / name}", *overrides, *data)


def logged(run: TrainingResult, key: str) -> list[float]:
    return [row[key] for row in run.metrics if row.get(key) is not None] or [0]


def final_length(run: TrainingResult) -> float:
    return sum(logged(run, "completion_tokens")[-LAST_STEPS:]) / sum(logged(run, "rollouts")[-LAST_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="the first is the baseline")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/presets"))
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    start, scores = train("cold-start", 0, out, *COLD_START).output, {}

    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for method in arguments.methods:
        changes = f"model.name={start}", f"train.method={method}"
        runs = [train(f"{method}-{seed}", seed, out, *changes) for seed in arguments.seeds]
        own = scores[method] = np.array([run.after["row/accuracy"] for run in runs])
        cells = [
            f"`{method}`",
            f"{own.mean():.3f}",
            with_interval(own - scores[arguments.methods[0]]),
            ", ".join(f"{score:.2f}" for score in own),
            f"{fmean(map(final_length, runs)):.1f}",
            f"{fmean(fmean(logged(run, 'clip_fraction')) for run in runs):.1%}",
            f"{fmean(sum(logged(run, 'completion_tokens')) for run in runs):,.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"The cold start scores {fmean(run.before['row/accuracy'] for run in runs):.3f}.")


if __name__ == "__main__":
    main()
