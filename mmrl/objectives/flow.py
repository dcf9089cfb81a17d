"""RLFR's measure of a token: how badly a flow, fitted to good responses' hidden states, predicts its own."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from mmrl.objectives.side_network import SideNetwork

TIME = 0.8  # how much of the state, rather than of noise, the network sees
FEATURES, WIDTH, BLOCKS = 128, 256, 4
THRESHOLD, MOST_PENALISED = 0.6, 15
BATCH_TOKENS = 256


class _Velocity(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.entry, self.exit = nn.Linear(2 * FEATURES, WIDTH), nn.Linear(WIDTH, FEATURES)
        self.depths = nn.Parameter(torch.randn(layers, WIDTH))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(BLOCKS)
        )

    def forward(self, noisy: Tensor, before: Tensor) -> Tensor:
        hidden = self.entry(torch.cat([noisy, before], -1)) + self.depths
        for block in self.blocks:
            hidden = hidden + block(hidden)
        velocity: Tensor = self.exit(hidden)
        return velocity


class Flow(SideNetwork):
    """It takes states as [tokens, 2, layers, FEATURES]: the one before each token, and that token's own."""

    def __init__(self, layers: int, saved: str | None = None) -> None:
        super().__init__(lambda: _Velocity(layers), saved)
        self.depth_count = layers

    def errors(self, states: Tensor, rng: torch.Generator) -> Tensor:
        """Each token's, as a mean over the layers."""
        before, own = states.unbind(1)
        noise = torch.randn(own.shape, generator=rng)
        velocity: Tensor = self.layers(TIME * own + (1 - TIME) * noise, before)
        return (velocity - (own - noise)).square().mean((1, 2)) * TIME / (1 - TIME)

    def fit(self, states: Tensor, updates: int, rate: float, rng: torch.Generator) -> None:
        def loss() -> Tensor:
            return self.errors(states[torch.randint(len(states), (BATCH_TOKENS,), generator=rng)], rng).mean()

        for _ in range(updates if len(states) else 0):
            self.descend(loss, rate)


def as_pairs(states: Tensor) -> Tensor:
    """From the states that predict a response's tokens, [tokens, layers, width]. Its last token has none of its own.

    A fixed random projection keeps the network small for any model.
    """
    projection = torch.randn(states.shape[-1], FEATURES, generator=torch.Generator().manual_seed(0))
    features = layer_norm(states.float() @ projection, (FEATURES,))
    return torch.stack([features[:-1], features[1:]], 1)


def penalties(errors: Tensor) -> Tensor:
    """For each token of a response, the sum of the outstanding scaled errors from it on."""
    if len(errors) < 2 or not (spread := errors.max() - errors.min()) > 0:
        return torch.zeros_like(errors)
    highest = ((errors - errors.min()) / spread).topk(min(MOST_PENALISED, len(errors)))
    kept = torch.zeros_like(errors).scatter(0, highest.indices, highest.values * (highest.values > THRESHOLD))
    return kept.flip(0).cumsum(0).flip(0)
