"""A history window. An episode keeps all its turns; each of them is sampled and trained after only the latest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mmrl.models.prompt import Prompt
from mmrl.sequences.episode import Group, TrainSequence, Turn


def in_view(prompt: Prompt, turns: Sequence[Turn], end: int | None = None) -> tuple[Prompt, list[Turn]]:
    """What the model sees before its turn at `end`: the latest observations, each after the action that led to it."""
    end = len(turns) if end is None else end
    if prompt.window is None or end < 2 * prompt.window.size:
        return prompt, list(turns[:end])
    return prompt.window.prompt, list(turns[end - 2 * prompt.window.size : end])


def training_groups(group: Group) -> list[Group[TrainSequence]]:
    """The sequences that train a group's episodes, by the prompt that they follow."""
    parts: dict[Prompt, list[TrainSequence]] = {group.prompt: []}
    for episode in group.episodes:
        for prompt, row in _rows(episode.prompt or group.prompt, episode.sequences()):
            parts.setdefault(prompt, []).append(row)
    return [Group(prompt, rows) for prompt, rows in parts.items()]


def _rows(prompt: Prompt, sequences: Iterable[TrainSequence]) -> Iterator[tuple[Prompt, TrainSequence]]:
    """The turns that still see the prompt's picture share a row. Every later one has its own."""
    for sequence in sequences:
        if prompt.window is None:
            yield prompt, sequence
            continue
        turns, first, total = (
            sequence.turns,
            2 * prompt.window.size,
            sequence.trained_tokens + sequence.tokens_elsewhere,
        )
        cuts = [(prompt, turns[: first - 1])]
        for end in (end for end in range(first, len(turns), 2) if turns[end].trained):
            opening, seen = in_view(prompt, turns, end)
            cuts.append((opening, [*(replace(turn, trained=False) for turn in seen), turns[end]]))
        for opening, own in cuts:
            row = replace(sequence, turns=own)
            row.tokens_elsewhere = total - row.trained_tokens
            yield opening, row
