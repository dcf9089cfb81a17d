"""The record of a rollout: the exact ids, appended to and never tokenised again."""

from dataclasses import dataclass, field

from mmrl.models.prompt import Prompt, Segment


@dataclass(eq=False)
class Turn(Segment):
    """The model's own tokens, which are trained; or an observation, which is not."""

    trained: bool = True
    logprobs: list[float] | None = None  # the sampler's, for each id; None if the turn was not sampled
    truncated: bool = False


@dataclass(eq=False)
class Episode:
    seed: tuple[int, ...] = (0,)  # decides the episode's draws, whatever else is in its batch
    turns: list[Turn] = field(default_factory=list)
    advantage: float = 0.0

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
        return [logprob for turn in self.turns for logprob in turn.logprobs or ()]


@dataclass(eq=False)
class Group:
    """Episodes that share a prompt."""

    prompt: Prompt
    episodes: list[Episode]
