"""The gated delta rule, by which a linear-attention head rewrites a matrix for each token.

Queries and keys are [tokens, key heads, key size], values [tokens, heads, value size], and the log of the decay and
the rate of writing [tokens, heads]. States are [sequences, heads, key size, value size], in float32.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vector_norm

from mmrl.models.kernels import Kernels
from mmrl.models.recurrence import Chunks, Sequences


class DeltaInputs(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    rate: Tensor


def delta_rule(
    inputs: DeltaInputs, sequences: Sequences | None, state: Tensor | None, kernels: Kernels
) -> tuple[Tensor, Tensor]:
    """The outputs, in the values' shape, and the last states. Without `sequences`, each token is one."""
    if kernels.fla:
        return _by_fla(inputs, sequences, state)
    key, value = inputs.key, inputs.value
    if state is None:
        count = len(sequences.lengths if sequences else value)
        state = value.new_zeros(count, value.shape[1], key.shape[2], value.shape[2], dtype=torch.float32)
    if sequences is None:
        return kernels.elementwise(_one_token, state, *inputs)[0], state
    output, state = _in_chunks(_prepared(*inputs), sequences.chunks, state)
    return output.to(value.dtype), state


def _by_fla(inputs: DeltaInputs, sequences: Sequences | None, state: Tensor | None) -> tuple[Tensor, Tensor]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

    batched = (part.unsqueeze(0 if sequences else 1) for part in inputs)
    arguments = dict(zip(("q", "k", "v", "g", "beta"), batched, strict=True))
    options = {"initial_state": state, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    if sequences:
        on_device, on_host = sequences.offsets
        output, last = chunk_gated_delta_rule(**arguments, **options, cu_seqlens=on_device, cu_seqlens_cpu=on_host)
    else:
        output, last = fused_recurrent_gated_delta_rule(**arguments, **options)
    return output.flatten(0, 1), last


def _prepared(*parts: Tensor) -> DeltaInputs:
    query, key, value, log_decay, rate = (part.float() for part in parts)
    return DeltaInputs(_unit(query, key.shape[2] ** -0.5), _unit(key, 1.0), value, log_decay, rate)


def _unit(heads: Tensor, length: float) -> Tensor:
    squares: Tensor = vector_norm(heads, dim=-1, keepdim=True).square()
    return heads * ((squares + 1e-6).rsqrt() * length)


def _one_token(state: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
    """This reads the states once for both products, and changes them in place."""
    inputs = _prepared(*parts)
    probes = torch.stack([inputs.query, inputs.key], 2)
    if (copies := inputs.value.shape[1] // probes.shape[1]) > 1:
        probes = probes.repeat_interleave(copies, 1)
    (query, key), decay = probes.unbind(2), inputs.log_decay.exp()[..., None]
    read, stored = (probes @ state).mul_(decay[..., None]).unbind(2)
    change = (inputs.value - stored).mul_(inputs.rate[..., None])
    state.mul_(decay[..., None]).addcmul_(key[..., None], change[:, :, None])
    return (read.addcmul((query * key).sum(-1, keepdim=True), change).to(parts[0].dtype),)


def _in_chunks(inputs: DeltaInputs, chunks: Chunks, state: Tensor) -> tuple[Tensor, Tensor]:
    """Within a chunk the rule is a triangular system, solved for all chunks at once. Only the states go in turn."""
    heads, size = inputs.value.shape[1], chunks.tokens.shape[1]
    query, key, value = (_by_chunk(part, chunks.tokens, heads) for part in inputs[:3])
    # Padding neither decays the state nor writes to it.
    log_decay, rate = (
        part[chunks.tokens].masked_fill(chunks.is_padding[..., None], 0).mT.flatten(0, 1) for part in inputs[3:]
    )
    since_start = log_decay.cumsum(1)[..., None]
    is_later = torch.ones(size, size, dtype=torch.bool, device=key.device).triu(1)
    between = (since_start - since_start.mT).masked_fill(is_later, -torch.inf).exp()
    reads, overlaps = query.bmm(key.mT) * between, key.bmm(key.mT) * (between * rate[..., None])
    writes = solve_triangular(overlaps, rate.diag_embed(), upper=False, unitriangular=True)
    decay, until_end = since_start.exp(), (since_start[:, -1:] - since_start).exp()

    counts = [running * heads for running in chunks.running]
    parts = (part.split(counts) for part in (query, key, value, reads, writes, decay, until_end))
    state, outputs, ended = state.index_select(0, chunks.order).flatten(0, 1), [], []
    for query, key, value, reads, writes, decay, until_end in zip(*parts, strict=True):
        if len(key) < len(state):
            state, last = state.split([len(key), len(state) - len(key)])
            ended.append(last)
        change = writes.bmm(value - key.bmm(state) * decay)
        outputs.append((query.bmm(state) * decay).baddbmm_(reads, change))
        state = (state * decay[:, -1:]).baddbmm_(key.mT, change * until_end)
    by_token = torch.unflatten(torch.cat(outputs), 0, (-1, heads)).transpose(1, 2).flatten(0, 1)
    states = torch.unflatten(torch.cat([state, *reversed(ended)]), 0, (-1, heads))
    return by_token.index_select(0, chunks.places), states.index_select(0, chunks.ranks)


def _by_chunk(values: Tensor, tokens: Tensor, heads: int) -> Tensor:
    """[chunks * heads, chunk size, head size]. Heads that share a key each get a copy."""
    chunked = torch.unflatten(values.index_select(0, tokens.flatten()), 0, tokens.shape).transpose(1, 2)
    return chunked[:, :, None].expand(-1, -1, heads // values.shape[1], -1, -1).flatten(0, 2)
