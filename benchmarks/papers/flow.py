"""A model lists a row of squares to name the last. Reasoning is corrupted by shuffling its words."""

import random
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from _trial import UNTRAINED, Figures, Trial, figures, imitating, reinforcing

from mmrl.training.part import StepContext
from mmrl.training.parts.flow_reward import FlowReward, states_of

TASK = f"{__file__.rpartition('papers')[0]}row_of_shapes.py:LastInRow"
ROLLOUT, STEPS = {"max_new_tokens": 48}, 30


@dataclass
class Probed(FlowReward):
    """After the last step, it rates held-out gold responses, and the same with corrupted reasoning."""

    def metrics(self, step: StepContext) -> dict[str, float]:
        if step.number < STEPS:
            return {}
        (entry,), harness, rng, errors = step.data, step.harness, random.Random(0), []
        for sample in entry.eval.samples:
            words = sample.extra["reasoning"].split()
            if (shuffled := rng.sample(words, len(words))) != words:
                both = sample, replace(sample, extra=sample.extra | {"reasoning": " ".join(shuffled)})
                episodes = [harness.demonstration(entry.rubric, own, harness.prompt(entry.rubric, own)) for own in both]
                states = states_of(step, entry.rubric, sample, episodes)
                errors.append([self.flow.errors(own, torch.Generator().manual_seed(0)).mean().item() for own in states])
        clean, corrupted = map(fmean, zip(*errors, strict=True))
        return {"clean": clean, "corrupted": corrupted, "in order": fmean(a < b for a, b in errors)}


def compare(trial: Trial) -> Figures:
    shared, task = trial.shared(), {"task": TASK, "style": "think"}
    data = task | {"train": shared.data(TASK, 1000, "train")}
    start = shared.train("model", UNTRAINED, data, imitating(140, 7e-4, warmup_steps=20), rollout=ROLLOUT).output
    data = task | {"train": trial.data(TASK, 8 * STEPS, "train"), "eval": trial.data(TASK, 200, "eval")}
    probed = [{"name": f"{__file__}:Probed", "options": {"flow_reward": 0.01}}]
    ours = trial.train("rlfr", start, data, reinforcing("grpo", STEPS, 1e-4, parts=probed), rollout=ROLLOUT)
    plain = trial.train("grpo", start, data, reinforcing("grpo", STEPS, 1e-4), rollout=ROLLOUT)
    errors = {key: ours.metrics[-1][key] for key in ("clean", "corrupted", "in order")}
    scores = {"grpo": plain.after, "cold start": plain.before}
    return {"rlfr": figures(ours.after, "accuracy") | errors} | {
        n: figures(own, "accuracy") for n, own in scores.items()
    }
