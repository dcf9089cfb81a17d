"""A model's answers, from a sampler or from an endpoint."""

import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mmrl.endpoint import ServedModel
from mmrl.evaluation.overrides import GREEDY, Draws
from mmrl.models.prompt import pictures_of
from mmrl.records.sample import Sample
from mmrl.rollout.chat_harness import ChatHarness
from mmrl.rollout.harness import Harness
from mmrl.rollout.sampler import Sampler
from mmrl.rollout.served import Conversation, ServedDialogue
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.sequences.distribution import Distribution, Sampling
from mmrl.sequences.episode import Episode, Group

CPU_BATCH = 16  # larger batches gain little there, and would hold up progress and Ctrl-C
GPU_BATCH = 128  # every sample's pixels are in host memory at once
REQUESTS_PER_SLOT = 4  # in a batch, whose end waits for its slowest reply
Batches = Iterator[list[tuple[Sample, Transcript]]]  # each sample as it was shown, once for each of its episodes
Asked = Sequence[tuple[Sample, list[Episode]]]
Watch = Callable[[Transcript], None]


def answer_batches(
    sampler: Sampler,
    harness: Harness,
    rubric: Rubric,
    samples: Sequence[Sample],
    draws: Draws = GREEDY,
    shuffle: bool = False,
    watch: Watch | None = None,
) -> Batches:
    """`shuffle` puts videos' frames out of order. `watch` is for one sample, whose episode it gets at each token."""
    settings, chat = harness.settings, harness.family.chat.styled(rubric.thinks)
    allowed = harness.allowed_ids([(rubric, samples)])
    distribution = Distribution(draws.temperature or 1.0, sampler.banned_ids, chat.stop_ids, allowed_ids=allowed)
    sampling = Sampling(distribution, settings.max_new_tokens, greedy=not draws.temperature)
    size = min(settings.responses_at_once, CPU_BATCH) if sampler.on_cpu else settings.batch_size or GPU_BATCH
    ids: list[int] = []

    def play(asked: Asked) -> None:
        def tell(offset: int, id_: int) -> None:
            assert watch
            ids[offset:] = [id_]
            watch(Transcript([*asked[0][1][0].transcript.exchanges, Exchange(chat.decode(ids))]))

        groups = [Group(harness.prompt(rubric, s, _shuffler(s, shuffle)), episodes) for s, episodes in asked]
        harness.loop.roll_out(sampler, groups, replace(sampling, watch=tell if watch else None))

    for start in range(0, len(samples), size):
        harness.family.decode_ahead(samples[start : start + 2 * size])
        sampler.prepare_ahead(pictures_of(samples[start : start + 2 * size]))
        yield _answers(harness, rubric, samples[start : start + size], draws.samples, play)


def served_batches(
    model: ServedModel, harness: ChatHarness, rubric: Rubric, samples: Sequence[Sample], draws: Draws, shuffle: bool
) -> Batches:
    size = max(model.endpoint.concurrency * REQUESTS_PER_SLOT // draws.samples, 1)

    def play(asked: Asked) -> None:
        chats = {
            episode: Conversation(*harness.chat(rubric, s, _shuffler(s, shuffle)), harness.windowed_chat(rubric, s))
            for s, own in asked
            for episode in own
        }
        harness.loop.play(ServedDialogue(model, harness, rubric.thinks, chats, draws.temperature), list(chats))

    for start in range(0, len(samples), size):
        harness.viewer.decode_ahead(samples[start : start + 2 * size])
        yield _answers(harness, rubric, samples[start : start + size], draws.samples, play)


def _answers(
    harness: ChatHarness, rubric: Rubric, samples: Sequence[Sample], count: int, play: Callable[[Asked], None]
) -> list[tuple[Sample, Transcript]]:
    def played(batch: Sequence[Sample], numbers: Sequence[int]) -> list[tuple[Sample, Transcript]]:
        asked = [(harness.opened(rubric, s), [harness.episode(rubric, s, _seed(s, n)) for n in numbers]) for s in batch]
        play(asked)
        return [(shown, episode.transcript) for shown, episodes in asked for episode in episodes]

    # A score must not depend on a browser's luck, so an episode that broke gets a second go.
    return [
        played([samples[index // count]], [index % count])[0] if answer[1].ending == "failed" else answer
        for index, answer in enumerate(played(samples, range(count)))
    ]


def _seed(sample: Sample, number: int) -> tuple[int, int]:
    """From the id, so that an answer does not depend on the batch, the process or an interruption."""
    return zlib.crc32(str(sample.id).encode(errors="replace")), number


def _shuffler(sample: Sample, shuffle: bool) -> random.Random | None:
    return random.Random(str(sample.id)) if shuffle else None
