"""RLFR's measure of a token: how badly a flow, fitted to good responses' hidden states, predicts its own."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

TIME = 0.8  # how much of the state, rather than of noise, the network sees
FEATURES, WIDTH, BLOCKS = 128, 256, 4
THRESHOLD, MOST_PENALISED = 0.6, 15
BATCH_TOKENS = 256


class Flow(nn.Module):
    """It takes states as [tokens, 2, layers, FEATURES]: the one before each token, and that token's own."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.entry, self.exit = nn.Linear(2 * FEATURES, WIDTH), nn.Linear(WIDTH, FEATURES)
            self.depths = nn.Parameter(torch.randn(layers, WIDTH))
            self.blocks = nn.ModuleList(
                nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
                for _ in range(BLOCKS)
            )
        self._adam = torch.optim.Adam(self.parameters())

    def errors(self, states: Tensor, rng: torch.Generator) -> Tensor:
        """Each token's, as a mean over the layers."""
        before, own = states.unbind(1)
        noise = torch.randn(own.shape, generator=rng)
        hidden = self.entry(torch.cat([TIME * own + (1 - TIME) * noise, before], -1)) + self.depths
        for block in self.blocks:
            hidden = hidden + block(hidden)
        errors: Tensor = (self.exit(hidden) - (own - noise)).square().mean((1, 2)) * TIME / (1 - TIME)
        return errors

    @torch.enable_grad()
    def fit(self, states: Tensor, updates: int, rate: float, rng: torch.Generator) -> None:
        self._adam.param_groups[0]["lr"] = rate
        for _ in range(updates if len(states) else 0):
            self.errors(states[torch.randint(len(states), (BATCH_TOKENS,), generator=rng)], rng).mean().backward()
            self._adam.step()
            self._adam.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        """Its weights and its optimiser's state."""
        weights = dict(self.named_parameters())
        moments = {f"{n}:{key}": own for n, w in weights.items() for key, own in self._adam.state.get(w, {}).items()}
        return {name: weight.detach() for name, weight in weights.items()} | moments

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for entry, value in tensors.items():
            name, _, key = entry.partition(":")
            if key:
                self._adam.state[self.get_parameter(name)][key] = value.clone()
            else:
                self.get_parameter(name).copy_(value)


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
