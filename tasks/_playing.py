"""One episode in a simulator: from the model's words to actions, and from frames to observations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmrl.console import say_once
from mmrl.errors import UserError
from mmrl.scoring.environment import Context, Environment, Observation, Step
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS, answer_text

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
        self._taken, self._earned = 0, 0.0
        self._limit = len(self.script) if self.script else self.budget

    def reset(self) -> None:
        self._simulation = self.begin()

    def step(self, response: str) -> Step:
        assert self._simulation is not None
        try:
            said = read_actions(answer_text(response[:MAX_RESPONSE_CHARACTERS]) or "", self.spelling, self.chunk)
        except ValueError as error:  # it costs an action, and nothing moves
            self._taken += 1
            again = None if self._taken == self._limit else Observation(f"Error: {error}.", [self._simulation.picture])
            return Step(again, error=str(error), reward=0.0)
        said = said[: self._limit - self._taken] if self._limit else said
        moved = self._simulation.step([self.spelling.action(words) for words in said])
        self._taken += len(moved.rewards)
        call: Call = {"actions": list(map(" ".join, said[: len(moved.rewards)])), "rewards": moved.rewards}
        call |= ({"info": moved.info} if moved.info else {}) | (
            {} if moved.success is None else {"success": moved.success}
        )
        self.calls.append(call)
        before, self._earned = self._earned, self.score(self.calls)
        frame = [self._simulation.picture]
        if not (moved.has_ended or self._taken == self._limit):
            return Step(Observation(media=frame), call, reward=self._earned - before)
        if self.script and moved.success is False:
            say_once(
                f"Warning: some demonstrations do not succeed, and are imitated all the same. One is in {self.where}."
            )
        if self._taken < len(self.script) and not moved.success:
            raise UserError(f"{self.where}: its episode ends after {self._taken} of its {len(self.script)} actions")
        return Step(None, call, reward=self._earned - before, last_seen=frame)

    def reward(self) -> float:
        return self.score(self.calls)

    def expert(self) -> str:
        actions = " ".join(self.script[self._taken : self._taken + self.chunk])
        return self.context.styled(actions, "" if self._taken else self.reasoning)

    def close(self) -> None:
        if self._simulation:
            self._simulation.close()
