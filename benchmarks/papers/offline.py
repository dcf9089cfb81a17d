"""CO-RFT on 60 BabyAI episodes, half of which begin with a needless turn to and fro, twice over."""

from contextlib import closing

from _levels import ROLLOUT, level, walker
from _trial import Figures, Trial, figures, imitating, records

from mmrl.config.schema import Source
from mmrl.datasets.loading import load_dataset
from mmrl.tasks.gym import Gym

DETOUR, STEPS = ["left", "right"] * 2, 100


def compare(trial: Trial) -> Figures:
    data = level(trial, 60, scoring="return", budget_factor=None, max_actions=24)
    with closing(Gym(**data["task_options"])) as task:
        direct = list(map(task.demonstration, load_dataset(Source(path=data["train"]), task).samples))
    rows = [
        row | {"actions": DETOUR * (n % 2) + own}
        for n, (row, own) in enumerate(zip(records(data["train"]), direct, strict=True))
    ]
    every = trial.rewritten(data["train"], "recorded", rows)
    shorter = trial.rewritten(data["train"], "shorter", sorted(rows, key=lambda row: len(row["actions"]))[:30])
    found = {}
    for name, method, source in (
        ("co-rft", "co-rft", every),
        ("sft", "sft", every),
        ("sft on the shorter half", "sft", shorter),
    ):
        train = imitating(STEPS, 3e-4, method=method, prompts_per_step=4, schedule="linear")
        found[name] = figures(
            trial.train(name, walker(trial), data | {"train": source}, train, rollout=ROLLOUT).after,
            "success",
            "actions",
        )
    return found
