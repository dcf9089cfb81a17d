"""From a sample to a group that is ready to roll out: its tokenised prompt, or its demonstration."""

import random
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from mmrl.config.schema import RolloutSettings
from mmrl.errors import UserError
from mmrl.models.family import Family
from mmrl.models.prompt import Prompt, Window
from mmrl.records.sample import Sample
from mmrl.rollout.chat_harness import ChatHarness
from mmrl.rollout.chat_loop import entered
from mmrl.rollout.loop import TurnLoop, reply_ids
from mmrl.scoring.environment import Purpose
from mmrl.scoring.rubric import Rubric
from mmrl.sequences.episode import Episode, Group, Turn


class Harness(ChatHarness):
    """For a model whose tokens mmrl handles itself."""

    loop: TurnLoop

    def __init__(self, family: Family, settings: RolloutSettings, purpose: Purpose, views: Path) -> None:
        super().__init__(family, settings, purpose, views)
        self.family = family
        self.loop = TurnLoop(family, settings, self.loop.max_turns, views)

    @cached_property
    def for_imitation(self) -> "Harness":
        return Harness(self.family, self.settings, "imitate", self.loop.views)

    def prompt(self, rubric: Rubric, opened: Sample, shuffler: random.Random | None = None) -> Prompt:
        prompt = self.family.prompt(*self.chat(rubric, opened, shuffler), rubric.thinks)
        if windowed := self.windowed_chat(rubric, opened):
            prompt.window = Window(windowed[0], self.family.prompt(windowed[1], (), None, rubric.thinks))
        return prompt

    def allowed_ids(self, datasets: Iterable[tuple[Rubric, Sequence[Sample]]]) -> tuple[int, ...]:
        """Under `action_tokens`, those of the tasks' actions and the one that ends a turn. Otherwise none."""
        if not self.settings.action_tokens:
            return ()
        direct = ((rubric.task, samples) for rubric, samples in datasets if not rubric.thinks)
        texts = {text for task, samples in direct for own in samples for text in task.action_texts(own)}
        return tuple(sorted({id_ for text in texts for id_ in reply_ids(self.family, text, False)}))

    def demonstration(self, rubric: Rubric, sample: Sample, prompt: Prompt) -> Episode:
        """An episode of the gold responses: the record's tool calls or actions, and its answer."""
        episode = self.episode(rubric, sample)
        self.loop.run(_Script(self.family, rubric, sample), [Group(prompt, [episode])])
        transcript = episode.transcript
        for number, exchange in enumerate(transcript.exchanges, 1):
            if exchange.error:
                raise UserError(f"{sample.where}: turn {number} of its demonstration fails: {exchange.error}")
        if transcript.ending != "done":
            budgets = "rollout.max_turns, max_images or max_episode_tokens"
            raise UserError(f"{sample.where}: its demonstration does not fit {budgets}")
        return episode


class _Script:
    """A session that writes the gold response instead of sampling one."""

    def __init__(self, family: Family, rubric: Rubric, sample: Sample) -> None:
        self._family, self._rubric, self._sample = family, rubric, sample

    def sample_turn(self, episodes: Sequence[Episode]) -> None:
        family = self._family
        for episode in episodes:
            if episode.environment:
                with entered(episode, episode.environment):
                    text = episode.environment.expert()
            else:
                text = self._rubric.reference(self._sample, family.view_of(self._sample))
            episode.turns.append(Turn(reply_ids(family, text, self._rubric.thinks)))
