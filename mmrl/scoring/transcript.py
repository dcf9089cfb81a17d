"""What happened in an episode, in text and in the original's coordinates. Grading and the logs read it."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

# done: the model answered, or the environment ended. over_turn: a budget did. failed: the environment broke.
Ending = Literal["done", "over_turn", "failed"]
FURTHER = "further"  # the key under which a row holds the rows of its question's other sampled answers
STAND_IN = "stand_in"  # marks a call that the environment made in the place of one that it could not read
TURN_FIGURES = ("turns", "tool_use", "tool_errors", "over_turn", "failed_episodes")  # of `turn_summary`


@dataclass
class Exchange:
    """One of the model's turns, and what came back."""

    response: str
    call: dict[str, Any] | None = None  # the tool call or action that was read from it
    error: str | None = None
    observation: str | None = None
    views: list[dict[str, Any]] = field(default_factory=list)  # the images or frames in the observation
    reward: float | None = None  # where the environment judges each step
    patch: str | None = None  # what stood in the response's place afterwards
    truncated: bool = False

    @property
    def was_read(self) -> bool:
        return self.call is not None and STAND_IN not in self.call


@dataclass
class Transcript:
    exchanges: list[Exchange] = field(default_factory=list)
    ending: Ending = "done"
    outcome: float | None = None  # the environment's reward for the whole task
    sampled_ids: list[int] = field(default_factory=list, compare=False)  # of the model's turns; they are not stored

    @property
    def response(self) -> str:
        return self.exchanges[-1].response

    @property
    def is_plain_answer(self) -> bool:
        """Whether its one response tells everything."""
        return len(self.exchanges) == 1 and self.ending == "done" and self.outcome is None

    @property
    def has_unread_action(self) -> bool:
        return self.outcome is not None and not all(exchange.was_read for exchange in self.exchanges)

    def as_json(self) -> dict[str, Any]:
        turns = [dataclasses.asdict(exchange) for exchange in self.exchanges]
        return {"turns": turns, "ending": self.ending, "outcome": self.outcome}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Transcript":
        if (episode := row.get("episode")) is None:
            return cls([Exchange(row["response"], truncated=row.get("truncated", False))])
        return cls([Exchange(**turn) for turn in episode["turns"]], episode["ending"], episode["outcome"])

    def as_row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"response": self.response}
        if self.exchanges[-1].truncated:
            row["truncated"] = True
        return row if self.is_plain_answer else row | {"episode": self.as_json()}


def turn_summary(transcripts: list[Transcript]) -> dict[str, Any]:
    working = [transcript for transcript in transcripts if transcript.ending != "failed"]
    attempts = [[e for e in transcript.exchanges if e.call or e.error] for transcript in working]
    return {
        "turns": mean_of_known(len(transcript.exchanges) for transcript in working),
        "tool_use": mean_of_known(any("tool" in (e.call or ()) for e in calls) for calls in attempts),
        "tool_errors": mean_of_known(bool(exchange.error) for calls in attempts for exchange in calls) or 0.0,
        "over_turn": mean_of_known(transcript.ending == "over_turn" for transcript in working),
        "failed_episodes": len(transcripts) - len(working),
    }


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
