"""The sampler's three kinds of pass through its cache: prompts, further turns, and one token for each row."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from mmrl.models.attention import Attention, Spans, merge
from mmrl.models.mixing import Attend, History, Mixing
from mmrl.models.recurrence import Scan, Sequences
from mmrl.rollout.cache import GroupCache


class _Reading(Mixing):
    """Several tokens for each sequence."""

    def __init__(self, cache: GroupCache, histories: list[History], start: list[int] | None, end: list[int]) -> None:
        self._cache, self._histories, upload = cache, histories, cache.kernels.upload
        ends = [history.start + history.length for history in histories]
        runs = [torch.arange(end - history.new, end) for history, end in zip(histories, ends, strict=True)]
        self._places = upload(torch.cat(runs))
        self._sequences, self._slots = Sequences(cache.kernels, [history.new for history in histories]), (start, end)

    def recur(self, layer: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor:
        (start, end), upload = self._slots, self._cache.kernels.upload
        return self._cache.states.read(
            layer, scan, inputs, self._sequences, upload(start) if start else None, upload(end)
        )

    def keep(self, layer: int, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        return self._cache.write(layer, self._places, key, value).unbind()

    def histories(self) -> list[History]:
        return self._histories


class ReadingPrompts(_Reading):
    """Gives these blocks new prompts, and empties their rows."""

    def __init__(self, cache: GroupCache, blocks: Sequence[int], lengths: Sequence[int]) -> None:
        histories = []
        for block, length in zip(blocks, lengths, strict=True):
            cache.prompt_lengths[block] = length
            cache.lengths[block * cache.width : (block + 1) * cache.width] = [0] * cache.width
            histories.append(History(length, cache.prompt_start(block), length))
        super().__init__(cache, histories, None, list(blocks))
        self._within = Attention(cache.kernels, lengths)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.keep(layer, key, value)
        return self._within(query, key, value, scale)


class ReadingTurns(_Reading):
    """Adds further tokens to these rows."""

    def __init__(self, cache: GroupCache, rows: Sequence[int], lengths: Sequence[int]) -> None:
        kernels, earlier, slots = cache.kernels, [cache.lengths[row] for row in rows], cache.state_slots(rows)
        for row, length in zip(rows, lengths, strict=True):
            cache.lengths[row] += length
        cache.reserve(max(cache.lengths))
        cache.states.make_room_for_rows()
        histories = [cache.history(row, length) for row, length in zip(rows, lengths, strict=True)]
        super().__init__(cache, histories, slots, cache.state_slots(rows))
        _, starts, _, prompt_starts, prompt_lengths = zip(*histories, strict=True)
        self._within = Spans(kernels, lengths, causal=True)
        self._to_prompts = Spans(kernels, lengths, prompt_lengths, prompt_starts)
        # Kernels differ over a sequence without keys, so an empty row is given one, which then gets no weight.
        self._to_earlier = Spans(kernels, lengths, [max(count, 1) for count in earlier], starts)
        self._is_empty = kernels.upload((torch.tensor(earlier) == 0).repeat_interleave(torch.tensor(lengths)))[:, None]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = self.keep(layer, key, value)
        output, lse = self._within.attend(query, key, value, scale)
        merge(output, lse, *self._to_prompts.attend(query, keys, values, scale))
        other, other_lse = self._to_earlier.attend(query, keys, values, scale)
        merge(output, lse, other, other_lse.masked_fill(self._is_empty, -torch.inf))
        return output


class DecodingStep(Mixing):
    """One token for each row, after `done` that the cache has not counted yet. A graph can replay all but `keep`."""

    def __init__(self, cache: GroupCache, rows: Sequence[int], done: int, attend: Attend) -> None:
        self._cache, self._rows, self._done, self._attend = cache, rows, done, attend

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return self._attend(layer, query, key, value, scale)

    def recur(self, layer: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor:
        return self._cache.states.step(layer, scan, inputs)

    def keep(self, layer: int, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        return self._cache.write(layer, self._places, key, value).unbind()

    def histories(self) -> list[History]:
        counted = (self._cache.history(row, 1) for row in self._rows)
        return [history._replace(length=history.length + self._done + 1) for history in counted]

    @cached_property
    def _places(self) -> Tensor:
        return self._cache.kernels.upload([end + self._done for end in self._cache.row_ends(self._rows)])
