"""How many tokens a dataset's gold answers take, and the token limit that has room for them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mmrl.config.schema import MAX_NEW_TOKENS
from mmrl.console import say_once
from mmrl.errors import ScorerError
from mmrl.models.family import Family
from mmrl.records.sample import Sample
from mmrl.rollout.loop import reply_ids
from mmrl.scoring.pairs import pair_of
from mmrl.scoring.rubric import Rubric

MARGIN = 1.25  # a model spaces and words an answer in its own way
THINKING_TOKENS = 128
ROUNDED_TO = 64
TOKENS_AROUND_REPLY = 2


class AnswerLengths:
    def __init__(self, family: Family, rubric: Rubric, samples: Sequence[Sample], with_rejected: bool = False) -> None:
        self._family, self._rubric, self._with_rejected = family, rubric, with_rejected
        self._samples = [] if rubric.task.interactive else [sample for sample in samples if sample.answer is not None]
        try:  # a token is at least one byte, so most answers never need to be tokenised
            self._bounds = [len(self._text(s).encode(errors="replace")) + TOKENS_AROUND_REPLY for s in self._samples]
        except ScorerError as error:  # only imitation needs a gold answer, and it stops there
            say_once(f"Warning: whether right answers fit the token limit is unknown, as {error}")
            self._bounds = []

    @property
    def are_known(self) -> bool:
        return len(self._bounds) == len(self._samples)

    def fitted_limit(self, least: int) -> int:
        """`least`, or more where the longest answer needs it. Half of the context stays for the prompt."""
        thinking = THINKING_TOKENS if self._rubric.thinks else 0
        longest = math.floor((least - thinking) / MARGIN)
        for index in sorted(self._perhaps_over(longest), key=self._bounds.__getitem__, reverse=True):
            if self._bounds[index] <= longest:
                break
            longest = max(longest, self._tokens(index))
        if (needed := longest * MARGIN + thinking) <= least:
            return least
        most = min(MAX_NEW_TOKENS, self._family.context_length // 2)
        return max(least, min(math.ceil(needed / ROUNDED_TO) * ROUNDED_TO, most))

    def over(self, limit: int) -> list[tuple[Sample, int]]:
        """The samples whose answers do not fit, with their lengths."""
        lengths = ((self._samples[index], self._tokens(index)) for index in self._perhaps_over(limit))
        return [(sample, length) for sample, length in lengths if length > limit]

    def warnings(self, limit: int, setting: str) -> list[str]:
        # One that lacks only the token that ends the turn can still be written in full.
        if not (over := self.over(limit + 1)):
            return []
        sample, longest = max(over, key=lambda pair: pair[1])
        return [
            f"{len(over)} of {len(self._samples)} right answers do not fit {setting} ({limit}), and would be cut off. "
            f"The longest takes {longest} tokens ({sample.where})."
        ]

    def _perhaps_over(self, limit: int) -> Iterator[int]:
        return (index for index, bound in enumerate(self._bounds) if bound > limit)

    def _text(self, sample: Sample) -> str:
        """Its answer; or the longer of its pair, if that is trained on."""
        view = self._family.view_of(sample)
        texts = [self._rubric.reference(sample, view)]
        if self._with_rejected:
            with suppress(ValueError):  # it is reported with the other faults of its pair
                texts += pair_of(self._rubric, sample, view)
        return max(texts, key=len)

    def _tokens(self, index: int) -> int:
        return len(reply_ids(self._family, self._text(self._samples[index]), self._rubric.thinks))
