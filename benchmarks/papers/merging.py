"""UI-TARS-2 on BabyAI: specialists for two levels by PPO, their merge, and one model trained on both."""

from pathlib import Path

from _levels import HELD_OUT, LEVEL, ROLLOUT, VIEW, level, walker
from _trial import Figures, Trial, reinforcing

import mmrl

LEVELS, STEPS = {"ball": LEVEL, "object": "BabyAI-GoToLocal-v0"}, 20


def compare(trial: Trial) -> Figures:
    view = VIEW | {"num_dists": 1}  # GoToLocal takes its goal from among them
    task = {key: value for key, value in level(trial, 400, env_options=view).items() if key.startswith("task")}

    def trained(name: str, *levels: str) -> Path:
        data = [task | {"name": own, "train": trial.data("gym", 800, own, env=LEVELS[own])} for own in levels]
        train = reinforcing("ui-tars-2", STEPS * len(levels), 2e-4, prompts_per_step=32)
        return trial.train(name, walker(trial), data, train, rollout=ROLLOUT | {"group_size": 1}).output

    def scores(model: Path) -> dict[str, float]:
        held_out = {name: trial.data("gym", HELD_OUT, f"{name}-eval", env=env) for name, env in LEVELS.items()}
        asking = task | {"out": trial.folder / "evals", "template": "{question}"}
        found = {name: mmrl.evaluate(model, data=own, **asking).metrics["success"] for name, own in held_out.items()}
        return {"success": sum(found.values()) / 2} | found

    specialists, merged = {name: trained(name, name) for name in LEVELS}, trial.folder / "merged"
    if not merged.exists():
        mmrl.merge(*specialists.values(), out=merged)
    models = {"merged": merged, **specialists, "joint": trained("joint", *LEVELS), "cold start": walker(trial)}
    return {name: scores(model) for name, model in models.items()}
