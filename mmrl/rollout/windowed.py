"""Sampling under a history window, with any sampler."""

from collections.abc import Callable, Sequence

from mmrl.models.prompt import Prompt
from mmrl.rollout.sampler import Session
from mmrl.sequences.episode import Episode, Group
from mmrl.sequences.window import in_view

Start = Callable[[Sequence[Group]], Session]


def session_for(start: Start, groups: Sequence[Group]) -> Session:
    return WindowedSession(start, groups) if any(group.prompt.window for group in groups) else start(groups)


class WindowedSession:
    """Once a window has moved, a cache of the earlier turns is of no use, so each turn begins a session."""

    def __init__(self, start: Start, groups: Sequence[Group]) -> None:
        self._start = start
        self._prompts = {episode: group.prompt for group in groups for episode in group.episodes}

    def sample_turn(self, episodes: Sequence[Episode]) -> None:
        groups: dict[Prompt, list[Episode]] = {}
        stand_ins = []
        for episode in episodes:
            prompt, turns = in_view(self._prompts[episode], episode.turns)
            stand_ins.append(Episode((*episode.seed, len(episode.turns)), turns=turns))
            groups.setdefault(prompt, []).append(stand_ins[-1])
        self._start([Group(prompt, own) for prompt, own in groups.items()]).sample_turn(stand_ins)
        for episode, stand_in in zip(episodes, stand_ins, strict=True):
            episode.turns.append(stand_in.turns[-1])
