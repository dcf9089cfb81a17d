"""The objective that a method and the config's keys compose from the parts beside this file."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from mmrl.config.objective import ObjectiveSettings
from mmrl.config.schema import Config
from mmrl.objectives import advantages, custom, divergence, losses
from mmrl.objectives.preference import DEFAULT_BETA, Preference
from mmrl.objectives.tokens import MAX_LOG_RATIO, Tokens, Totals

IMPORTANCE_CAPS = {"truncated": 2.0, "masked": 5.0}
WEIGHT_CAP = 5.0
DRIFT_CAP = 2.0
ZERO_WITHOUT_ADVANTAGE = ("clipped", "log_clipped", "weighted", "unclipped")  # so such episodes are skipped


@dataclass(frozen=True)
class Objective:
    settings: ObjectiveSettings
    advantage: advantages.Advantage
    token_loss: losses.TokenLoss
    importance: losses.Importance | None = None
    imitation: losses.Imitation | None = None
    needs_zero_advantages: bool = False  # whether an episode without advantage counts, and may not be skipped
    preference: Preference | None = None

    def loss(self, tokens: Tokens, totals: Totals) -> Tensor:
        if self.preference:
            return self.preference.loss(tokens, totals)
        if not self.imitation:
            return self._reinforcement(tokens, totals)
        fraction = self.imitation.share(totals.step)
        sampled = replace(tokens, mask=torch.where(torch.as_tensor(tokens.is_reference), False, tokens.mask))
        return (1 - fraction) * self._reinforcement(sampled, totals) + fraction * self.imitation.loss(tokens, totals)

    def _reinforcement(self, tokens: Tokens, totals: Totals) -> Tensor:
        settings, per_token = self.settings, self._policy_term(self._taught(tokens))
        if settings.distill and tokens.divergences is not None:
            per_token = per_token + settings.distill * tokens.divergences
        if settings.drift:
            per_token = per_token + settings.drift * losses.drift_penalty(tokens, settings.drift_cap or DRIFT_CAP)
        if settings.kl and tokens.reference_logprobs is not None:
            kl = losses.kl_estimate(tokens.logprobs, tokens.reference_logprobs, tokens.mask)
            per_token = per_token + settings.kl * tokens.kl_weights * kl
        if settings.entropy_bonus and tokens.entropies is not None:
            per_token = per_token - settings.entropy_bonus * tokens.entropies
        return losses.aggregate(per_token, tokens, settings.aggregation or "sequence", totals)

    def clipped_tokens(self, tokens: Tokens) -> Tensor:
        """Those whose ratio has moved past a clip, or past CISPO's cap, in the direction that they push it."""
        settings, ratio, advantages = self.settings, self._ratio(tokens), self._taught(tokens).advantages
        is_clipped = (advantages < 0) & (ratio > (settings.dual_clip or math.inf))
        if settings.loss in ("clipped", "log_clipped"):
            is_clipped |= (advantages > 0) & (ratio > 1 + (settings.clip_high or 0))
            is_clipped |= (advantages < 0) & (ratio < 1 - (settings.clip_low or 0))
        elif settings.loss == "weighted":
            is_clipped |= (advantages != 0) & (ratio > (settings.weight_cap or WEIGHT_CAP))
        if self.imitation or settings.reference_shaping:
            is_clipped &= ~torch.as_tensor(tokens.is_reference)
        return is_clipped & tokens.mask

    def _taught(self, tokens: Tokens) -> Tokens:
        """With the teacher's opinion of each sampled token in its advantage. That is not centred in the group."""
        if not self.settings.distill or tokens.teacher_logprobs is None:
            return tokens
        further = divergence.token_advantages(tokens.old_logprobs, tokens.teacher_logprobs)
        return replace(tokens, advantages=tokens.advantages + self.settings.distill * further)

    def _ratio(self, tokens: Tokens) -> Tensor:
        bound = math.log(self.settings.max_ratio) if self.settings.max_ratio else MAX_LOG_RATIO
        return losses.ratio(tokens, self.settings.ratio or "token", bound)

    def _policy_term(self, tokens: Tokens) -> Tensor:
        settings, ratio = self.settings, self._ratio(tokens)
        term = self.token_loss(tokens, ratio)
        if settings.dual_clip:
            cap = self.token_loss(tokens, torch.full_like(ratio, settings.dual_clip))
            term = losses.dual_clipped(term, tokens.advantages, cap)
        if settings.reference_shaping:
            shaped = losses.shaped_reference(tokens, settings.reference_shaping)
            term = torch.where(torch.as_tensor(tokens.is_reference), shaped, term)
        if self.importance:
            term = term * self.importance(tokens)
        return term if tokens.is_uncertain is None else term * tokens.is_uncertain


def build_objective(config: Config) -> Objective:
    settings = config.train.objective
    if config.train.imitates:
        return Objective(
            settings, advantages.constant, losses.negative_log_likelihood, preference=_preference(settings)
        )
    advantage, loss = str(settings.advantage), str(settings.loss)
    low, high = settings.clip_low or 0.0, settings.clip_high or 0.0
    built_in: dict[str, losses.TokenLoss] = {
        "clipped": partial(losses.clipped, low=low, high=high),
        "log_clipped": partial(losses.log_clipped, low=low, high=high),
        "weighted": partial(losses.weighted, cap=settings.weight_cap or WEIGHT_CAP),
        "unclipped": losses.unclipped,
    }
    drifts = settings.drift and config.train.updates_per_batch * config.train.updates_per_pass > 1
    return Objective(
        settings,
        advantages.ADVANTAGES.get(advantage) or custom.advantage(advantage),
        built_in.get(loss) or custom.loss(loss),
        _importance(config),
        _imitation(settings),
        bool(
            settings.kl
            or settings.distill
            or settings.entropy_bonus
            or settings.top_entropy
            or drifts
            or loss not in ZERO_WITHOUT_ADVANTAGE
        ),
    )


def _importance(config: Config) -> losses.Importance | None:
    if config.importance == "none":
        return None
    cap = config.train.objective.importance_cap or IMPORTANCE_CAPS[config.importance]
    return losses.Importance(cap, masks=config.importance == "masked")


def _preference(settings: ObjectiveSettings) -> Preference | None:
    if not settings.preference:
        return None
    weights = settings.image_preference, settings.anchor, settings.bco, settings.chosen_nll
    return Preference(settings.preference_beta or DEFAULT_BETA, settings.preference, *(own or 0 for own in weights))


def _imitation(settings: ObjectiveSettings) -> losses.Imitation | None:
    if not settings.imitation:
        return None
    schedule = settings.imitation_warmup or 0, settings.imitation_decay or 0, settings.imitation_end or 0
    return losses.Imitation(settings.imitation, settings.imitation_weight == "uncertainty", *schedule)
