"""Elementwise functions under torch.compile, each form of which is checked when it is first met."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import FunctionType

import torch
from torch import Tensor

from mmrl.models.cuda import ONE_THREAD
from mmrl.models.verification import agrees, failures, with_gradients

Elementwise = Callable[..., tuple[Tensor, ...]]
NAME = "torch.compile"
CHECKED_TOKENS = 67
_chosen: dict[Hashable, Elementwise] = {}


def fused(function: Elementwise, *inputs: Tensor) -> tuple[Tensor, ...]:
    if len(inputs[0]) < 2:  # which would be compiled anew
        return function(*inputs)
    if not torch.is_grad_enabled():
        inputs = tuple(part.detach() if part.requires_grad else part for part in inputs)
    forms = ((part.shape[1:], part.stride(), part.dtype, part.requires_grad) for part in inputs)
    with ONE_THREAD:
        if (key := (function, torch.is_grad_enabled(), *forms)) not in _chosen:
            compiled = _compiled(function)
            fast, reference = (partial(_trial, way, inputs) for way in (compiled, function))
            _chosen[key] = compiled if NAME not in failures and agrees(NAME, fast, reference) else function
        return _chosen[key](*inputs)


def _trial(function: Elementwise, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The results for a few tokens, and those tokens' inputs afterwards, as a function may change them in place."""
    copies = []
    for part in inputs:
        few = part.detach()[:CHECKED_TOKENS]
        copies.append(few.new_empty_strided(few.shape, few.stride()).copy_(few).requires_grad_(part.requires_grad))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch._inductor")  # its advice is for those who write the functions
        results = with_gradients(function, copies)
    return [*results, *(part.detach().nan_to_num(neginf=0) for part in copies)]  # a banned token's logit is infinite


def _compiled(function: Elementwise) -> Elementwise:
    """Compiled once for any number of tokens. The other sizes are fixed, which makes the kernels faster."""
    # Each form gets a copy of the code, as torch stops compiling one piece of code after eight forms.
    compiled: Elementwise = torch.compile(
        FunctionType(function.__code__.replace(), function.__globals__), dynamic=False
    )

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        for part in inputs:
            torch._dynamo.maybe_mark_dynamic(part, 0)
        return compiled(*inputs)

    return run
