"""How far a student's next-token distribution is from its teacher's."""

import math

import torch
from torch import Tensor

MAX_TOKEN_ADVANTAGE = 10.0


def divergence(student: Tensor, teacher: Tensor, beta: float) -> Tensor:
    """The generalised Jensen-Shannon divergence of log-probabilities, [tokens, vocabulary].

    As in TRL, a `beta` of 0 stands for KL(teacher ‖ student), and 1 for the reverse.
    """
    # A banned token's logarithm is infinite, and would make the gradient NaN.
    student, teacher = (own.clamp(min=-1e4) for own in (student, teacher))
    if beta in (0, 1):
        return _kl(student, teacher) if beta else _kl(teacher, student)
    mixture = torch.logaddexp(teacher + math.log(beta), student + math.log(1 - beta))
    return beta * _kl(teacher, mixture) + (1 - beta) * _kl(student, mixture)


def token_advantages(student: Tensor, teacher: Tensor) -> Tensor:
    """From the sampled tokens' log-probabilities. Their mean is minus the reverse KL."""
    return (teacher - student).clamp(-MAX_TOKEN_ADVANTAGE, MAX_TOKEN_ADVANTAGE)


def _kl(first: Tensor, second: Tensor) -> Tensor:
    return (first.exp() * (first - second)).sum(-1)
