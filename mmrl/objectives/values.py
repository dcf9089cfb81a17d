"""A value head, and what is computed from values: GAE, and the targets of offline learning."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmrl.objectives.side_network import SideNetwork

HEAD_WIDTH = 128
LEAST_LAMBDA = 0.5  # the paper's formula is negative for short responses
MOST_WEIGHT = 20.0


class ValueHead(SideNetwork):
    """From the policy's last hidden states, to which no gradient goes back."""

    def __init__(self, width: int, saved: str | None, device: torch.device) -> None:
        def layers() -> nn.Module:
            last = nn.Linear(HEAD_WIDTH, 1)
            nn.init.zeros_(last.weight), nn.init.zeros_(last.bias)
            return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, HEAD_WIDTH), nn.SiLU(), last)

        super().__init__(layers, saved, device)

    def forward(self, hidden: Tensor) -> Tensor:
        values: Tensor = self.layers(hidden.float())
        return values[..., 0]


def gae(rewards: Sequence[float], values: Sequence[float], discount: float, lambda_: float) -> list[float]:
    """Generalised advantage estimates for an episode, after whose end the value is 0."""
    advantages, advantage, later = [], 0.0, 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage, later = reward + discount * later - value + discount * lambda_ * advantage, value
        advantages.append(advantage)
    return advantages[::-1]


def returns(rewards: Sequence[float], discount: float) -> list[float]:
    return gae(rewards, [0.0] * len(rewards), discount, 1)


def lambda_for(length: int, per_token: float) -> float:
    """Longer episodes look further ahead."""
    return max(1 - 1 / (per_token * length), LEAST_LAMBDA)


def value_losses(values: Tensor, before: Tensor, targets: Tensor, clip: float) -> Tensor:
    """PPO's: a value gains nothing by moving further than `clip` within a step."""
    held = before + (values - before).clamp(-clip, clip) if clip else values
    return torch.maximum((values - targets).square(), (held - targets).square())


def chunk_target(rewards: Sequence[float], later: float, discount: float) -> float:
    """The value of a chunk of actions with these rewards, given that of the state after it."""
    return sum(discount**place * reward for place, reward in enumerate([*rewards, later]))


def imitation_weights(advantages: Tensor, temperature: float) -> Tensor:
    return (advantages / temperature).exp().clamp(max=MOST_WEIGHT)
