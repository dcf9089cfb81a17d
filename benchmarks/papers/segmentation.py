"""Two shapes that may overlap. A flood fill from the point, within the box, stands in for the segmenter."""

from _scenes import better_finder
from _trial import HELD_OUT, Figures, Trial, figures, imitating, reinforcing

TASK, ROLLOUT = {"task": "segmentation", "task_options": {"segmenter": "flood"}}, {"max_new_tokens": 32}
STEPS = 60


def compare(trial: Trial) -> Figures:
    shared = trial.shared()
    data = TASK | {"train": shared.data("segmentation", 1000, "train")}
    start = shared.train("model", better_finder(trial), data, imitating(100, 5e-4), rollout=ROLLOUT).output
    sides = {"train": 8 * STEPS, "eval": HELD_OUT}
    data = TASK | {side: trial.data("segmentation", count, side) for side, count in sides.items()}
    results = {
        name: trial.train(name, start, data, reinforcing(name, STEPS, 1e-4), rollout=ROLLOUT)
        for name in ("grpo", "sft")
    }
    scores = {name: result.after for name, result in results.items()} | {"cold start": results["sft"].before}
    return {name: figures(own, "gIoU", "cIoU", "accuracy") for name, own in scores.items()}
