"""A policy's greedy answers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mmrl.datasets.sample import Sample
from mmrl.models.policy import Policy
from mmrl.rollout.distribution import Distribution, Sampling
from mmrl.rollout.episode import Episode, Group
from mmrl.rollout.prompts import build_prompt
from mmrl.rollout.sampler import Sampler, roll_out
from mmrl.scoring.rubric import Rubric

CPU_BATCH = 16  # larger batches gain little there, and would hold up progress and Ctrl-C


class Answer(NamedTuple):
    text: str
    truncated: bool


def answer_batches(
    policy: Policy, sampler: Sampler, rubric: Rubric, samples: Sequence[Sample], max_new_tokens: int, batch_size: int
) -> Iterator[list[Answer]]:
    """The responses to the samples in order, a batch at a time."""
    chat = policy.family.chat
    sampling = Sampling(Distribution(1.0, policy.banned_ids, chat.stop_ids), max_new_tokens, greedy=True)
    if policy.device.type == "cpu":
        batch_size = min(batch_size, CPU_BATCH)
    for start in range(0, len(samples), batch_size):
        batch = samples[start : start + batch_size]
        groups = [Group(build_prompt(policy.family, rubric, sample), [Episode()]) for sample in batch]
        roll_out(sampler, groups, sampling, batch_size)
        turns = [group.episodes[0].turns[-1] for group in groups]
        yield [Answer(chat.decode(turn.ids), turn.truncated) for turn in turns]
