"""RLFR's penalty."""

import pytest
import torch

from mmrl.objectives.flow import Flow, as_pairs, penalties


def test_the_worked_example_and_equal_scores():
    assert (0.01 * penalties(torch.tensor([1.0, 3, 2, 5]))).tolist() == pytest.approx([0.01] * 4)
    assert penalties(torch.tensor([5.0, 1, 4, 1])).tolist() == [1.75, 0.75, 0.75, 0]
    assert not penalties(torch.ones(4)).any()


def test_at_most_15_tokens_count():
    assert penalties(torch.tensor([0.0] + [1] * 40))[0] == 15


def test_states_in_an_order_that_it_has_not_seen_score_worse():
    rng = torch.Generator().manual_seed(0)
    states, flow = torch.randn(12, 3, 64, generator=rng), Flow(3)
    flow.fit(as_pairs(states), 100, 1e-3, rng)
    assert flow.errors(as_pairs(states.flip(0)), rng).mean() > 1.2 * flow.errors(as_pairs(states), rng).mean()
