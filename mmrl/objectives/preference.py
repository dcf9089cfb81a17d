"""Losses on pairs of responses: DPO's, and the terms that MPO and OPA-DPO add to it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mmrl.objectives.tokens import Role, Tokens, Totals

DEFAULT_BETA = 0.1


@dataclass(frozen=True)
class Preference:
    """Its fields but `beta` weigh the terms."""

    beta: float
    text: float  # the chosen response over the rejected
    image: float = 0.0  # the chosen response with its picture, over the same with that masked
    anchor: float = 0.0  # the chosen response over its reference probability
    bco: float = 0.0  # that, and the rejected one under its own
    nll: float = 0.0

    def loss(self, tokens: Tokens, totals: Totals) -> Tensor:
        """These rows' part. The two sides of a pair may be in different passes, so each brings its own gradient."""
        chosen, rejected, seen, masked = (_has_role(tokens, role) for role in ("chosen", "rejected", "seen", "masked"))
        paired = softplus(-self.margins(tokens, totals))
        paired = paired - paired.detach() / 2  # each side counts half of the value
        plain = self.beta * _token_gains(tokens).sum(1)
        terms = (
            paired * (self.text * (chosen + rejected) + self.image * (seen + masked))
            + softplus(-plain) * chosen * (self.anchor + self.bco)
            + softplus(plain) * rejected * self.bco
        )
        surprise = -(torch.where(tokens.mask, tokens.logprobs, 0).sum(1) * chosen).sum()
        return terms.sum() / max(totals.records, 1) + self.nll * surprise / max(totals.chosen_tokens, 1)

    def margins(self, tokens: Tokens, totals: Totals) -> Tensor:
        """For each row, its pair's: `beta` times the better side's gain less the worse one's."""
        own = gains(tokens)
        places = {side: row for row, side in enumerate(tokens.sides)}
        others = [
            own[places[side.other]] if side.other in places else own.new_tensor(totals.gains[side.other])
            for side in filter(None, tokens.sides)
        ]
        signs = own.new_tensor([1 if side and side.is_better else -1 for side in tokens.sides])
        return self.beta * signs * (own - torch.stack(others).detach() if others else own)


def gains(tokens: Tokens) -> Tensor:
    """Each row's log-probability over the reference model's, with its tokens weighted by their advantages."""
    return (_token_gains(tokens) * tokens.advantages).sum(1)


def _token_gains(tokens: Tokens) -> Tensor:
    assert tokens.reference_logprobs is not None
    return torch.where(tokens.mask, tokens.logprobs - tokens.reference_logprobs, 0)


def _has_role(tokens: Tokens, role: Role) -> Tensor:
    return tokens.logprobs.new_tensor([bool(side and side.role == role) for side in tokens.sides])
