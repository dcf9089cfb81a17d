"""Faster ways to compute on a GPU. Every call of a private operator of torch for CUDA is here."""

import functools
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LARGEST_FLASH_HEAD = 256
CAPTURE_BYTES = 2**31  # what a graph may need from the driver, as a capture cannot take it from torch's cache
# torch.compile is not safe beside another thread's compiled call, and its tuning would break that thread's capture.
ONE_THREAD = threading.RLock()


class Offsets(NamedTuple):
    """Sequences that are packed along the token axis, as flash attention takes them. The tensors are int32."""

    queries: Tensor  # where each one's queries start, and where the last ends
    keys: Tensor
    key_counts: Tensor | None  # with these, keys may lie anywhere, but there is no backward pass
    most_queries: int
    most_keys: int

    @property
    def arguments(self) -> tuple[Tensor, Tensor, int, int, float]:
        # With one query for each sequence, the kernel would rearrange the heads of its log-sum-exp.
        return self.queries, self.keys, max(self.most_queries, 2), self.most_keys, 0.0


def has_bfloat16(device: torch.device) -> bool:
    """From Ampere on. Flash attention needs the same."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def has_grouped_products(device: torch.device) -> bool:
    """Hopper and its data-centre successor. On other cards, torch fetches the groups' sizes and loops over them."""
    return torch.cuda.get_device_capability(device)[0] in (9, 10)


def let_memory_grow() -> None:
    """No two passes have one size, and torch would keep a set of blocks for each: 17 GB more a step, for a 3B model."""
    if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def free_bytes(device: torch.device) -> int:
    """What torch could still allocate: what the driver would give it, and what its cache holds unused."""
    return _unreserved_bytes(device) + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _unreserved_bytes(device: torch.device) -> int:
    free, total = torch.cuda.mem_get_info(device)
    # Only the driver knows that a sleeping vLLM has given its memory back, so torch's count serves for a limit alone.
    if (share := torch.cuda.get_per_process_memory_fraction(device.index)) < 1:
        return min(free, int(share * total) - torch.cuda.memory_reserved(device))
    return free


def flash(
    query: Tensor, key: Tensor, value: Tensor, offsets: Offsets, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    output, lse, *_ = torch.ops.aten._flash_attention_forward(
        query, key, value, *offsets.arguments, causal, False, scale=scale, seqused_k=offsets.key_counts
    )
    return output, lse.T


def flash_backward(
    gradient: Tensor, inputs: list[Tensor], output: Tensor, lse: Tensor, offsets: Offsets, causal: bool, scale: float
) -> tuple[Tensor, ...]:
    no_dropout = (output.new_empty(2, dtype=torch.uint64), output.new_empty(0))
    gradients: tuple[Tensor, ...] = torch.ops.aten._flash_attention_backward(
        gradient, *inputs, output, lse.T.contiguous(), *offsets.arguments, causal, *no_dropout, scale=scale
    )
    return gradients


class Recorder:
    """Captures CUDA graphs, each of which replaces the one before and takes over its memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._latest: torch.cuda.CUDAGraph | None = None

    def capture(self, action: Callable[[], None]) -> Callable[[], None]:
        """What replays the action. It has not run here, but must have run before with the same shapes."""
        # torch.cuda.graph would wait for the device, collect garbage and empty the cache every time.
        if _unreserved_bytes(self._device) < CAPTURE_BYTES:
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        with ONE_THREAD, torch.cuda.stream(_capture_stream(self._device)):
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
            try:
                action()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph.replay


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
