"""Worked examples, computed by hand."""

import math

import pytest
import torch
from helpers import objective_of

from mmrl.objectives.advantages import centred, is_tied, standardised
from mmrl.objectives.losses import Tokens, Totals, aggregate, clipped_surrogate, kl_estimate

ONE = torch.ones(1, 1, dtype=torch.bool)


def test_group_advantages():
    assert standardised(torch.tensor([1.0, 0, 0, 0])).tolist() == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-3)
    assert centred(torch.tensor([1.0, 0, 0, 0])).tolist() == [0.75, -0.25, -0.25, -0.25]


def test_a_missing_reward_stays_out_of_the_baseline():
    assert standardised(torch.tensor([-1, -0.5, math.nan])).tolist() == pytest.approx([-0.7069, 0.7069, 0], abs=1e-3)


@pytest.mark.parametrize("rewards", [[1, 1], [0.1] * 7, [math.nan, math.nan], [3, math.nan]])
def test_a_tie_gives_exactly_no_advantage(rewards):
    rewards = torch.tensor(rewards, dtype=torch.float64)
    assert is_tied(rewards) and not standardised(rewards).any()


def test_kl():
    assert kl_estimate(torch.tensor([[0.5]]).log(), torch.tensor([[0.25]]).log(), ONE).item() == pytest.approx(
        0.1931, abs=1e-4
    )


@pytest.mark.parametrize(("aggregation", "expected"), [("sequence", 1.5), ("token", 1.25), ("constant", 0.625)])
def test_aggregation_is_the_same_whole_or_in_parts(aggregation, expected):
    losses, totals = torch.tensor([[2.0, 9, 9], [1, 1, 1]]), Totals(episodes=2, tokens=4, max_new_tokens=4)
    mask = torch.tensor([[True, False, False], [True, True, True]])
    assert aggregate(losses, mask, aggregation, totals) == expected
    assert sum(aggregate(losses[[row]], mask[[row]], aggregation, totals) for row in (0, 1)) == expected


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.1, 1, -1.1, -1.1), (1.5, 1, -1.28, 0), (1.5, -1, 1.5, 1.5), (0.5, -1, 0.8, 0), (0.5, 1, -0.5, -0.5)],
)
def test_clipping(ratio, advantage, loss, gradient):
    logprobs = torch.tensor([[math.log(ratio)]], requires_grad=True)
    value = clipped_surrogate(Tokens(logprobs, torch.zeros(1, 1), torch.tensor([[advantage]]), ONE), 0.2, 0.28)
    value.backward()
    assert (value.item(), logprobs.grad.item()) == pytest.approx((loss, gradient), abs=1e-6)


@pytest.mark.parametrize("mask", [[[True, False]], [[False, False]]])
def test_masked_positions_cannot_overflow(mask):
    logprobs = torch.tensor([[-1.0, 0.0]], requires_grad=True)
    tokens = Tokens(
        logprobs, torch.tensor([[-1.0, -200]]), torch.tensor([[-1.0]]), torch.tensor(mask), torch.tensor([[-1.0, 200]])
    )
    loss = objective_of(kl=0.1).loss(tokens, Totals(1, sum(mask[0]), 2))
    loss.backward()
    assert loss.item() == mask[0][0] and logprobs.grad.tolist() == [[mask[0][0], 0]]


def test_a_key_overrides_the_preset():
    assert objective_of().aggregation == "sequence"
    assert objective_of(aggregation="token", advantage="centred").advantage is centred
