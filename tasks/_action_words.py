"""A simulator's actions as words: a name for each discrete one, and the numbers of bins for a continuous one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mmrl.errors import brief

MAX_NAMES, MAX_DIMENSIONS = 4096, 64
Names = Sequence[str] | Mapping[str, Any]


class ActionWords(Protocol):
    @property
    def words(self) -> Sequence[str]: ...

    @property
    def size(self) -> int:
        """The words in one action."""

    @property
    def description(self) -> str: ...

    def action(self, words: Sequence[str]) -> Any: ...

    def written(self, action: Any) -> str:
        """Raises ValueError for what is no action."""


@dataclass(frozen=True)
class Named:
    values: Mapping[str, Any]
    size: int = 1

    @property
    def words(self) -> Sequence[str]:
        return list(self.values)

    @property
    def description(self) -> str:
        return f"An action is one of: {', '.join(self.values)}."

    def action(self, words: Sequence[str]) -> Any:
        return self.values[words[0]]

    def written(self, action: Any) -> str:
        """A continuous action is written as the nearest of the named ones."""
        if isinstance(action, str) and action.casefold() in self.values:
            return action.casefold()
        given = _numbers(action, np.size(next(iter(self.values.values()))))
        distance, word = min((np.linalg.norm(np.ravel(own) - given), word) for word, own in self.values.items())
        if distance and isinstance(self.values[word], int):
            raise ValueError(f"action {brief(action)} is none of {', '.join(self.values)}")
        return word


@dataclass(frozen=True)
class Binned:
    low: NDArray[Any]
    high: NDArray[Any]
    bins: int

    @property
    def words(self) -> Sequence[str]:
        return list(map(str, range(self.bins)))

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def description(self) -> str:
        numbers = "a whole number" if self.size == 1 else f"{self.size} whole numbers"
        return f"An action is {numbers} from 0 to {self.bins - 1}."

    def action(self, words: Sequence[str]) -> Any:
        shares = (np.reshape(list(map(int, words)), self.low.shape) + 0.5) / self.bins
        return (self.low + shares * (self.high - self.low)).astype(self.low.dtype)

    def written(self, action: Any) -> str:
        """A text is its words already."""
        if isinstance(action, str):
            if len(words := action.split()) != self.size or not set(words) <= set(self.words):
                raise ValueError(f"action {brief(action)} is a text, so it should be its bins. {self.description}")
            return " ".join(words)
        shares = (_numbers(action, self.size) - self.low.ravel()) / np.maximum(self.high - self.low, 1e-12).ravel()
        return " ".join(map(str, np.clip(np.floor(self.bins * shares), 0, self.bins - 1).astype(int)))


def action_words(space: Any, names: Names, bins: int) -> ActionWords:
    """For a Gymnasium space. Raises ValueError if it needs names that it lacks."""
    from gymnasium.spaces import Box, Discrete

    if isinstance(space, Discrete) and not isinstance(names, Mapping):
        if not names and space.n > MAX_NAMES:
            raise ValueError(f"has {space.n} actions, over the limit of {MAX_NAMES}")
        listed = [name.casefold() for name in names or map(str, range(space.n))]
        if len(set(listed)) < len(listed):
            raise ValueError("two of its actions have one name")
        names = {name: int(space.start) + index for index, name in enumerate(listed)}
    if isinstance(names, Mapping):
        values = {
            name.casefold(): own if type(own) is int else np.asarray(own, space.dtype) for name, own in names.items()
        }
        if bad := [name for name, own in values.items() if not re.fullmatch(r"\w+", name) or own not in space]:
            raise ValueError(f"action '{bad[0]}' should be one word, and stand for a value in {space}")
        return Named(values)
    if names or not (isinstance(space, Box) and space.is_bounded() and space.low.size <= MAX_DIMENSIONS):
        raise ValueError(f"its actions are {space}, so the option 'actions' should map words to some of them")
    return Binned(space.low, space.high, bins)


def read_actions(text: str, spelling: ActionWords, most: int) -> list[list[str]]:
    """Each action's words. Raises ValueError with what to tell the model."""
    words, size, known = (
        re.findall(r"[^\s,;\[\]()\"']+", text.casefold().rstrip(". ")),
        spelling.size,
        {*spelling.words},
    )
    if not words or len(words) % size or len(words) > most * size or not known.issuperset(words):
        count = "one action" if most == 1 else f"1 to {most} actions"
        raise ValueError(f"give {count} and nothing else")
    return [words[start : start + size] for start in range(0, len(words), size)]


def _numbers(action: Any, count: int) -> NDArray[np.float64]:
    try:
        if (given := np.asarray(action, float).ravel()).size == count and np.isfinite(given).all():
            return given
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{brief(action)} is not an action of this environment")
