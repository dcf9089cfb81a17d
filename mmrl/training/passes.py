"""The learner's forward pass: log-probabilities of the trained tokens of a micro-batch's episodes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from mmrl.models.backbone import Backbone, CausalAttention
from mmrl.models.policy import Policy
from mmrl.models.prompt import Segment
from mmrl.rollout.distribution import Distribution
from mmrl.rollout.episode import Episode
from mmrl.rollout.plain import on_device
from mmrl.training.micro_batches import MicroBatch, distinct

LOGITS_PER_CHUNK = 2**24  # 64 MB in float32


def _targets(episodes: Iterable[Episode], device: torch.device) -> Tensor:
    """[2, trained tokens]: each one's id, and its offset within its turn."""
    turns = (turn for episode in episodes for turn in episode.turns if turn.trained)
    return torch.tensor([(id_, offset) for turn in turns for offset, id_ in enumerate(turn.ids)], device=device).T


def _scores(logits: Tensor, targets: Tensor, distribution: Distribution) -> Tensor:
    return distribution.log_probs(logits, targets[1]).gather(1, targets[0, :, None])[:, 0]


@dataclass
class _Block:
    """One group in a packed row: its prompt, then its responses."""

    prompt: int
    responses: list[int]

    def __post_init__(self) -> None:
        lengths = torch.tensor(self.responses)
        steps = torch.arange(max(self.responses))
        # Where each response's tokens stand among the responses. Padding repeats its last, which nothing reads.
        self.padded = (lengths.cumsum(0) - lengths)[:, None] + torch.minimum(steps, lengths[:, None] - 1)
        self.real = (steps < lengths[:, None]).flatten().nonzero()[:, 0]

    def attend(self, causal: CausalAttention, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """The prompt attends to itself; each response to the prompt and to itself."""
        if len(self.responses) == 1:
            return causal(query, key, value, scale)
        self.padded, self.real = self.padded.to(query.device), self.real.to(query.device)
        (q, own_q), (k, own_k), (v, own_v) = (
            part.split([self.prompt, sum(self.responses)], 2) for part in (query, key, value)
        )
        own_q, own_k, own_v = (
            part[0].index_select(1, self.padded.flatten()).unflatten(1, self.padded.shape).transpose(0, 1)
            for part in (own_q, own_k, own_v)
        )
        rows = (len(self.responses), -1, -1, -1)
        own = causal(own_q, torch.cat([k.expand(rows), own_k], 2), torch.cat([v.expand(rows), own_v], 2), scale)
        return torch.cat(
            [causal(q, k, v, scale), own.transpose(0, 1).flatten(1, 2).index_select(1, self.real)[None]], 2
        )


class SharedPass:
    """Each prompt goes through the model once, forward and backward, however many responses it has."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone

    def __call__(self, batch: MicroBatch, distribution: Distribution) -> Tensor:
        """[episodes, trained tokens], padded with zeros."""
        segments: list[Segment] = []
        positions: list[Tensor] = []
        blocks: list[_Block] = []
        predictors: list[int] = []  # for each trained token, the place in the row whose output predicts it
        scored: list[list[Episode]] = []
        end = 0
        for group in batch:
            segments.append(group.prompt)
            positions.append(self._backbone.positions([group.prompt]))
            start = int(positions[-1].max()) + 1
            prompt_end = end = end + len(group.prompt.ids)
            responses = distinct(group.episodes)
            for episode, *_ in responses:
                segments += episode.turns
                positions.append(self._backbone.positions(episode.turns, start))
                predictors += [
                    end + i - 1 if i else prompt_end - 1 for i, trained in enumerate(episode.loss_mask) if trained
                ]
                end += len(episode.ids)
            blocks.append(_Block(len(group.prompt.ids), [len(alike[0].ids) for alike in responses]))
            scored += responses

        causal, lengths = CausalAttention(), [block.prompt + sum(block.responses) for block in blocks]

        def attend(_: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            parts = zip(blocks, *(part.split(lengths, 2) for part in (query, key, value)), strict=True)
            return torch.cat([block.attend(causal, q, k, v, scale) for block, q, k, v in parts], 2)

        ids = torch.tensor([[id_ for segment in segments for id_ in segment.ids]])
        pictures = [picture for segment in segments for picture in segment.pictures]
        hidden = self._backbone.hidden_states(ids, torch.cat(positions, 1)[:, None], pictures, attend)[0]
        hidden = hidden.index_select(0, torch.tensor(predictors, device=hidden.device))
        flat = self._project(hidden, _targets((alike[0] for alike in scored), hidden.device), distribution)
        rows = flat.split([alike[0].trained_tokens for alike in scored])
        row_of = {episode: row for alike, row in zip(scored, rows, strict=True) for episode in alike}
        return pad_sequence([row_of[episode] for group in batch for episode in group.episodes], batch_first=True)

    def _project(self, hidden: Tensor, targets: Tensor, distribution: Distribution) -> Tensor:
        """Logits exist for one chunk at a time: the backward pass computes each again, except the last."""

        def score(hidden: Tensor, targets: Tensor) -> Tensor:
            return _scores(self._backbone.head(hidden), targets, distribution)

        size = max(1, LOGITS_PER_CHUNK // self._backbone.head.out_features)
        *early, last = zip(hidden.split(size), targets.split(size, 1), strict=True)
        return torch.cat([*(checkpoint(score, *chunk, use_reentrant=False) for chunk in early), score(*last)])


class PlainPass:
    """One sequence through the model's own forward."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def __call__(self, batch: MicroBatch, distribution: Distribution) -> Tensor:
        (group,) = batch
        episode = group.episodes[0]
        inputs = on_device(group.prompt.inputs, self._policy)
        read = torch.tensor([episode.ids[:-1]], dtype=torch.long, device=self._policy.device)
        tails = {"input_ids": read, "attention_mask": torch.ones_like(read)}
        tails |= {name: torch.zeros_like(read) for name in inputs if name.endswith("token_type_ids")}
        if "cross_attention_mask" in inputs:  # the response sees the images that the prompt's last token sees
            tails["cross_attention_mask"] = inputs["cross_attention_mask"][:, -1:].repeat_interleave(read.shape[1], 1)
        inputs |= {name: torch.cat([inputs[name], tail.to(inputs[name].dtype)], 1) for name, tail in tails.items()}
        length = len(episode.ids)
        logits = self._policy.model(**inputs, use_cache=False, logits_to_keep=length).logits[0, -length:]
        self._policy.images_encoded += group.prompt.image_count
        row = _scores(logits[episode.loss_mask], _targets([episode], logits.device), distribution)
        return row.expand(len(group.episodes), -1)
