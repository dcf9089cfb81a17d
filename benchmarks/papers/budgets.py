"""ActiveVLN's cut-off at twice the expert's actions, against none but the limit on turns. Both are scored with it."""

from _levels import ROLLOUT, level, walker
from _trial import Figures, Trial, reinforcing

import mmrl

STEPS, RATE = 20, 2e-4


def compare(trial: Trial) -> Figures:
    found, scored = {}, level(trial, 400)
    for name, factor in (("cut off", 2), ("not cut off", None)):
        data = level(trial, 400, budget_factor=factor) | {"eval": None}
        train = reinforcing("activevln", STEPS, RATE, resample=2)
        result = trial.train(name, walker(trial), data, train, rollout=ROLLOUT)
        asking = {key: scored[key] for key in ("task", "task_options")} | {"out": trial.folder / "evals"}
        frames = sum(row["turns"] * row["rollouts"] for row in result.metrics)
        found[name] = {
            "success": mmrl.evaluate(result.output, data=scored["eval"], **asking).metrics["success"],
            "frames": frames,
        }
    return found
