"""An attention cache that holds each prompt once, and each episode's own tokens apart."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmrl.models.backbone import Attend, CausalAttention


class GroupCache:
    """Episode i of group g has row g * width + i. A finished episode keeps its row, so that it can go on later."""

    def __init__(self, prompt_lengths: Sequence[int], width: int, device: torch.device) -> None:
        self._prompt_lengths = list(prompt_lengths)
        self._width = width
        self._device = device
        self.lengths = torch.zeros(len(prompt_lengths) * width, dtype=torch.long)  # own tokens cached, by row
        # By layer, keys and values stacked: [2, groups or rows, key heads, tokens, head size].
        self._prompts: dict[int, Tensor] = {}
        self._own: dict[int, Tensor] = {}
        self._prompt_mask = self._mask(torch.tensor(self._prompt_lengths))

    def read_prompts(self, groups: Sequence[int]) -> Attend:
        """For these groups' prompts, packed in one row."""
        causal, lengths = CausalAttention(), [self._prompt_lengths[group] for group in groups]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            if layer not in self._prompts:
                shape = (2, len(self._prompt_lengths), key.shape[1], max(self._prompt_lengths), key.shape[3])
                self._prompts[layer] = key.new_zeros(shape)
            outputs = []
            for group, q, k, v in zip(groups, *(part.split(lengths, 2) for part in (query, key, value)), strict=True):
                self._prompts[layer][:, group, :, : k.shape[2]] = torch.cat([k, v])
                outputs.append(causal(q, k, v, scale))
            return torch.cat(outputs, 2)

        return attend

    def extend(self, rows: Sequence[int], lengths: Sequence[int]) -> Attend:
        """For further tokens of these rows, packed in one row."""
        causal, starts = CausalAttention(), self.lengths[list(rows)].tolist()
        self.lengths[list(rows)] += torch.tensor(lengths)
        longest = int(self.lengths.max())

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            own, outputs = self._room(layer, key, longest), []
            parts = (part.split(list(lengths), 2) for part in (query, key, value))
            for row, start, q, k, v in zip(rows, starts, *parts, strict=True):
                group, end = row // self._width, start + k.shape[2]
                own[:, row, :, start:end] = torch.cat([k, v])
                seen = torch.cat(
                    [self._prompts[layer][:, group, :, : self._prompt_lengths[group]], own[:, row, :, :end]], 2
                )
                outputs.append(causal(q, seen[:1], seen[1:], scale))
            return torch.cat(outputs, 2)

        return attend

    def decode(self, rows: Tensor) -> Attend:
        """For one further token of each of these rows, which must be in ascending order."""
        slots = self.lengths[rows].to(self._device)
        self.lengths[rows] += 1
        own_mask = self._mask(self.lengths[rows])
        longest, rows = own_mask.shape[-1], rows.to(self._device)
        selected = slice(None) if len(rows) == len(self.lengths) else rows  # a slice copies nothing

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            own = self._room(layer, key, longest)
            own[0, rows, :, slots], own[1, rows, :, slots] = key[:, :, 0], value[:, :, 0]
            own_keys, own_values = own[:, selected, :, :longest].float()
            prompt_keys, prompt_values = self._prompts[layer].float()
            with torch.autocast(self._device.type, enabled=False):  # scores can be too large for bfloat16
                q = query.float().reshape(len(rows), key.shape[1], -1, key.shape[3]) * scale
                on_prompt = self._by_row(self._by_group(q, selected) @ prompt_keys.mT + self._prompt_mask)[selected]
                weights = torch.cat([on_prompt, q @ own_keys.mT + own_mask], -1).softmax(-1)
                from_prompt = self._by_row(self._by_group(weights[..., :-longest], selected) @ prompt_values)[selected]
                output: Tensor = from_prompt + weights[..., -longest:] @ own_values
            return output.reshape(query.shape).to(query.dtype)

        return attend

    def _by_group(self, values: Tensor, rows: Tensor | slice) -> Tensor:
        """[rows, key heads, n, m] to [groups, key heads, width * n, m], so that a prompt is read once per group."""
        if not isinstance(rows, slice):
            values = values.new_zeros(len(self.lengths), *values.shape[1:]).index_copy_(0, rows, values)
        return torch.unflatten(values, 0, (-1, self._width)).transpose(1, 2).flatten(2, 3)

    def _by_row(self, values: Tensor) -> Tensor:
        return torch.unflatten(values, 2, (self._width, -1)).transpose(1, 2).flatten(0, 1)

    def _mask(self, lengths: Tensor) -> Tensor:
        beyond = torch.arange(int(lengths.max())) >= lengths[:, None, None, None]
        return torch.zeros(beyond.shape).masked_fill(beyond, -torch.inf).to(self._device)

    def _room(self, layer: int, like: Tensor, tokens: int) -> Tensor:
        old = self._own.get(layer)
        if old is None or old.shape[3] < tokens:
            self._own[layer] = like.new_zeros(2, len(self.lengths), like.shape[1], tokens * 3 // 2 + 32, like.shape[3])
            if old is not None:
                self._own[layer][:, :, :, : old.shape[3]] = old
        return self._own[layer]
