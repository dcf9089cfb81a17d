"""The states of recurrent layers, for the blocks and rows of a `GroupCache`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from mmrl.models.kernels import Kernels
from mmrl.models.recurrence import Scan, Sequences, State


class RecurrentCache:
    """A state cannot be wound back, and decoding may run past a turn's end or see its turn replaced. So decoding works
    on a copy, and a row's next turn reads the last one again from the state that it began in.

    Those settled states have a slot for each block's prompt, and then one for each row once any has a second turn.
    """

    def __init__(self, blocks: int, rows: int) -> None:
        self._blocks, self._rows = blocks, rows
        self.settled: dict[int, State] = {}
        self.decoding: dict[int, State] = {}

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes for states in (self.settled, self.decoding) for state in states.values() for part in state
        )

    def make_room_for_rows(self) -> None:
        for layer, state in self.settled.items():
            if len(state[0]) == self._blocks:
                self.settled[layer] = tuple(torch.cat([part, _zeros(part, self._rows)]) for part in state)

    def read(
        self, layer: int, scan: Scan, inputs: Sequence[Tensor], sequences: Sequences, start: Tensor | None, end: Tensor
    ) -> Tensor:
        """Scan from the states in the slots `start`, or from none, and settle the new ones in the slots `end`."""
        before = None if start is None else tuple(part.index_select(0, start) for part in self.settled[layer])
        output, after = scan(inputs, sequences, before)
        if layer not in self.settled:
            self.settled[layer] = tuple(_zeros(part, self._blocks) for part in after)
            self.decoding[layer] = tuple(_zeros(part, self._rows) for part in after)
        for stored, part in zip(self.settled[layer], after, strict=True):
            stored.index_copy_(0, end, part)
        return output

    def begin_decoding(self, rows: Tensor, slots: Tensor) -> None:
        for layer, state in self.settled.items():
            for stored, part in zip(self.decoding[layer], state, strict=True):
                stored.index_copy_(0, rows, part.index_select(0, slots))

    @contextmanager
    def in_front(self, rows: Sequence[int], kernels: Kernels) -> Iterator[None]:
        """Hold these rows' states in the first places, so that steps need not copy them. The others are lost."""
        parts = [part for state in self.decoding.values() for part in state]
        if not parts or rows[-1] == len(rows) - 1:
            yield
            return
        places = kernels.upload(rows)
        for part in parts:
            part[: len(rows)] = part.index_select(0, places)
        yield
        for part in parts:
            part.index_copy_(0, places, part[: len(rows)].clone())

    def step(self, layer: int, scan: Scan, inputs: Sequence[Tensor]) -> Tensor:
        """One token for each of the rows that are in front."""
        before = tuple(part[: len(inputs[0])] for part in self.decoding[layer])
        output, after = scan(inputs, None, before)
        for old, new in zip(before, after, strict=True):
            if new is not old:
                old.copy_(new)
        return output


def _zeros(like: Tensor, count: int) -> Tensor:
    return like.new_zeros(count, *like.shape[1:])
