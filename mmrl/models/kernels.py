"""Where a model computes, in what type, and by which of a GPU's fast paths."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmrl.models import cuda
from mmrl.models.fusion import fused

BYTES_PER_READ_TOKEN = 200_000  # without gradients: one layer's activations, or the vision tower's for its patches
FEWEST_READ_TOKENS, MOST_READ_TOKENS = 4096, 32768
UNPINNED_BYTES = 2**16  # a larger copy from ordinary memory waits for the device


@dataclass
class Kernels:
    """With every fast path off, a GPU takes the reference path: plain operations of torch, one after another."""

    device: torch.device
    dtype: torch.dtype
    flash: bool = False  # attention to all of a pass's sequences in one call
    graphs: bool = False  # decoding replayed from a CUDA graph
    compiled: bool = False  # elementwise operations fused by torch.compile
    fla: bool = False  # recurrent layers by flash-linear-attention's kernels

    def autocast(self, enabled: bool = True) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled and self.dtype == torch.bfloat16)

    def elementwise(self, function: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        """A function of tensors whose first axis counts tokens, or has length one."""
        return fused(function, *inputs) if self.compiled else function(*inputs)

    def read_tokens(self) -> int:
        """How many tokens a pass without gradients should take: on a GPU, what a tenth of its free memory holds."""
        fitting = cuda.free_bytes(self.device) // 10 // BYTES_PER_READ_TOKEN if self.device.type == "cuda" else 0
        return min(max(fitting, FEWEST_READ_TOKENS), MOST_READ_TOKENS)

    def upload(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        """Numbers or a tensor of the host, on the device. The host does not wait for the device's queue."""
        return self.staged(torch.as_tensor(values, dtype=dtype)).to(self.device, non_blocking=True)

    def staged(self, tensor: Tensor) -> Tensor:
        """The tensor in memory from which it can be uploaded without a wait."""
        is_large = self.device.type == "cuda" and tensor.is_cpu and tensor.nbytes > UNPINNED_BYTES
        return tensor.pin_memory() if is_large else tensor
