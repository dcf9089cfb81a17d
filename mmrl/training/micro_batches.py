"""Cutting a batch into passes that fit a token budget."""

from collections.abc import Iterable, Iterator

from mmrl.rollout.episode import Episode, Group

MicroBatch = list[Group]


def distinct(episodes: Iterable[Episode]) -> list[list[Episode]]:
    """Episodes grouped by content. Equal ones are run through the model once."""
    alike: dict[object, list[Episode]] = {}
    for episode in episodes:
        content = tuple((tuple(turn.ids), turn.trained, turn.pictures) for turn in episode.turns)
        alike.setdefault(content, []).append(episode)
    return list(alike.values())


def shared_micro_batches(groups: Iterable[Group], budget: int) -> list[MicroBatch]:
    batches: list[MicroBatch] = []
    room = 0
    for group in groups:
        for piece, tokens in _pieces(group, budget):
            if tokens > room:
                batches.append([])
                room = budget
            batches[-1].append(piece)
            room -= tokens
    return batches


def plain_micro_batches(groups: Iterable[Group]) -> list[MicroBatch]:
    return [[Group(group.prompt, alike)] for group in groups for alike in distinct(group.episodes)]


def _pieces(group: Group, budget: int) -> Iterator[tuple[Group, int]]:
    """The group, or parts of it that each repeat the prompt, with their token counts."""
    prompt = len(group.prompt.ids)
    limit = max(budget, prompt * 3 // 2)  # a prompt that fills the budget alone is still shared
    episodes: list[Episode] = []
    tokens = prompt
    for alike in distinct(group.episodes):
        length = len(alike[0].ids)
        if episodes and tokens + length > limit:
            yield Group(group.prompt, episodes), tokens
            episodes, tokens = [], prompt
        episodes += alike
        tokens += length
    if episodes:
        yield Group(group.prompt, episodes), tokens
