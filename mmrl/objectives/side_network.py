"""A small network beside the policy, with an optimiser of its own. A part keeps it in its state."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

Gather = Callable[[Tensor], Sequence[Tensor]]  # every rank's


class SideNetwork(nn.Module):
    def __init__(self, layers: Callable[[], nn.Module], saved: str | None = None, device: Any = "cpu") -> None:
        """`saved` is from `as_text`. Without it, every rank and every run begins with the same weights."""
        super().__init__()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.layers = layers().to(device)
        self._adam = torch.optim.Adam(self.parameters())
        if saved:
            self._restore(saved)

    @torch.enable_grad()
    def descend(self, loss: Callable[[], Tensor], rate: float, gather: Gather = lambda own: [own]) -> None:
        """One update, by the sum of the ranks' losses."""
        weights = list(self.parameters())
        own = torch.cat([part.flatten() for part in torch.autograd.grad(loss(), weights)])
        total = torch.stack([*gather(own.cpu())]).sum(0).to(own.device)
        for weight, part in zip(weights, total.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = part.view_as(weight)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def as_text(self) -> str:
        """Its weights and its optimiser's state."""
        weights = dict(self.named_parameters())
        moments = {f"{n}:{key}": own for n, w in weights.items() for key, own in self._adam.state.get(w, {}).items()}
        return base64.b64encode(safetensors.torch.save(weights | moments)).decode()

    @torch.no_grad()
    def _restore(self, text: str) -> None:
        for entry, value in safetensors.torch.load(base64.b64decode(text)).items():
            name, _, key = entry.partition(":")
            weight = self.get_parameter(name)
            if key:
                self._adam.state[weight][key] = value.clone() if key == "step" else value.to(weight.device, copy=True)
            else:
                weight.copy_(value)
