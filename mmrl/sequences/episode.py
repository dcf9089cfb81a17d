"""The record of a rollout: the exact ids, appended to and never tokenised again."""

import math
from dataclasses import dataclass, field, replace
from typing import Generic, Literal

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypeVar

from mmrl.errors import UserError
from mmrl.models.prompt import Prompt, Segment
from mmrl.objectives.tokens import Side
from mmrl.scoring.environment import Environment
from mmrl.scoring.rubric import Grade
from mmrl.scoring.transcript import Transcript

GOLD = "reference"  # the `origin` of a record's gold answer
# compared: part of its group's baseline, and trained. imitated: only trained. replaced: only logged.
Role = Literal["compared", "imitated", "replaced"]
UNGRADED = Grade(None, {"accuracy": None}, None)


@dataclass(eq=False)
class Turn(Segment):
    """The model's own tokens, which are trained; or an observation, which is not."""

    trained: bool = True
    logprobs: list[float] | None = None  # the sampler's, for each id; None if the turn was not sampled
    truncated: bool = False
    advantage: float = 0.0  # beyond its episode's
    token_advantages: list[float] | None = None  # beyond that, for each id
    teacher: Tensor | None = None  # for each id, a teacher's log-probability or hidden state, on the host


@dataclass(eq=False, kw_only=True)
class TrainSequence:
    """What the learner needs of an episode: its tokens after the prompt, and their weights in the loss."""

    turns: list[Turn] = field(default_factory=list)
    advantage: float = 0.0
    kl_weight: float = 1.0
    origin: str | None = None  # where it came from, if it was not sampled in its step
    is_stale: bool = False  # its importance ratio is against the earlier policy that sampled it
    tokens_elsewhere: int = 0  # the trained tokens in its episode's other sequences
    side: Side | None = None

    @property
    def ids(self) -> list[int]:
        """Everything after the prompt."""
        return [id_ for turn in self.turns for id_ in turn.ids]

    @property
    def loss_mask(self) -> list[bool]:
        return [turn.trained for turn in self.turns for _ in turn.ids]

    @property
    def trained_tokens(self) -> int:
        return sum(len(turn.ids) for turn in self.turns if turn.trained)

    @property
    def sampler_logprobs(self) -> list[float]:
        """The sampler's log-probability of each trained token; NaN for one that was not sampled."""
        return [value for turn in self.turns if turn.trained for value in turn.logprobs or [math.nan] * len(turn.ids)]

    @property
    def teacher_rows(self) -> Tensor:
        """What a teacher has left on its trained turns; empty if none has read it."""
        rows = [turn.teacher for turn in self.turns if turn.trained and turn.teacher is not None]
        return torch.cat(rows) if rows else torch.zeros(0)

    @property
    def token_advantages(self) -> list[float]:
        """Each trained token's advantage: the sum of its episode's, its turn's and its own."""
        turns = [turn for turn in self.turns if turn.trained]
        if any(turn.token_advantages is not None and len(turn.token_advantages) != len(turn.ids) for turn in turns):
            raise UserError("train.parts: a turn's token_advantages should hold one number for each of its ids")
        return [self.advantage + t.advantage + a for t in turns for a in t.token_advantages or [0.0] * len(t.ids)]


@dataclass(eq=False)
class Episode(TrainSequence):
    """A rollout, with its environment while it runs and its grade afterwards."""

    seed: tuple[int, ...] = (0,)  # decides the episode's draws, whatever else is in its batch
    environment: Environment | None = None  # None for a single answer
    max_turns: int | None = None  # if it gets fewer than the others
    begun: bool = False  # whether the environment has been reset
    transcript: Transcript = field(default_factory=Transcript)
    model_turns: list[Turn] = field(default_factory=list)  # in order, also those that were patched
    # For each patched turn, the turns that train it alone after the history that it was sampled in.
    branches: list[list[Turn]] = field(default_factory=list)
    grade: Grade = UNGRADED
    role: Role = "compared"
    masked: bool = False  # it weighs in the baseline, but its tokens do not train
    prompt: Prompt | None = None  # if it is trained after another prompt than its group's

    @property
    def is_fresh(self) -> bool:
        """Whether it was sampled in this step, and not given or replayed."""
        return not self.is_stale and all(turn.logprobs for turn in self.model_turns)

    def next_rng(self) -> np.random.Generator:
        """The random generator for its next turn."""
        return np.random.default_rng([*self.seed, len(self.turns)])

    def sequences(self) -> list[TrainSequence]:
        """The sequences that train it: its turns, and its branches."""
        weights = {name: getattr(self, name) for name in ("advantage", "kl_weight", "origin", "is_stale", "side")}
        sequences = [TrainSequence(turns=turns, **weights) for turns in (self.turns, *self.branches)]
        total = sum(sequence.trained_tokens for sequence in sequences)
        for sequence in sequences:
            sequence.tokens_elsewhere = total - sequence.trained_tokens
        return sequences

    def mask(self) -> None:
        self.masked = True
        for turn in self.model_turns:
            turn.trained = False

    def patch(self, ids: list[int]) -> None:
        """Put these ids in the place of the last turn, which still trains."""
        history = [replace(turn, trained=False) for turn in self.turns[:-1]]
        self.branches.append([*history, self.turns[-1]])
        self.turns[-1] = Turn(ids, trained=False)


Member = TypeVar("Member", bound=TrainSequence, default=Episode)


@dataclass(eq=False)
class Group(Generic[Member]):
    """Episodes that share a prompt, or the sequences that train them."""

    prompt: Prompt
    episodes: list[Member]
