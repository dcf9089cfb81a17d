"""GRPO on BabyAI after a dozen demonstrations. The controls are as many more steps on those, and blank frames."""

import _levels
from _levels import ROLLOUT, demonstrations, level, walker
from _trial import Figures, Trial, figures, reinforcing

import mmrl

STEPS, RATE, TEMPERATURE = 150, 2e-4, 1.5


def compare(trial: Trial) -> Figures:
    start, data = walker(trial), level(trial, 8 * STEPS)
    played = trial.train(
        "grpo", start, data, reinforcing("grpo", STEPS, RATE), rollout=ROLLOUT | {"temperature": TEMPERATURE}
    )
    shown = data | {"train": demonstrations(trial)["train"]}
    imitated = trial.train("sft", start, shown, reinforcing("sft", STEPS, RATE), rollout=ROLLOUT)
    scores = {"grpo": played.after, "sft": imitated.after, "cold start": played.before}
    found = {name: figures(own, "success") for name, own in scores.items()}
    asking = {"task": f"{_levels.__file__}:Blank", "task_options": data["task_options"], "template": "{question}"}
    for name, draws in (
        ("grpo, on blank frames", {}),
        ("random actions", {"temperature": 1000, "samples": 2, "max_new_tokens": 1}),
    ):
        blind = mmrl.evaluate(played.output, data=data["eval"], out=trial.folder / "evals", **asking, **draws)
        found[name] = {"success": blind.metrics["success"]}
    return found
