"""Episodes as requests of token ids, for either kind of engine."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from mmrl.errors import RunError
from mmrl.models.family import Family
from mmrl.models.policy import Policy
from mmrl.models.prompt import Picture
from mmrl.rollout.sampler import Sampler, Session
from mmrl.rollout.vllm.media import Items, Placed
from mmrl.rollout.vllm.support import banned_ids
from mmrl.sequences.distribution import Sampling
from mmrl.sequences.episode import Episode, Group, Turn

Value = TypeVar("Value")
BAN = -1e9  # JSON has no infinity
MAX_RESPONSES_PER_REQUEST = 16


@dataclass(frozen=True)
class Request:
    ids: list[int]
    media: list[Placed]
    parameters: dict[str, Any]
    group: int  # counts the groups that this sampler has been given

    def by_modality(self, value: Callable[[Placed], Value]) -> dict[str, list[Value]]:
        values: dict[str, list[Value]] = {}
        for placed in self.media:
            values.setdefault(placed.modality, []).append(value(placed))
        return values


@dataclass(frozen=True)
class Reply:
    prompt_ids: list[int]
    responses: list[tuple[list[int], list[float]]]  # ids and their log-probabilities


class VllmSampler(Sampler):
    """With an `encoder`, vLLM gets the features of that policy's vision tower. Without one, it gets pixels."""

    def __init__(self, family: Family, on_cpu: bool, dtype: torch.dtype, encoder: Policy | None) -> None:
        self.family = family
        self.on_cpu = on_cpu
        self.dtype = dtype
        self.banned_ids = banned_ids(family)
        self.encoder = encoder
        self.images_sent = 0  # as pixels
        self.group_numbers = itertools.count()

    @property
    def images_encoded(self) -> int:
        return self.encoder.images_encoded if self.encoder else self.images_sent

    def prepare_ahead(self, pictures: Iterable[Picture]) -> None:
        if self.encoder and self.encoder.backbone:
            self.encoder.backbone.vision.prepare_ahead(pictures)

    def start(self, groups: Sequence[Group], sampling: Sampling) -> Session:
        return VllmSession(self, groups, sampling)

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> list[Reply]: ...


class VllmSession:
    """Each turn sends the whole episode. vLLM's prefix cache spares it what it has read."""

    def __init__(self, sampler: VllmSampler, groups: Sequence[Group], sampling: Sampling) -> None:
        self._sampler = sampler
        self._sampling = sampling
        self._prompts = {episode: group.prompt for group in groups for episode in group.episodes}
        self._numbers = {group.prompt: next(sampler.group_numbers) for group in groups}
        self._items = Items(sampler.family, sampler.dtype, sampler.encoder)

    def sample_turn(self, episodes: Sequence[Episode]) -> None:
        alike: dict[object, list[Episode]] = {}
        for episode in episodes:
            alike.setdefault(episode if episode.turns else self._prompts[episode], []).append(episode)
        size = 1 if self._sampling.greedy else MAX_RESPONSES_PER_REQUEST
        batches = [same[start : start + size] for same in alike.values() for start in range(0, len(same), size)]
        segments = (segment for first, *_ in batches for segment in (self._prompts[first], *first.turns))
        with self._items.preparing([picture for segment in segments for picture in segment.pictures]) as image_count:
            requests = [self._request(batch[0], len(batch)) for batch in batches]
            replies = self._sampler.generate(requests)
        self._sampler.images_sent += image_count
        for batch, request, reply in zip(batches, requests, replies, strict=True):
            if reply.prompt_ids != request.ids:
                theirs, ours = len(reply.prompt_ids), len(request.ids)
                raise RunError(f"vLLM read another prompt ({theirs} tokens) than the learner's ({ours})")
            for episode, (ids, logprobs) in zip(batch, reply.responses, strict=True):
                episode.turns.append(self._turn(ids, logprobs, len(request.ids)))

    def _request(self, episode: Episode, count: int) -> Request:
        sampling, distribution, prompt = self._sampling, self._sampling.distribution, self._prompts[episode]
        parameters = {
            "n": count,
            "seed": int(episode.next_rng().integers(2**62)),
            "temperature": 0.0 if sampling.greedy else distribution.temperature,
            "top_k": 0,
            "top_p": 1.0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "min_tokens": distribution.min_new_tokens,
            "max_tokens": sampling.max_new_tokens,
            "stop_token_ids": list(distribution.stop_ids),
            "logit_bias": dict.fromkeys(distribution.banned_ids, BAN),
            **({"allowed_token_ids": list(distribution.allowed_ids)} if distribution.allowed_ids else {}),
            "logprobs": 0,
            "detokenize": False,
        }
        media = self._items.placed([prompt, *episode.turns])
        return Request([*prompt.ids, *episode.ids], media, parameters, self._numbers[prompt])

    def _turn(self, ids: list[int], logprobs: list[float], prompt_length: int) -> Turn:
        distribution = self._sampling.distribution
        truncated = not ids or ids[-1] not in distribution.stop_ids
        if truncated and len(ids) < self._sampling.max_new_tokens:
            raise RunError(
                f"vLLM ended a response after {len(ids)} tokens, with {prompt_length} before it. If that is all its "
                "context holds, give it more memory or a larger max_model_len."
            )
        if len(logprobs) != len(ids) or not set(ids).isdisjoint(distribution.banned_ids):
            raise RunError("vLLM did not sample as it was asked to: a token is banned, or lacks its log-probability")
        return Turn(ids, logprobs=logprobs, truncated=truncated)
