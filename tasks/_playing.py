"""One episode in a simulator: from the model's words to actions, and from frames to observations."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmrl.console import say_once
from mmrl.errors import UserError
from mmrl.scoring.environment import Context, Environment, Observation, Step
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS, answer_text
from mmrl.scoring.transcript import STAND_IN

from ._action_words import ActionWords, read_actions
from ._simulators import Simulation

Call = dict[str, Any]  # a turn's `actions`, their `rewards`, the last one's `info`, and perhaps `success`


@dataclass
class Playing(Environment):
    begin: Callable[[], Simulation]  # and check that it starts as the prompt shows
    spelling: ActionWords
    chunk: int
    budget: int | None  # of actions
    score: Callable[[Sequence[Call]], float]  # of the turns so far
    context: Context
    where: str
    script: Sequence[str] = ()  # the actions to imitate
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)

    concurrency = 256

    def __post_init__(self) -> None:
        self._simulation: Simulation | None = None
        self._taken, self._earned, self._is_over = 0, 0.0, False
        self._rng = random.Random(self.context.seed)
        self._limit = len(self.script) if self.script else self.budget

    def reset(self) -> None:
        self._simulation = self.begin()

    def step(self, response: str) -> Step:
        assert self._simulation is not None
        said, error = self._read(response)
        moved = self._simulation.step([self.spelling.action(words) for words in said])
        self._taken += len(moved.rewards)
        call: Call = {"actions": list(map(" ".join, said[: len(moved.rewards)])), "rewards": moved.rewards}
        occasional = {"info": moved.info or None, "success": moved.success, STAND_IN: bool(error) or None}
        self.calls.append(call := call | {key: value for key, value in occasional.items() if value is not None})
        before, self._earned = self._earned, self.score(self.calls)
        frame = [self._simulation.picture]
        self._is_over = moved.has_ended or self._taken == self._limit
        if not self._is_over:
            return Step(Observation(f"Error: {error}." if error else "", frame), call, error, self._earned - before)
        if self.script and moved.success is False:
            say_once("Warning: some demonstrations do not succeed, and are imitated all the same.")
        if self._taken < len(self.script) and not moved.success:
            raise UserError(f"{self.where}: its episode ends after {self._taken} of its {len(self.script)} actions")
        return Step(None, call, error, self._earned - before, last_seen=frame)

    def _read(self, response: str) -> tuple[list[list[str]], str | None]:
        """An unreadable turn plays a random action. If time stood still, babbling would spare every cost."""
        try:
            said = read_actions(answer_text(response[:MAX_RESPONSE_CHARACTERS]) or "", self.spelling, self.chunk)
        except ValueError as error:
            return [self._rng.choices(self.spelling.words, k=self.spelling.size)], str(error)
        return said[: self._limit - self._taken] if self._limit else said, None

    def reward(self) -> float:
        if self._earned < 0 and self.chunk > 1 and not self._is_over and self.context.purpose == "train":
            raise UserError(
                f"{self.where}: ran out of turns while its actions cost reward, so shorter chunks would win. "
                "Set the option max_actions to at most rollout.max_turns."
            )
        return self._earned

    def expert(self) -> str:
        actions = " ".join(self.script[self._taken : self._taken + self.chunk])
        return self.context.styled(actions, "" if self._taken else self.reasoning)

    def close(self) -> None:
        if self._simulation:
            self._simulation.close()
