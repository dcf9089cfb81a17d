"""PPO on BabyAI with one episode for each seed, from which GRPO could learn nothing."""

from statistics import median

from _levels import ROLLOUT, level, walker
from _trial import Figures, Trial, figures, reinforcing

STEPS, EPISODES, RATE = 60, 64, 2e-4


def compare(trial: Trial) -> Figures:
    train = reinforcing("vla-rl", STEPS, RATE, prompts_per_step=EPISODES)
    rollout = ROLLOUT | {"group_size": 1}
    result = trial.train("ppo", walker(trial), level(trial, EPISODES * STEPS), train, rollout=rollout)
    explained = median(row["explained_variance"] for row in result.metrics[1:])  # a step without failures is an outlier
    ours = figures(result.after, "success") | {"explained variance": explained}
    return {"vla-rl": ours, "cold start": figures(result.before, "success")}
