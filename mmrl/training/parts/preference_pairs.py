"""The pairs that DPO and its relatives learn from: a record's answer, and what it is preferred to."""

import bisect
import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mmrl.config.schema import Config
from mmrl.config.section import Amount, Share
from mmrl.errors import UserError, raise_problems
from mmrl.media.probe import ImageFile, stored_image
from mmrl.models.family import Family
from mmrl.models.prompt import Prompt
from mmrl.objectives.tokens import Role, Side
from mmrl.records.preferences import Sentence, corrections
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.rollout.loop import reply_ids
from mmrl.scoring.pairs import pair_of
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.text import TAG
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.sequences.episode import Episode, Turn
from mmrl.training.data import TaskData
from mmrl.training.part import Part, StepContext
from mmrl.training.scored_group import ScoredGroup

WEIGHT_PER_SEVERITY, MISPERCEIVED_WEIGHT = 0.5, 3.0
LOGGED = {(0, "chosen"): None, (0, "rejected"): "rejected", (1, "chosen"): "corrected"}  # the others repeat these
Weighted = Sequence[tuple[str, float]]  # a response's sentences, each with the weight of its tokens


@dataclass
class PreferencePairs(Part):
    preference: Amount = 0  # the loss reads both too
    image_preference: Amount = 0
    masked_pixels: Share = 0.3

    order = 30

    def check_config(self, config: Config) -> None:
        if config.rollout.tools:
            raise ValueError(f"method {config.train.method} compares single responses, so it takes no rollout.tools")

    def check_data(self, config: Config, data: Sequence[TaskData], harness: Harness) -> None:
        if any(entry.rubric.task.interactive for entry in data):
            raise UserError(f"method {config.train.method} compares single responses, and takes no interactive task")
        problems = (self._problem(harness, entry.rubric, sample) for entry in data for sample in entry.train.samples)
        raise_problems(list(filter(None, problems)))

    def add_episodes(self, groups: list[ScoredGroup], step: StepContext) -> None:
        for group in groups:
            group.episodes = list(self._sides(group, step.harness))

    def _sides(self, group: ScoredGroup, harness: Harness) -> Iterator[Episode]:
        family, rubric, sample = harness.family, group.rubric, group.sample

        def side(number: int, role: Role, sentences: Weighted, prompt: Prompt | None = None) -> Episode:
            episode = _episode(family, sentences, rubric.thinks)
            episode.side, episode.prompt = Side((group.slot, number), role), prompt
            if (number, role) in LOGGED:
                episode.role, episode.origin = "compared", LOGGED[number, role]
            return episode

        gold, rejected = pair_of(rubric, sample, family.view_of(sample))
        yield from (side(0, "chosen", [(gold, 1)]), side(0, "rejected", [(rejected, 1)]))
        perceived: list[Weighted] = [[(gold, 1)]]
        if sentences := _corrections(rubric, sample):
            weights = [1 + WEIGHT_PER_SEVERITY * own.severity for own in sentences]
            yield side(1, "chosen", list(zip((own.text for own in sentences), weights, strict=True)))
            yield side(1, "rejected", list(zip((own.was for own in sentences), weights, strict=True)))
            perceived.append([(own.text, MISPERCEIVED_WEIGHT if own.misperceived else 1) for own in sentences])
        if self.image_preference:
            messages, _, tools = harness.chat(rubric, sample)
            masked = [_masked(family, image, self.masked_pixels, harness.loop.views) for image in sample.images]
            prompt = family.prompt(messages, masked, tools, rubric.thinks)
            for number, weighted in enumerate(perceived):
                yield from (side(number, "seen", weighted), side(number, "masked", weighted, prompt))

    def _problem(self, harness: Harness, rubric: Rubric, sample: Sample) -> str | None:
        family, limit = harness.family, harness.settings.max_new_tokens
        try:
            (gold, rejected), sentences = pair_of(rubric, sample, family.view_of(sample)), _corrections(rubric, sample)
            if rejected == gold:
                raise ValueError("its 'rejected' is the same as its answer")
            if self.image_preference and not sample.images:
                raise ValueError("has no picture for train.image_preference to mask")
            for text in (
                gold,
                rejected,
                " ".join(own.text for own in sentences),
                " ".join(own.was for own in sentences),
            ):
                # A token is at least a byte, so most need not be tokenised.
                if len(text.encode()) >= limit and (length := len(reply_ids(family, text, rubric.thinks))) > limit + 1:
                    raise ValueError(f"a response has {length} tokens, over rollout.max_new_tokens ({limit})")
        except ValueError as error:
            return f"{sample.where}: {error}"
        return None


def _corrections(rubric: Rubric, sample: Sample) -> list[Sentence]:
    """With the style's tags on each side's first and last words."""
    sentences = corrections(sample)
    before, _, after = rubric.styled("\0", sample.extra.get("reasoning", "")).partition("\0")
    for side in ("text", "was") if sentences else ():
        texts = [getattr(own, side) for own in sentences]
        if not (said := [place for place, text in enumerate(texts) if text]):
            raise ValueError(f"every '{side}' in 'corrected' is empty, so it makes no pair")
        if not any(map(TAG.search, texts)):
            texts[said[0]] = before + texts[said[0]]
            texts[said[-1]] += after
        sentences = [own._replace(**{side: text}) for own, text in zip(sentences, texts, strict=True)]
    return sentences


def _episode(family: Family, sentences: Weighted, thinks: bool) -> Episode:
    texts, weights = zip(*((text, weight) for text, weight in sentences if text), strict=True)
    so_far = [reply_ids(family, text, thinks) for text in itertools.accumulate(texts, "{} {}".format)]
    ends, ids = [len(own) - 1 for own in so_far[:-1]], so_far[-1]  # each without its stop token
    beyond_one = [weights[bisect.bisect_right(ends, place)] - 1 for place in range(len(ids))]
    turn, transcript = Turn(ids, token_advantages=beyond_one), Transcript([Exchange(" ".join(texts))])
    return Episode(turns=[turn], model_turns=[turn], transcript=transcript, advantage=1.0, role="imitated")


def _masked(family: Family, image: ImageFile, share: float, folder: Path) -> ImageFile:
    """At the size that the model sees, as shrinking would fill the holes. Each picture always has the same mask."""
    assert image.size is not None
    pixels = np.array(image.load().resize(family.shown_size(image.size), Image.Resampling.BICUBIC))
    hidden = np.random.default_rng(zlib.crc32(image.digest.encode())).random(pixels.shape[:2]) < share
    pixels[hidden] = pixels.mean((0, 1)).round()
    return stored_image(Image.fromarray(pixels), folder)
