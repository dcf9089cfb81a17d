"""DART on 24 BabyAI seeds that come again and again. It is scored on those, as the point is to get each solved."""

from _levels import ROLLOUT, level, walker
from _trial import Figures, Trial, figures, reinforcing

STEPS, RATE = 24, 2e-4
SAMPLING = ROLLOUT | {"temperature": 0.3}  # at 1, every group has a success, and none is ever replayed
VARIANTS = {
    "dart-gui, with demonstrations": {"replay_demonstrations": True},
    "dart-gui": {},
    "dart-gui, without limits": {"turn_limit": False},
}


def compare(trial: Trial) -> Figures:
    data, found = level(trial, 24), {}
    for name, keys in VARIANTS.items():
        train = reinforcing("dart-gui", STEPS, RATE, kl=0, **keys)
        result = trial.train(
            name.replace(",", ""), walker(trial), data | {"eval": data["train"]}, train, rollout=SAMPLING
        )
        frames = sum(row["turns"] * row["rollouts"] for row in result.metrics[1:])
        found[name] = figures(result.after, "success") | {"frames": frames}
    return found | {"cold start": figures(result.before, "success")}
