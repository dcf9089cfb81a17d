"""Two shapes that may overlap. A flood fill from the point, within the box, stands in for the segmenter."""

from _scenes import finder
from _trial import HELD_OUT, Figures, Trial, figures, imitating, reinforcing

TASK, ROLLOUT = {"task": "segmentation", "task_options": {"segmenter": "flood"}}, {"max_new_tokens": 32}
STEPS = 120


def compare(trial: Trial) -> Figures:
    shared = trial.shared()
    data = TASK | {"train": shared.data("segmentation", 1000, "train")}
    start = shared.train("model", finder(trial), data, imitating(150), rollout=ROLLOUT).output
    sides = {"train": 8 * STEPS, "eval": HELD_OUT}
    data = TASK | {side: trial.data("segmentation", count, side) for side, count in sides.items()}
    results = {
        name: trial.train(name, start, data, reinforcing(name, STEPS), rollout=ROLLOUT) for name in ("grpo", "sft")
    }
    scores = {name: result.after for name, result in results.items()} | {"cold start": results["sft"].before}
    return {name: figures(own, "gIoU", "cIoU", "accuracy") for name, own in scores.items()}
