import functools

import pytest
import torch

from mmrl.models import fusion
from mmrl.models.delta_rule import DeltaInputs, delta_rule
from mmrl.models.kernels import Kernels
from mmrl.models.recurrence import Sequences, convolve
from mmrl.sequences.distribution import Distribution
from mmrl.sequences.logprobs import projected_scores

PLAIN, COMPILED = (Kernels(torch.device("cpu"), torch.float32, compiled=on) for on in (False, True))


def product(left, right):
    return (left * right,)


@pytest.fixture
def graphs(monkeypatch):
    """What torch.compile has traced. The graphs run as they are, which needs no compiler."""
    graphs = []
    counting = functools.partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    monkeypatch.setattr(fusion, "_chosen", {})
    yield graphs
    assert not fusion.failures


def test_each_form_is_compiled_once_however_many_there_are(graphs):
    for width in range(2, 14):
        for tokens in (100, 200):
            fusion.fused(product, torch.ones(tokens, width), torch.ones(tokens, width))
    assert len(graphs) == 12


def test_the_check_of_a_function_that_works_in_place_leaves_its_input_alone(graphs):
    inputs = DeltaInputs(*torch.randn(3, 5, 2, 8), *torch.rand(2, 5, 2))
    state = torch.randn(5, 2, 8, 8)
    ours, expected = (delta_rule(inputs, None, state.clone(), kernels) for kernels in (COMPILED, PLAIN))
    torch.testing.assert_close(ours, expected)
    assert len(graphs) == 1


def test_the_softmax_passes_its_check_with_banned_tokens(graphs):
    head, hidden = torch.nn.Linear(8, 20).requires_grad_(False), torch.randn(5, 8, requires_grad=True)
    targets = torch.tensor([[3, 4, 5, 6, 7], [0] * 5])
    ours = projected_scores(head, hidden, targets, Distribution(banned_ids=(0, 1)), COMPILED)
    torch.testing.assert_close(ours, head(hidden)[:, 2:].log_softmax(1).gather(1, targets[0, :, None] - 2)[:, 0])
    assert len(graphs) == 1


@pytest.mark.parametrize("dilation", [1, 3])
def test_the_convolution_is_compiled_once_for_all_lengths(dilation, graphs):
    weight = torch.randn(6, 1, 4)
    for length in (90, 200):
        tokens = torch.randn(length, 6)
        ours, _ = convolve(tokens, weight, Sequences(COMPILED, [length]), None, dilation)
        expected = torch.conv1d(tokens.T, weight, padding=3 * dilation, dilation=dilation, groups=6)
        torch.testing.assert_close(ours, expected.T[:length])
    assert len(graphs) == 1
