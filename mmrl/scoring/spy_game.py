"""Vision-Zero's game: each player gives clues to a picture that one of them, the spy, does not have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from mmrl.errors import brief
from mmrl.media.view import View
from mmrl.records.sample import IMAGE_MARK, Sample
from mmrl.records.tables import structured
from mmrl.records.values import whole_number
from mmrl.scoring.task import Task
from mmrl.scoring.text import same_phrase, says_nothing, single_number

ABSTAINS = 0
FOR_ABSTAINING = 0.25  # between 0 and 1 as the paper's -0.5 is between -1 and 1
CLUE_WEIGHT = 0.1
MAX_CLUE_CHARACTERS = 300
Clue = tuple[int, str]  # its player, from 1


@dataclass
class SpyGame(Task[int | str]):
    """A record asks for a vote, or with the field `player` for that one's clue. For self-play, a picture is enough."""

    players: Annotated[int, Field(ge=3, le=16)] = 4
    rounds: Annotated[int, Field(ge=1, le=8)] = 2

    needs_answer: ClassVar[bool] = False
    default_question: ClassVar[str] = "Which player does not have this picture?"

    def vote_question(self, clues: Sequence[Clue]) -> str:
        return "\n".join([*_lines(clues), self.default_question])

    def clue_question(self, player: int, clues: Sequence[Clue]) -> str:
        return "\n".join([*_lines(clues), f"You are player {player}. Give a clue."])

    def instruction(self, sample: Sample, view: View) -> str:
        if "player" in sample.extra:
            aim = "Say one true thing about your picture, in a few words."
            return f"One player is a spy, whose picture is blank or altered. {aim} If you are the spy, blend in."
        return "Answer with the player's number, or none if you cannot tell."

    def read_answer(self, sample: Sample) -> int | list[str]:
        if "player" in sample.extra:
            clues = given if isinstance(given := structured(sample.answer), list) else [given]
            if not clues or not all(isinstance(clue, str) and clue.strip() for clue in clues):
                raise ValueError(f"the answer should be a clue, or a list of true ones, not {brief(sample.answer)}")
            return clues
        if not 1 <= (spy := whole_number(sample.answer, "the spy's number")) <= self.players:
            raise ValueError(f"the spy's number should be from 1 to {self.players}, not {spy}")
        return spy

    def parse(self, text: str, sample: Sample, view: View) -> int | str | None:
        if "player" in sample.extra:
            return " ".join(text.replace(IMAGE_MARK, "").split())[:MAX_CLUE_CHARACTERS] or None
        if says_nothing(text):
            return ABSTAINS
        number = single_number(text)
        return int(number) if number is not None and number in range(1, self.players + 1) else None

    def reward(self, prediction: int | str, sample: Sample) -> float | None:
        if sample.answer is None:
            return None
        if isinstance(prediction, str):
            return float(any(same_phrase(prediction, clue) for clue in sample.answer))
        return FOR_ABSTAINING if prediction == ABSTAINS else float(prediction == sample.answer)

    def measure(self, prediction: int | str | None, sample: Sample) -> dict[str, float]:
        is_right = prediction is not None and self.reward(prediction, sample) == 1
        return {"accuracy": float(is_right), "abstention": float(prediction == ABSTAINS)}

    def reference(self, sample: Sample, view: View) -> str:
        return str(sample.answer[0]) if isinstance(sample.answer, list) else super().reference(sample, view)


def clue_rewards(votes: Sequence[int], spy: int) -> list[float]:
    """From each player's votes, with the spy's place among them. They sum to 0."""
    civilians = len(votes) - 1
    usual = (sum(votes) - votes[spy]) / civilians
    exposure = votes[spy] - usual
    return [
        CLUE_WEIGHT * (-exposure if place == spy else exposure / civilians - (own - usual))
        for place, own in enumerate(votes)
    ]


def _lines(clues: Sequence[Clue]) -> list[str]:
    return [f"{player}: {text}" for player, text in clues]
