"""The objective that a method and the config's keys compose from the parts beside this file."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from mmrl.config.schema import Aggregation, Config
from mmrl.objectives import advantages, losses

IMPORTANCE_CAPS = {"truncated": 2.0, "masked": 5.0}


@dataclass(frozen=True)
class Objective:
    advantage: advantages.Advantage
    token_loss: losses.TokenLoss
    aggregation: Aggregation
    kl: float
    imitates: bool  # trains on reference answers instead of sampled ones
    importance: losses.Importance | None = None

    def loss(self, tokens: losses.Tokens, totals: losses.Totals) -> Tensor:
        per_token = self.token_loss(tokens)
        if self.importance:
            per_token = per_token * self.importance(tokens)
        if tokens.reference_logprobs is not None:
            per_token = per_token + self.kl * losses.kl_estimate(
                tokens.logprobs, tokens.reference_logprobs, tokens.mask
            )
        return losses.aggregate(per_token, tokens.mask, self.aggregation, totals, tokens.elsewhere)


def build_objective(config: Config) -> Objective:
    chosen = config.train.objective.model_dump()
    if config.train.imitates:
        return Objective(advantages.constant, losses.negative_log_likelihood, chosen["aggregation"], chosen["kl"], True)
    token_loss = partial(losses.clipped_surrogate, clip_low=chosen["clip_low"], clip_high=chosen["clip_high"])
    advantage = advantages.ADVANTAGES[chosen["advantage"]]
    importance = None
    if config.importance != "none":
        cap = chosen["importance_cap"] or IMPORTANCE_CAPS[config.importance]
        importance = losses.Importance(cap, masks=config.importance == "masked")
    return Objective(advantage, token_loss, chosen["aggregation"], chosen["kl"], False, importance)
