"""The attention of one further token in each of some rows of the cache. A group's rows read their prompt together."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mmrl.models import cuda
from mmrl.models.attention import batch_kernel
from mmrl.models.mixing import Attend
from mmrl.models.shapes import Heads
from mmrl.rollout.cache import GroupCache

KEYS_PER_PART, MOST_PARTS = 128, 16
BUSY_BLOCKS = 128  # the kernel runs one for each part, group and key head; about so many fill a GPU


class MaskedDecoding:
    """Two padded batches, of prompts and of rows. Their shapes change with each step. Rows are in ascending order."""

    tensors: Sequence[Tensor] = ()

    def __init__(self, cache: GroupCache, rows: Sequence[int]) -> None:
        self._cache, upload = cache, cache.kernels.upload
        self._lengths = torch.tensor([cache.lengths[row] for row in rows])
        self._places = upload(cache.row_ends(rows))
        self._subset = None if len(rows) == cache.spare_row else upload(rows)
        self._prompt_mask, self._longest_prompt = self._mask(torch.tensor(cache.prompt_lengths))

    def attend_at(self, step: Tensor) -> Attend:
        cache, subset, places = self._cache, self._subset, self._places + step
        self._lengths += 1
        (row_mask, longest), attention = self._mask(self._lengths), batch_kernel(cache.kernels).attention

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            cached = cache.write(layer, places, key, value)
            rows = cache.rows(cached)[:, :-1, :longest]
            keys, values = (rows if subset is None else rows.index_select(1, subset)).transpose(2, 3)
            by_key_head = query.reshape(len(query), key.shape[1], -1, query.shape[2])
            response, response_lse = attention(by_key_head, keys, values, False, scale, row_mask)
            every = query
            if subset is not None:
                every = query.new_zeros(cache.spare_row, *query.shape[1:]).index_copy_(0, subset, query)
            keys, values = cache.prompts(cached)[:, :, : self._longest_prompt].transpose(2, 3)
            by_block = every.view(cache.blocks, cache.width, *query.shape[1:]).transpose(1, 2)
            output, lse = attention(by_block, keys, values, False, scale, self._prompt_mask)
            output, lse = output.transpose(1, 2).flatten(0, 1), lse.mT.flatten(0, 1)
            if subset is not None:
                output, lse = output.index_select(0, subset), lse.index_select(0, subset)
            weight = response_lse.reshape(lse.shape).sub_(lse).sigmoid_()[..., None]
            merged: Tensor = output.lerp_(response.reshape(output.shape), weight.type_as(output))
            return merged

        return attend

    def _mask(self, lengths: Tensor) -> tuple[Tensor | None, int]:
        shortest, longest = map(int, lengths.aminmax())
        if shortest == longest:
            return None, longest
        beyond = torch.arange(longest) >= lengths[:, None, None, None]
        return self._cache.kernels.upload(torch.zeros(beyond.shape).masked_fill(beyond, -torch.inf)), longest


class FlashDecoding:
    """One flash call, whose shapes follow from the cache and the number of rows alone, as a CUDA graph needs.

    It takes the queries several times: for each part of the prompts, which are cut up to keep the GPU busy, and for
    the rows' own tokens. The query heads that share a key head count as further tokens. Rows are in ascending order.
    """

    def __init__(self, cache: GroupCache, rows: Sequence[int], heads: Heads) -> None:
        self._cache, self._queries_per_key = cache, (queries_per_key := heads.queries // heads.keys)
        worth_cutting = math.ceil(BUSY_BLOCKS * cache.width / (len(rows) * heads.keys))
        self._parts = parts = min(math.ceil(cache.longest_prompt / KEYS_PER_PART), worth_cutting, MOST_PARTS)
        # What pads the batch is given the first block's prompt, in pieces no larger than a group.
        real = [row // cache.width for row in rows if row != cache.spare_row]
        groups = [(block, len(list(members))) for block, members in itertools.groupby(real)]
        groups += [(0, min(cache.width, len(rows) - start)) for start in range(len(real), len(rows), cache.width)]
        groups += [(0, 0)] * (min(len(rows), cache.blocks + math.ceil(len(rows) / cache.width)) - len(groups))
        sequences = []  # of each, its rows, its first key and its number of keys
        for part, (block, members) in itertools.product(range(parts), groups):
            start, end = (cache.prompt_lengths[block] * edge // parts for edge in (part, part + 1))
            sequences.append((members, cache.prompt_start(block) + start, end - start))
        grows = [0] * len(sequences) + [1] * len(rows)
        sequences += [(1, cache.row_start(row), cache.lengths[row] + 1) for row in rows]
        sizes, starts, counts = zip(*sequences, strict=True)
        queries = [0, *(total * queries_per_key for total in itertools.accumulate(sizes))]
        self.tensors = [
            cache.kernels.upload(cache.row_ends(rows)),
            *(cache.kernels.upload(values, torch.int32) for values in (queries, [*starts, 0], counts, grows)),
        ]

    def attend_at(self, step: Tensor) -> Attend:
        cache, per_key, copies = self._cache, self._queries_per_key, self._parts + 1
        first_places, queries, starts, counts, grows = self.tensors
        longest = max(cache.longest_prompt, cache.capacity)
        offsets = cuda.Offsets(queries, starts, counts + grows * step.int(), cache.width * per_key, longest)
        places = first_places + step

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = cache.write(layer, places, key, value)
            by_key_head = torch.unflatten(query, 1, (-1, per_key)).transpose(1, 2)
            repeated = by_key_head.expand(copies, *by_key_head.shape).contiguous()
            output, lse = cuda.flash(repeated.flatten(0, 2), keys, values, offsets, False, scale)
            return _merged(output, lse, copies).view(by_key_head.shape).transpose(1, 2).reshape(query.shape)

        return attend


def _merged(output: Tensor, lse: Tensor, parts: int) -> Tensor:
    """The parts' outputs as one. As a matrix product, since torch.compile makes a very slow kernel of the sum."""
    # A part of a very short prompt has no keys. The kernel then gives zeros, and an infinite log-sum-exp.
    weights = lse.nan_to_num(posinf=-torch.inf).reshape(parts, 1, -1).transpose(0, 2).softmax(2)
    return weights.to(output.dtype).bmm(output.view(parts, -1, output.shape[2]).transpose(0, 1))
