"""The recipe zoom-cpu, from a cold start that has learned to zoom and then mostly to guess without it."""

from _scenes import captioner
from _trial import HELD_OUT, Figures, Trial, figures, imitating, records, reinforcing

OPTIONS = {"scene": "detail", "kind": "short"}
TASK = {"task": "qa", "task_options": OPTIONS}
ROLLOUT = {
    "max_new_tokens": 16,
    "max_turns": 2,
    "tools": ["zoom"],
    "tool_options": {"zoom": {"window": 64, "enlarge_to": 0}},
}
ZOOMS_EVERY, STEPS = 14, 25


def compare(trial: Trial) -> Figures:
    shared = trial.shared()
    zooms = shared.data("qa", 150, "train", **OPTIONS)
    data = TASK | {"train": zooms, "eval": shared.data("qa", 100, "eval", **OPTIONS)}
    zooming = shared.train("zooming", captioner(trial), data, imitating(300), rollout=ROLLOUT).output
    fresh = shared.data("qa", 640, "guess", **OPTIONS)
    rows = [row | {"tool_calls": None} if n % ZOOMS_EVERY else row for n, row in enumerate(records(fresh))]
    data = TASK | {"train": shared.rewritten(fresh, "rare", rows)}
    start = shared.train("model", zooming, data, imitating(40, 2e-4, schedule="linear"), rollout=ROLLOUT).output

    data = TASK | {
        "train": trial.data("qa", 8 * STEPS, "train", **OPTIONS),
        "eval": trial.data("qa", HELD_OUT // 2, "eval", **OPTIONS),
    }
    found = {}
    for method in ("pixel-reasoner", "grpo"):
        result = trial.train(method, start, data, reinforcing(method, STEPS, 1e-4), rollout=ROLLOUT)
        rates = [row["tool_use"] for row in result.metrics if "tool_use" in row]
        found[method] = figures(result.after, "accuracy", "tool_use") | {"tool_use in training": sum(rates) / STEPS}
    return found | {"cold start": figures(result.before, "accuracy", "tool_use")}
