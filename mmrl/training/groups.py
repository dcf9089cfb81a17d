"""One prompt's way through a step: which episodes are sampled, and what each is worth."""

import math
import random
from dataclasses import dataclass, field
from statistics import stdev
from typing import Any

from torch import Tensor

from mmrl.config.schema import Config
from mmrl.datasets.sample import Sample
from mmrl.objectives import shaping
from mmrl.objectives.advantages import Advantage, is_tied
from mmrl.rollout.episode import Episode, Group, Turn
from mmrl.rollout.harness import Harness
from mmrl.scoring import conduct
from mmrl.scoring.rubric import Grade, Rubric
from mmrl.training.bonuses import accuracies_of, with_bonuses, with_gaps
from mmrl.training.data import TaskData
from mmrl.training.experience import Experience, Lesson
from mmrl.training.rows import Row, answer_row

STEP_DISCOUNT = 0.5


@dataclass(eq=False)
class Trial:
    """A sample in one step."""

    entry: TaskData
    rubric: Rubric
    sample: Sample
    shown: Sample  # as the prompt shows it
    seed: tuple[int, ...]
    group: Group
    shuffled: Group | None = None  # the same question on frames out of order, to compare with
    origins: dict[Episode, str] = field(default_factory=dict)  # of the episodes that were not sampled

    @property
    def key(self) -> str:
        """The same wherever the prompt is."""
        return f"{self.entry.name}/{self.rubric.settings.style}/{self.sample.id}"

    def rng(self, use: str) -> random.Random:
        return random.Random(f"{self.seed} {use}")


