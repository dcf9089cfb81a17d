"""AdamW and the KL reference, on this process's part of the trained weights."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from mmrl.config.schema import Config, TrainSettings
from mmrl.errors import RunError
from mmrl.models.policy import Policy
from mmrl.parallel.shards import load_rows, local_rows, local_shard, save_part
from mmrl.parallel.world import World
from mmrl.runs.checkpoints import OPTIMIZER_FILE, REFERENCE_FILE

REFERENCE_PREFIX = "model."


class Optimizer:
    """The weights that it starts from are the reference."""

    def __init__(self, policy: Policy, settings: TrainSettings, world: World) -> None:
        self._world = world
        self._sharded = policy.sharded
        self.updates = 0  # counted as each begins to change the weights
        self._max_norm = settings.max_grad_norm
        self._weights = policy.trainable()
        self._parts = {name: local_shard(weight) for name, weight in self._weights.items()}
        self._adam = torch.optim.AdamW(self._parts.values(), weight_decay=settings.weight_decay, fused=True)
        self._reference = {
            name: part.clone() for name, part in self._parts.items() if settings.objective.needs_reference
        }

    @contextmanager
    def at_reference(self) -> Iterator[None]:
        self._swap_with_reference()
        try:
            yield
        finally:
            self._swap_with_reference()

    @contextmanager
    def moved_by(self, changes: Mapping[str, Tensor], in_bfloat16: bool) -> Iterator[None]:
        """The weights are put back from a copy on the host, as subtracting would round."""
        before = {name: part.to("cpu", copy=True) for name, part in self._parts.items()}
        rng = torch.Generator().manual_seed(0)
        try:
            for name, part in self._parts.items():
                own, change = before[name], changes[name]
                part.copy_(rounded_at_random(own.bfloat16() + change, rng) if in_bfloat16 else own + change)
            yield
        finally:
            for name, part in self._parts.items():
                part.copy_(before[name])

    @property
    def bytes_to_come(self) -> int:
        """Adam's state, which the first update allocates."""
        return 0 if self._adam.state else 2 * sum(part.nbytes for part in self._parts.values())

    def sum_gradients(self) -> None:
        """Once per update rather than in DDP's hooks, so that processes may run different numbers of passes."""
        for weight in self._weights.values():
            if weight.grad is None:  # the vision tower on a batch of text, or a process whose groups all tied
                weight.grad = torch.zeros_like(weight)
        if self._world.size > 1 and not self._sharded:
            gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
            for work in filter(None, [torch.distributed.all_reduce(grad, async_op=True) for grad in gradients]):
                work.wait()

    def take_gradients(self) -> dict[str, Tensor]:
        """This process's part of the summed gradients, which leave the weights."""
        gradients = {}
        for name, weight in self._weights.items():
            assert weight.grad is not None
            gradients[name], weight.grad = local_shard(weight.grad), None
        return gradients

    def sum_over_shards(self, value: float) -> float:
        return self._world.all_reduce([value])[0] if self._sharded else value

    def update(self, learning_rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        gradients = self.take_gradients()
        for name, part in self._parts.items():
            part.grad = gradients[name]
        norm = torch.nn.utils.get_total_norm([gradient for gradient in gradients.values() if len(gradient)])
        if self._sharded:
            norm = norm.new_tensor(self.sum_over_shards(float(norm) ** 2) ** 0.5)
        if not norm.isfinite():
            raise RunError("the gradient is not finite, so it was not applied. Try a lower train.lr.")
        torch.nn.utils.clip_grads_with_norm_(list(self._parts.values()), self._max_norm, norm)
        self._adam.param_groups[0]["lr"] = learning_rate
        self.updates += 1
        self._adam.step()
        self._adam.zero_grad()
        return float(norm)

    def save(self, folder: Path) -> None:
        state = self._adam.state
        tensors = {f"{name}:{key}": value for name, w in self._parts.items() for key, value in state.get(w, {}).items()}
        self.save_like_weights(tensors, folder / OPTIMIZER_FILE)
        if self._reference:
            reference = {REFERENCE_PREFIX + name: value for name, value in self._reference.items()}
            self.save_like_weights(reference, folder / REFERENCE_FILE)

    def load(self, folder: Path) -> None:
        for entry, value in self.load_like_weights(folder / OPTIMIZER_FILE).items():
            name, _, key = entry.partition(":")
            self._adam.state[self._parts[name]][key] = value.to(self._parts[name].device)
        if self._reference:
            stored = self.load_like_weights(folder / REFERENCE_FILE, REFERENCE_PREFIX)
            for name, value in self._reference.items():
                value.copy_(stored[REFERENCE_PREFIX + name])

    def save_like_weights(self, tensors: dict[str, Tensor], path: Path) -> None:
        """Each rank writes its shard; without sharding, the main rank writes everything."""
        part, parts = self._world.rank, self._world.size if self._sharded else 1
        if part < parts:
            save_part(tensors, path, part, parts)

    def load_like_weights(self, path: Path, prefix: str = "") -> dict[str, Tensor]:
        """This rank's rows of tensors that are named after their weights, as PREFIX NAME or PREFIX NAME:KEY."""
        return load_rows(path, lambda entry: local_rows(self._weights[entry.removeprefix(prefix).partition(":")[0]]))

    def _swap_with_reference(self) -> None:
        for name, other in self._reference.items():
            self._reference[name] = self._parts[name].clone()
            self._parts[name].copy_(other)


def rounded_at_random(values: Tensor, rng: torch.Generator) -> Tensor:
    """To bfloat16's precision, up or down so that the mean is kept. The nearest value would lose a small change."""
    noise = torch.randint(1 << 16, values.shape, dtype=torch.int32, generator=rng)
    return ((values.view(torch.int32) + noise) & -(1 << 16)).view(torch.float32)


def learning_rate(config: Config, steps_done: int) -> float:
    """Linear warm-up, then the decay, over one stage. No step gets a rate of zero."""
    train = config.train
    if steps_done < train.warmup_steps:
        return config.learning_rate * (steps_done + 1) / (train.warmup_steps + 1)
    progress = (steps_done - train.warmup_steps) / (train.steps - train.warmup_steps)
    decay = {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return config.learning_rate * decay[train.schedule]
