"""What the learner logs of a step, from sums over its passes, its updates and its ranks."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from mmrl.objectives.losses import kl_estimate
from mmrl.objectives.objective import Objective
from mmrl.objectives.tokens import Tokens, Totals
from mmrl.training.learn.gap import Gaps

SUMS = (
    *("loss", "tokens", "gap", "squared_gap", "sampled_tokens", "capped_tokens", "kl", "scored_tokens", "clipped"),
    *("divergence", "pairs", "margin", "preferred"),
)
Sums = dict[str, float]  # of one update
Measured = dict[str, float | None]


@torch.no_grad()
def pass_sums(tokens: Tokens, totals: Totals, objective: Objective) -> dict[str, Tensor]:
    gaps = tokens.sampler_gap
    sums = {"gap": gaps.abs().sum(), "squared_gap": gaps.square().sum(), "sampled_tokens": tokens.sampled.sum()}
    sums["clipped"] = objective.clipped_tokens(tokens).sum()
    if objective.importance:
        sums["capped_tokens"] = (gaps > math.log(objective.importance.cap)).sum()
    if objective.settings.kl and tokens.reference_logprobs is not None:
        sums["kl"] = kl_estimate(tokens.logprobs, tokens.reference_logprobs, tokens.mask).sum()
    if tokens.divergences is not None:
        sums["divergence"] = (tokens.divergences * tokens.mask).sum()
    if tokens.teacher_logprobs is not None:
        sums["divergence"] = ((tokens.old_logprobs - tokens.teacher_logprobs) * tokens.mask).sum()
    if objective.preference:
        chosen = [row for row, side in enumerate(tokens.sides) if side and side.role == "chosen"]
        margins = objective.preference.margins(tokens, totals)[chosen]
        sums |= {"pairs": torch.tensor(len(chosen)), "margin": margins.sum(), "preferred": (margins > 0).sum()}
    return sums | {"scored_tokens": tokens.mask.sum()}


def gaps_of(sums: Sums) -> Gaps:
    return Gaps(sums["sampled_tokens"], sums["gap"], sums["squared_gap"])


def measured(updates: Sequence[Sums], objective: Objective) -> Measured:
    """Over the updates of one pass through a batch."""
    total = {name: sum(sums[name] for sums in updates) for name in SUMS}
    loss = fmean(sums["loss"] for sums in updates) if updates else 0.0
    figures: Measured = {"loss": loss, "logprob_gap": gaps_of(total).mean, "learner_tokens": int(total["tokens"])}
    if total["scored_tokens"] and objective.settings.kl:
        figures["kl"] = total["kl"] / total["scored_tokens"]
    if total["scored_tokens"] and objective.settings.distill:
        figures["teacher_divergence"] = total["divergence"] / total["scored_tokens"]
    if pairs := total["pairs"]:
        figures |= {"preference_margin": total["margin"] / pairs, "preference_accuracy": total["preferred"] / pairs}
    if total["sampled_tokens"] and objective.importance:
        figures["importance_capped"] = total["capped_tokens"] / total["sampled_tokens"]
    return figures
