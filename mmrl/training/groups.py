"""Which episodes a prompt's group holds, and the task's grade for each."""

import random

from mmrl.config.schema import Config
from mmrl.datasets.sample import Sample
from mmrl.objectives import shaping
from mmrl.rollout.episode import Episode, Group, Turn
from mmrl.rollout.harness import Harness
from mmrl.scoring.rubric import Grade
from mmrl.training.data import TaskData
from mmrl.training.experience import Experience, Lesson
from mmrl.training.trial import Trial


class GroupEditor:
    """Applies the objective's settings to groups. It knows no method's name."""

    def __init__(self, config: Config, harness: Harness, experience: Experience) -> None:
        self._config = config
        self._settings = config.train.objective
        self._harness = harness
        self._experience = experience

    def trial(self, entry: TaskData, sample: Sample, seed: tuple[int, ...]) -> Trial:
        harness, settings = self._harness, self._settings
        rubric = entry.training_rubric(random.Random(f"{seed} style"))
        trial = Trial.opened(entry, rubric, sample, seed, harness)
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
            trial.shuffled = Group(harness.prompt(rubric, trial.shown, trial.rng("shuffle")), controls)
        return trial

    def grade(self, trial: Trial) -> Lesson | None:
        """Grade the sampled episodes, and those that then join them. Returns what is worth remembering."""
        episodes = trial.group.episodes
        trial.grades = self._grades(trial, episodes)
        trial.shuffled_grades = self._grades(trial, trial.shuffled.episodes if trial.shuffled else [])
        accuracies, lesson = trial.accuracies, None
        if self._experience.in_use and not accuracies.isnan().all():
            successes = [e for e, accuracy in zip(episodes, accuracies, strict=True) if accuracy > shaping.RIGHT_ENOUGH]
            lesson = self._experience.lesson(trial.key, float(accuracies.nanmean()), successes)

        if shaping.all_failed(accuracies) and (
            replayed := self._experience.replay(trial.key, trial.sample, trial.rng("replay"))
        ):
            trial.replaced = episodes[0], trial.grades.pop(episodes[0])
            episodes[0] = replayed
        if self._settings.reference_in_group:
            episodes.append(self._reference(trial))
        trial.grades |= self._grades(trial, [episode for episode in episodes if episode.origin])
        if self._settings.imitation:  # it shares the prompt's pass, but has no grade and no part in the baseline
            episodes.append(self._reference(trial))
        return lesson

    def _grades(self, trial: Trial, episodes: list[Episode]) -> dict[Episode, Grade]:
        known: dict[object, Grade] = {}
        grades = {}
        for episode in episodes:
            key = episode.transcript.response if episode.transcript.is_plain_answer else episode
            if key not in known:
                known[key] = self._harness.grade(trial.rubric, trial.sample, episode.transcript)
            grades[episode] = known[key]
        return grades

    def _reference(self, trial: Trial) -> Episode:
        episode = self._harness.demonstration(trial.rubric, trial.sample, trial.group.prompt)
        episode.origin = "reference"
        if trial.rubric.settings.style == "think" and not trial.sample.extra.get("reasoning"):
            # Rewarded for it, an empty think block would teach the model to stop thinking.
            ids, empty = episode.turns.pop().ids, self._harness.family.chat.reply_ids("<think></think>")[:-1]
            same = next((i for i, (a, b) in enumerate(zip(ids, empty, strict=False)) if a != b), len(empty))
            episode.turns += [Turn(ids[:same], trained=False), Turn(ids[same:])]
            episode.own_turns[-1] = episode.turns[-1]
        return episode
