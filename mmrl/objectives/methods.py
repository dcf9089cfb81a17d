"""The objective that a method and the config's keys compose from the parts beside this file."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from mmrl.config.schema import Aggregation, TrainSettings
from mmrl.objectives import advantages, losses


@dataclass(frozen=True)
class Objective:
    advantage: advantages.Advantage
    token_loss: losses.TokenLoss
    aggregation: Aggregation
    kl: float
    imitates: bool  # trains on reference answers instead of sampled ones

    def loss(self, tokens: losses.Tokens, totals: losses.Totals) -> Tensor:
        per_token = self.token_loss(tokens)
        if tokens.reference_logprobs is not None:
            per_token = per_token + self.kl * losses.kl_estimate(
                tokens.logprobs, tokens.reference_logprobs, tokens.mask
            )
        return losses.aggregate(per_token, tokens.mask, self.aggregation, totals, tokens.elsewhere)


def build_objective(settings: TrainSettings) -> Objective:
    chosen = settings.objective.model_dump()
    if settings.imitates:
        return Objective(advantages.constant, losses.negative_log_likelihood, chosen["aggregation"], chosen["kl"], True)
    token_loss = partial(losses.clipped_surrogate, clip_low=chosen["clip_low"], clip_high=chosen["clip_high"])
    return Objective(advantages.ADVANTAGES[chosen["advantage"]], token_loss, chosen["aggregation"], chosen["kl"], False)
