"""Five manoeuvres from one frame of highway-env. The best constant plan is chosen on the cold start's seeds."""

import itertools
from contextlib import closing
from pathlib import Path
from statistics import fmean

from _scenes import captioner
from _trial import Figures, Trial, figures, imitating, reinforcing

import mmrl
from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.files import read_json, write_file
from mmrl.tasks.driving import MANOEUVRES, Driving

TASK = {"task": "driving", "task_options": {"processes": 1}}
SETTINGS = {
    "media": {"max_pixels": 256 * 64},
    "rollout": {"min_new_tokens": 5, "max_new_tokens": 6, "action_tokens": True},
}
STEPS, HELD_OUT = 40, 200


def plan_score(plan: str, path: str, count: int) -> float:
    with closing(Driving(processes=1)) as task:
        scores = []
        for sample in load_dataset(Source(path=path), task).samples[:count]:
            with closing(task.environment(sample, mmrl.Context("eval", None, str))) as episode:
                episode.reset()
                episode.step(plan)
                scores.append(episode.reward())
    return fmean(scores)


def best_plan(shared: Trial, path: str) -> str:
    """Of those that make one manoeuvre and then hold to another."""
    if not (saved := shared.folder / "plan.json").exists():
        plans = [
            " ".join([first, *[then] * 4]) for first, then in itertools.product(MANOEUVRES, ("none", "up", "down"))
        ]
        write_file(saved, f'"{max(plans, key=lambda plan: plan_score(plan, path, 200))}"')
    return read_json(saved)


def shown(trial: Trial) -> str:
    return trial.shared("driving").data("driving", 1200, "train")


def driver(trial: Trial) -> Path:
    data, train = TASK | {"train": shown(trial)}, imitating(250, 7e-4)
    return trial.shared("driving").train("model", captioner(trial), data, train, **SETTINGS).output


def compare(trial: Trial) -> Figures:
    data = TASK | {"train": trial.data("driving", 8 * STEPS, "train"), "eval": trial.data("driving", HELD_OUT, "eval")}
    played = trial.train("grpo", driver(trial), data, reinforcing("grpo", STEPS, 2e-4), **SETTINGS)
    scores, plan = {"grpo": played.after, "cold start": played.before}, best_plan(trial.shared(), shown(trial))
    found = {name: figures(own, "score", "collision", "progress") for name, own in scores.items()}
    return found | {f"always {plan}": {"score": plan_score(plan, data["eval"], HELD_OUT)}}
