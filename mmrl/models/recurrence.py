"""What recurrent layers have in common: packed sequences that go on from a state, and the short convolution."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmrl.models.kernels import Kernels

LONGEST_CHUNK = 64
State = tuple[Tensor, ...]  # each tensor has a row for each sequence


class Chunks(NamedTuple):
    """Sequences cut into chunks of one size: the first chunk of each, longest sequence first, then the second."""

    tokens: Tensor  # [chunks, size]: the packed token in each place
    is_padding: Tensor
    places: Tensor  # of each packed token, in those
    running: list[int]  # how many sequences have a first chunk, a second, and so on
    order: Tensor  # the sequences, longest first
    ranks: Tensor  # of each sequence, in that order


class Sequences:
    """The lengths of a pass's sequences, and what every recurrent layer works out from them."""

    def __init__(self, kernels: Kernels, lengths: Sequence[int]) -> None:
        self.lengths, self.kernels = lengths, kernels

    @functools.cached_property
    def offsets(self) -> tuple[Tensor, Tensor]:
        """Where each starts and the last ends, on the device and on the host."""
        offsets = torch.tensor([0, *itertools.accumulate(self.lengths)])
        return self.kernels.upload(offsets), offsets

    @functools.cached_property
    def chunks(self) -> Chunks:
        size = min(max(self.lengths), LONGEST_CHUNK)
        lengths, order = torch.tensor(self.lengths).sort(descending=True, stable=True)
        number, rank = (torch.arange(0, max(self.lengths), size)[:, None] < lengths).nonzero().unbind(1)
        within = number[:, None] * size + torch.arange(size)
        is_padding = within >= lengths[rank, None]
        tokens = self.offsets[1][order[rank], None] + within.masked_fill(is_padding, 0)
        real = (~is_padding).flatten().nonzero()[:, 0]
        places = real[tokens.flatten()[real].argsort()]
        upload, running = self.kernels.upload, number.bincount().tolist()
        return Chunks(
            upload(tokens), upload(is_padding), upload(places), running, upload(order), upload(order.argsort())
        )


# (inputs by token, their sequences, the states before) -> (outputs by token, the states after). A state of None is
# that of no tokens. Without sequences, each token is one, and the scan may change the states in place.
Scan = Callable[[Sequence[Tensor], Sequences | None, State | None], tuple[Tensor, State]]


def convolve(
    inputs: Tensor, weight: Tensor, sequences: Sequences | None, tails: Tensor | None, dilation: int = 1
) -> tuple[Tensor, Tensor]:
    """A causal convolution of each channel, and each sequence's last inputs, from which it can go on.

    `inputs` are [tokens, channels], `weight` is [channels, 1, taps] and `tails` are [sequences, tokens, channels].
    """
    reach = (weight.shape[2] - 1) * dilation
    if tails is None:
        tails = inputs.new_zeros(len(sequences.lengths if sequences else inputs), reach, inputs.shape[1])
    taps = weight[:, 0].T.contiguous()
    if sequences is None:
        recent = torch.cat([tails, inputs[:, None]], 1)
        return (recent[:, ::dilation] * taps).sum(1), recent[:, 1:]
    stream, ends = after_tails(inputs, sequences, tails)
    if dilation > 1:
        taps = pad(taps[:, None], (0, 0, 0, dilation - 1)).flatten(0, 1)[: reach + 1]
    (output,) = sequences.kernels.elementwise(_filtered, stream, taps[None])
    return without_tails(output, sequences, reach), ends


def _filtered(stream: Tensor, taps: Tensor) -> tuple[Tensor, ...]:
    """A sum of shifted copies, as cuDNN's convolution is slow and makes a plan for each new length."""
    count = stream.shape[0] - taps.shape[1] + 1
    output = stream[:count] * taps[:, 0]
    for shift in range(1, taps.shape[1]):
        output.addcmul_(stream[shift : shift + count], taps[:, shift])
    return (output,)


def after_tails(inputs: Tensor, sequences: Sequences, tails: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens with each sequence's tail before it, and the sequences' new tails."""
    reach, parts = tails.shape[1], inputs.split(list(sequences.lengths))
    pairs = list(zip(tails.unbind(), parts, strict=True))
    ends = [part[-reach:] if len(part) >= reach else torch.cat([tail, part])[-reach:] for tail, part in pairs]
    return torch.cat([*itertools.chain(*pairs)]), torch.stack(ends)


def without_tails(outputs: Tensor, sequences: Sequences, reach: int) -> Tensor:
    """Of the outputs for every token of `after_tails` from the first sequence's on, those for the sequences' own."""
    parts = outputs.split([size for length in sequences.lengths for size in (reach, length)][1:])[::2]
    return torch.cat(parts) if parts[1:] else parts[0]