class GroupEditor:
    """Applies the objective's settings to groups. It knows no method's name."""

    def __init__(self, config: Config, harness: Harness, advantage: Advantage, experience: Experience) -> None:
        self._config = config
        self._settings = config.train.objective
        self._harness = harness
        self._advantage = advantage
        self._experience = experience

    def trial(self, entry: TaskData, sample: Sample, seed: tuple[int, ...]) -> Trial:
        harness, settings = self._harness, self._settings
        rubric = entry.training_rubric(random.Random(f"{seed} style"))
        shown = harness.opened(rubric, sample)
        trial = Trial(entry, rubric, sample, shown, seed, Group(harness.prompt(rubric, shown), []))
        if self._config.train.imitates:
            trial.group.episodes.append(harness.demonstration(rubric, sample, trial.group.prompt))
            return trial
        size = self._config.rollout.group_size
        if settings.easy_group_size:
            size = shaping.group_size_for(self._experience.success_rates.get(trial.key), size, settings.easy_group_size)
        sampled = size - bool(settings.reference_in_group)
        trial.group.episodes += [harness.episode(rubric, sample, (*seed, index)) for index in range(sampled)]
        if settings.temporal_bonus and sample.video and len(harness.family.frames(sample.video).files) > 1:
            controls = [harness.episode(rubric, sample, (*seed, size + index)) for index in range(size // 2)]
            trial.shuffled = Group(harness.prompt(rubric, shown, trial.rng("shuffle")), controls)
        return trial

    def score(self, trial: Trial) -> tuple[list[Row], Lesson | None]:
        """Give each episode its advantage, and leave in the group what the learner is to see."""
        settings, sampled = self._settings, list(trial.group.episodes)
        grades = self._grades(trial, sampled)
        accuracies = accuracies_of(grades.values())
        lesson = None
        if self._experience.in_use and not accuracies.isnan().all():
            successes = [e for e, accuracy in zip(sampled, accuracies, strict=True) if accuracy > shaping.RIGHT_ENOUGH]
            lesson = self._experience.lesson(trial.key, float(accuracies.nanmean()), successes)
        control = self._grades(trial, trial.shuffled.episodes) if trial.shuffled else {}
        grades |= self._grades(trial, self._join_unsampled(trial, accuracies))

        episodes = trial.group.episodes
        grades |= with_bonuses(settings, trial.rubric, trial.sample, {e: grades[e] for e in episodes}, control)
        rewards = with_gaps(grades[episode].reward for episode in episodes)
        if settings.shaping == "soft":
            accuracies = accuracies_of(grades[episode] for episode in episodes)
            rewards = rewards + trial.rubric.weights["accuracy"] * (shaping.softened(accuracies) - accuracies)
        for episode, advantage in zip(episodes, self._advantage(rewards).tolist(), strict=True):
            episode.advantage = advantage
        if settings.step_advantage:
            self._add_step_advantages(trial, [episode for episode in episodes if grades[episode].reward is not None])

        facts = {"group": trial.seed[-1], "tied": len(episodes) > 1 and is_tied(rewards)}
        rows = [self._row(trial, episode, grade) | facts for episode, grade in (grades | control).items()]
        for episode in (episode for episode in episodes if self._is_masked(episode, grades[episode])):
            for turn in episode.own_turns:  # it has weighed in the baseline, and now loses its loss mask
                turn.trained = False
        trial.group.episodes = [episode for episode in episodes if episode.transcript.ending != "failed"]
        return rows, lesson

    def _grades(self, trial: Trial, episodes: list[Episode]) -> dict[Episode, Grade]:
        known: dict[object, Grade] = {}
        grades = {}
        for episode in episodes:
            key = episode.transcript.response if episode.transcript.is_plain_answer else episode
            if key not in known:
                known[key] = self._harness.grade(trial.rubric, trial.sample, episode.transcript)
            grades[episode] = known[key]
        return grades

    def _join_unsampled(self, trial: Trial, accuracies: Tensor) -> list[Episode]:
        """The reference answer joins the group; a past success replaces the first of a group that all failed."""
        episodes = trial.group.episodes
        if shaping.all_failed(accuracies) and (
            replayed := self._experience.replay(trial.key, trial.sample, trial.rng("replay"))
        ):
            episodes[0], trial.origins[replayed] = replayed, "replay"
        if self._settings.reference_in_group:
            episodes.append(self._reference(trial))
            trial.origins[episodes[-1]] = "reference"
        return list(trial.origins)

    def _reference(self, trial: Trial) -> Episode:
        episode = self._harness.demonstration(trial.rubric, trial.sample, trial.group.prompt)
        if trial.rubric.settings.style == "think" and not trial.sample.extra.get("reasoning"):
            # Rewarded for it, an empty think block would teach the model to stop thinking.
            ids, empty = episode.turns.pop().ids, self._harness.family.chat.reply_ids("<think></think>")[:-1]
            same = next((i for i, (a, b) in enumerate(zip(ids, empty, strict=False)) if a != b), len(empty))
            episode.turns += [Turn(ids[:same], trained=False), Turn(ids[same:])]
            episode.own_turns[-1] = episode.turns[-1]
        return episode

    def _add_step_advantages(self, trial: Trial, episodes: list[Episode]) -> None:
        settings = self._settings
        discount = STEP_DISCOUNT if settings.step_discount is None else settings.step_discount
        rewards = [trial.rubric.step_rewards(episode.transcript) for episode in episodes]
        matches = [[exchange.reward == 1 for exchange in episode.transcript.exchanges] for episode in episodes]
        returns = [shaping.step_returns(*own, discount) for own in zip(rewards, matches, strict=True)]
        flat = [value for own in returns for value in own if not math.isnan(value)]
        if len(flat) < 2 or stdev(flat) < (settings.min_return_deviation or 0):
            for episode in episodes if flat else ():
                episode.advantage = 0.0
            return
        for episode, advantages in zip(episodes, shaping.step_advantages(returns), strict=True):
            for turn, advantage in zip(episode.own_turns, advantages, strict=True):
                turn.advantage = (settings.step_advantage or 0) * advantage

    def _is_masked(self, episode: Episode, grade: Grade) -> bool:
        transcript, mask = episode.transcript, self._settings.mask or ()
        ran_out = transcript.ending == "over_turn" or transcript.exchanges[-1].truncated
        is_void = conduct.has_void_turn(transcript, grade.prediction is not None)
        return ("over_turn" in mask and ran_out) or ("void" in mask and is_void)

    def _row(self, trial: Trial, episode: Episode, grade: Grade) -> Row:
        is_control = trial.shuffled is not None and episode in trial.shuffled.episodes
        origin = "shuffled" if is_control else trial.origins.get(episode)
        facts: dict[str, Any] = {
            "advantage": episode.advantage,
            "truncated": any(exchange.truncated for exchange in episode.transcript.exchanges),
            "sampled_tokens": sum(len(turn.logprobs or ()) for turn in episode.own_turns),
        }
        if any(turn.advantage for turn in episode.own_turns):
            facts["step_advantages"] = [turn.advantage for turn in episode.own_turns]
        if not is_control and self._is_masked(episode, grade):
            facts["masked"] = True
        row = answer_row(trial.entry.name, trial.shown, episode.transcript, grade)
        return row | facts | ({"origin": origin} if origin else {})
