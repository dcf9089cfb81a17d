"""Five manoeuvres from one frame of highway-env. The best constant plan is chosen on the cold start's seeds."""

import itertools
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from _scenes import CAPTION, captioner
from _trial import Figures, Trial, figures, imitating, reinforcing

import mmrl
from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.files import read_json, write_file
from mmrl.media.probe import stored_image
from mmrl.tasks.driving import MANOEUVRES, Driving

TASK = {"task": "driving", "task_options": {"processes": 1}}
SETTINGS = {
    "media": {"max_pixels": 256 * 64},
    "rollout": {"max_new_tokens": 6, "action_tokens": True},
}
STEPS, HELD_OUT = 80, 400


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
    return trial.shared("driving").data("driving", 3000, "train")


def plans(path: str) -> Iterator[dict[str, Any]]:
    """The expert's, with their frames, so that many epochs of imitation need not replay them in the simulator."""
    with closing(Driving(processes=1)) as task:
        for sample in load_dataset(Source(path=path), task).samples:
            frame = stored_image(task.opening(sample, "train").media[0], Path(path).parent / "frames")
            yield {
                "question": task.default_question,
                "image": frame.path,
                "answer": " ".join(task.demonstration(sample)),
            }


def driver(trial: Trial) -> Path:
    if not (recorded := Path(seeds := shown(trial)).with_name("plans.jsonl")).exists():
        trial.rewritten(seeds, "plans", list(plans(seeds)))
    data, train = {"task": CAPTION, "train": str(recorded)}, imitating(2000, 5e-4, schedule="linear")
    return trial.shared("driving").train("model", captioner(trial), data, train, media=SETTINGS["media"]).output


def compare(trial: Trial) -> Figures:
    data = TASK | {"train": trial.data("driving", 8 * STEPS, "train"), "eval": trial.data("driving", HELD_OUT, "eval")}
    played = trial.train("grpo", driver(trial), data, reinforcing("grpo", STEPS, 5e-5), **SETTINGS)
    scores, plan = {"grpo": played.after, "cold start": played.before}, best_plan(trial.shared(), shown(trial))
    found = {name: figures(own, "score", "collision", "progress") for name, own in scores.items()}
    return found | {f"always {plan}": {"score": plan_score(plan, data["eval"], HELD_OUT)}}
