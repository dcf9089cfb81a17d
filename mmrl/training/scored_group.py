"""A prompt in one step, with all that is sampled for it."""

import random
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from mmrl.models.prompt import Prompt
from mmrl.objectives.advantages import none_to_nan
from mmrl.records.sample import Sample
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import CORRECT, Rubric
from mmrl.sequences.episode import Episode, Group, Turn
from mmrl.training.data import TaskData


@dataclass(eq=False)
class ScoredGroup:
    """Its tensors have one value for each compared episode, which is NaN where that is missing."""

    dataset: TaskData
    index: int  # of its sample in the dataset
    rubric: Rubric
    shown: Sample  # the sample as the prompt shows it
    seed: tuple[int, ...]  # ends in its place among the step's groups
    prompt: Prompt
    size: int = 0  # of the compared episodes, as planned before sampling
    max_turns: int | None = None  # if its episodes get fewer than the config's
    episodes: list[Episode] = field(default_factory=list)
    controls: dict[str, Group] = field(default_factory=dict)  # by origin: other prompts' answers, graded and logged
    further_tokens: int = 0  # sampled for a reward, outside its episodes
    shaped_rewards: Tensor | None = None  # those that its advantages come from
    tied: bool = False  # a zero-variance group
    dropped: bool = False  # by a filter, so that it neither trains nor counts in a denominator
    played: Sample | None = None  # what a part has made of its sample, to be graded in that one's place

    @classmethod
    def opened(cls, dataset: TaskData, index: int, rubric: Rubric, seed: tuple[int, ...], harness: Harness) -> Self:
        """With its prompt, and no episode yet."""
        shown = harness.opened(rubric, dataset.train.samples[index])
        return cls(dataset, index, rubric, shown, seed, harness.prompt(rubric, shown))

    @property
    def sample(self) -> Sample:
        return self.played or self.dataset.train.samples[self.index]

    @property
    def slot(self) -> int:
        return self.seed[-1]

    @property
    def key(self) -> str:
        """Names the prompt in any step."""
        return f"{self.dataset.name}/{self.rubric.settings.style}/{self.sample.id}"

    @property
    def compared(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.role == "compared"]

    @property
    def to_train(self) -> Group:
        kept = (e for e in self.episodes if e.role != "replaced" and e.transcript.ending != "failed")
        return Group(self.prompt, [] if self.dropped else list(kept))

    @property
    def accuracies(self) -> Tensor:
        return none_to_nan(episode.grade.terms["accuracy"] for episode in self.compared)

    @property
    def sampled_accuracies(self) -> Tensor:
        """Without the episodes that were given to the policy."""
        return self.accuracies[[episode.origin is None for episode in self.compared]]

    @property
    def first_accuracies(self) -> Tensor:
        """Of the first rollouts, also those that others have replaced since."""
        return none_to_nan(episode.grade.terms["accuracy"] for episode in self.episodes if episode.origin is None)

    @property
    def is_mixed(self) -> bool:
        """Whether it has both right and wrong answers."""
        return bool((self.accuracies >= CORRECT).any() and (self.accuracies < CORRECT).any())

    @property
    def rewards(self) -> Tensor:
        return none_to_nan(episode.grade.reward for episode in self.compared)

    @property
    def lengths(self) -> Tensor:
        """The tokens that the model wrote."""
        return torch.tensor([sum(len(turn.ids) for turn in episode.model_turns) for episode in self.compared])

    @property
    def advantages(self) -> Tensor:
        return none_to_nan(episode.advantage for episode in self.compared)

    @advantages.setter
    def advantages(self, values: Tensor) -> None:
        for episode, advantage in zip(self.compared, values.tolist(), strict=True):
            episode.advantage = advantage

    def new_episode(self, harness: Harness, seed: tuple[int, ...]) -> Episode:
        """One that is yet to be sampled."""
        episode = harness.episode(self.rubric, self.sample, seed)
        episode.max_turns = self.max_turns
        return episode

    def add_episode(self, episode: Episode, origin: str) -> None:
        """Let a copy of an earlier episode on this prompt join. It is graded anew, and does not count as sampled."""
        turns = [Turn(turn.ids, turn.pictures, trained=turn in episode.model_turns) for turn in episode.turns]
        trained = [turn for turn in turns if turn.trained]
        self.episodes.append(Episode(turns=turns, model_turns=trained, origin=origin, transcript=episode.transcript))

    def add_reward(self, name: str, values: Tensor) -> None:
        """A further term, logged as reward/<name>. NaN makes an episode's reward missing."""
        for episode, value in zip(self.compared, values.tolist(), strict=True):
            episode.grade = episode.grade.plus(name, value)

    def rng(self, use: str) -> random.Random:
        """The same on any number of ranks, and after a resume."""
        return random.Random(f"{self.seed} {use}")
