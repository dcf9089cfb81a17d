"""Three boxes in a room of 4 by 4, half of which is taken. The cold start imitates random layouts without a fault."""

from _scenes import captioner
from _trial import Figures, Trial, figures, imitating, reinforcing

STEPS = 80


def settings(turns: int, **sources: str) -> tuple[dict, dict]:
    return {"task": "layout", "task_options": {"turns": turns}} | sources, {"max_new_tokens": 20, "max_turns": turns}


def compare(trial: Trial) -> Figures:
    shared = trial.shared()
    data, rollout = settings(2, train=shared.data("layout", 500, "train"))
    start = shared.train("model", captioner(trial), data, imitating(150), rollout=rollout).output
    sources, results = {side: trial.data("layout", count, side) for side, count in (("train", 320), ("eval", 100))}, {}
    for name, method, turns in (("grpo", "grpo", 1), ("grpo in two turns", "grpo", 2), ("sft", "sft", 1)):
        data, rollout = settings(turns, **sources)
        results[name] = trial.train(name, start, data, reinforcing(method, STEPS, 4e-4), rollout=rollout)
    scores = {name: result.after for name, result in results.items()} | {"cold start": results["sft"].before}
    return {name: figures(own, "faultless", "colliding", "misplaced") for name, own in scores.items()}
