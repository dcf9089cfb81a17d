"""Sampling further tokens for rows of the cache, in bursts between which the host looks at the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmrl.models import cuda
from mmrl.models.backbone import Backbone
from mmrl.models.shapes import text_heads
from mmrl.models.stack import Compute
from mmrl.rollout.cache import GroupCache
from mmrl.rollout.cache_mixing import DecodingStep
from mmrl.rollout.decode_attention import FlashDecoding, MaskedDecoding
from mmrl.sequences.distribution import Sampling, check_finite

BURST = 16  # the tokens between two waits for a GPU. What a row samples after its end is thrown away.
WORTH_CAPTURING = 3  # tokens: a capture takes the time of about two steps without a graph
CHEAP_ROWS = 64  # a step of fewer takes as long, so a graph of this many is not replaced by a smaller one


@dataclass(eq=False)
class Row:
    """A turn that is being sampled."""

    number: int  # in the cache
    position: int  # of its first token
    draws: NDArray[np.float64]  # a uniform number for each token that it may have
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    has_stopped: bool = False

    @property
    def tokens_left(self) -> int:
        return 0 if self.has_stopped else len(self.draws) - len(self.ids)


class _Burst:
    """Rows' state on the device, which `step` advances by operations of the device alone."""

    def __init__(self, decoder: "Decoder", rows: Sequence[Row]) -> None:
        cache, upload = decoder.cache, decoder.cache.kernels.upload
        self.shape = (len(rows), cache.capacity)
        numbers, heads = [row.number for row in rows], text_heads(decoder.backbone.decoder.config)
        self._attention = (
            FlashDecoding(cache, numbers, heads) if cache.kernels.flash else MaskedDecoding(cache, numbers)
        )
        self._numbers, self._done = numbers, 0
        draws = np.zeros((BURST, len(rows)))
        for index, row in enumerate(rows):
            draws[: min(BURST, row.tokens_left), index] = row.draws[len(row.ids) :][:BURST]
        self._draws, self._steps = upload(draws), upload([0])
        self._state = upload([(row.ids[-1], row.position + len(row.ids) - 1, len(row.ids)) for row in rows])
        self.tokens = self._state[:, 0]
        self.sampled = self._draws.new_zeros(BURST, 2, len(rows))  # ids and log-probabilities, to be fetched as one

    def step(self, decoder: "Decoder") -> None:
        """It keeps no reference to the decoder: a cycle would hold the cache's memory while the learner needs it."""
        _, positions, offsets = (self._state + self._steps).unbind(1)
        attend = self._attention.attend_at(self._steps)
        mixing = DecodingStep(decoder.cache, self._numbers, self._done, attend)
        hidden = decoder.backbone.hidden_states(self.tokens, positions.expand(decoder.axes, -1), mixing)
        draws = self._draws.index_select(0, self._steps)[0]
        tokens, logprobs = decoder.sampling.pick(decoder.head(hidden), offsets, draws)
        self.tokens.copy_(tokens)
        self.sampled.index_copy_(0, self._steps, torch.stack([tokens.double(), logprobs.double()])[None])
        self._steps += 1
        self._done += 1

    def take_over(self, other: "_Burst") -> None:
        """Load the state of another of the same shape, into the memory that a graph knows."""
        mine, theirs = ([b._draws, b._steps, b._state, *b._attention.tensors] for b in (self, other))
        for target, source in zip(mine, theirs, strict=True):
            target.copy_(source)


class Decoder:
    """It lasts for one turn, as its graph holds the addresses of the weights and the cache."""

    def __init__(
        self,
        backbone: Backbone,
        head: Compute,
        cache: GroupCache,
        sampling: Sampling,
        axes: int,
        recorder: cuda.Recorder | None,
    ) -> None:
        self.backbone, self.head, self.cache, self.sampling, self.axes = backbone, head, cache, sampling, axes
        self._recorder = recorder
        self._stop_ids = set(sampling.distribution.stop_ids)
        self.on_host = cache.kernels.device.type == "cpu"
        self._graph: tuple[_Burst, Callable[[], None]] | None = None

    def begin(self, rows: Sequence[Row], hidden: Tensor) -> None:
        """Sample each row's first token, from the hidden state that precedes it."""
        numbers, upload = [row.number for row in rows], self.cache.kernels.upload
        if self.cache.states.settled:
            self.cache.states.begin_decoding(upload(numbers), upload(self.cache.state_slots(numbers)))
        draws = upload([row.draws[0] for row in rows], torch.float64)
        tokens, logprobs = self.sampling.pick(self.head(hidden), torch.zeros_like(draws), draws)
        self._append(rows, torch.stack([tokens.double(), logprobs.double()])[None])

    def advance(self, rows: Sequence[Row], most_tokens: int = BURST) -> None:
        """Sample up to a burst of tokens for each row. The rows are unfinished, and in ascending order."""
        # A CPU can look after every token at no cost, so it never computes a row that has ended.
        steps = min(most_tokens, BURST, (min if self.on_host else max)(row.tokens_left for row in rows))
        if (needed := max(self.cache.lengths[row.number] for row in rows) + steps) > self.cache.capacity:
            self.cache.reserve(needed * 3 // 2 + 2 * BURST)
        with self.cache.states.in_front([row.number for row in rows], self.cache.kernels):
            if self._recorder and (self._graph or steps >= WORTH_CAPTURING):
                sampled = self._replayed(rows, steps, self._recorder)
            else:
                sampled = self._computed(rows, steps)
        before = [len(row.ids) for row in rows]
        self._append(rows, sampled)
        for row, count in zip(rows, before, strict=True):
            self.cache.lengths[row.number] += len(row.ids) - count

    def _computed(self, rows: Sequence[Row], steps: int) -> Tensor:
        burst = _Burst(self, rows)
        for done in range(1, steps + 1):
            burst.step(self)
            if self.on_host and (self.sampling.watch or not self._stop_ids.isdisjoint(burst.tokens.tolist())):
                return burst.sampled[:done]
        return burst.sampled[:steps]

    def _replayed(self, rows: Sequence[Row], steps: int, recorder: cuda.Recorder) -> Tensor:
        size = self._graph[0].shape[0] if self._graph else 0
        if not len(rows) <= size <= max(2 * len(rows) - 1, CHEAP_ROWS):
            size = min(max(2 ** math.ceil(math.log2(len(rows))), 2), max(self.cache.spare_row, 2))
        padding = Row(self.cache.spare_row, 0, np.zeros(1), [0])
        burst, left = _Burst(self, [*rows, *[padding] * (size - len(rows))]), steps
        if self._graph and self._graph[0].shape == burst.shape:
            self._graph[0].take_over(burst)
        else:
            burst.step(self)  # libraries set themselves up at a shape's first use, which cannot be captured
            self._graph, left = (burst, recorder.capture(partial(burst.step, self))), steps - 1
        burst, replay = self._graph
        for _ in range(left):
            replay()
        return burst.sampled[:steps, :, : len(rows)]

    def _append(self, rows: Sequence[Row], sampled: Tensor) -> None:
        """`sampled` is [steps, 2, rows]. This is where the host waits for the device."""
        for row, (ids, logprobs) in zip(rows, sampled.permute(2, 1, 0).tolist(), strict=True):
            for id_, logprob in zip(map(int, ids), logprobs, strict=True):
                if not row.tokens_left:
                    break
                check_finite(logprob)
                if self.sampling.watch:
                    self.sampling.watch(len(row.ids), id_)
                row.ids.append(id_)
                row.logprobs.append(logprob)
                row.has_stopped = id_ in self._stop_ids
