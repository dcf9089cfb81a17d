"""A task with a config's prompt style and reward weights: the one place that builds prompts and grades responses."""

import math
import re
from dataclasses import dataclass
from typing import Any

from mmrl.config.schema import TaskSettings
from mmrl.datasets.sample import Sample
from mmrl.errors import ScorerError, UserError, brief, suggestion
from mmrl.media.view import View
from mmrl.scoring.registry import load_task
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS, TAG, follows_think_format

THINK_INSTRUCTION = "First reason inside <think> </think>, then give the answer inside <answer> </answer>."
FORMAT_WEIGHTS = {"direct": 0.0, "think": 0.5}
PLACEHOLDER = re.compile(r"\{(question|instruction)\}")


@dataclass(frozen=True)
class Grade:
    prediction: Any  # None where the response holds no single answer
    terms: dict[str, float | None]  # unweighted; "accuracy" is the task's own reward
    reward: float | None  # None where the task could not judge


class Rubric:
    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings
        self.task = load_task(settings.task, settings.task_options)
        self.weights = {"accuracy": 1.0, "format": FORMAT_WEIGHTS[settings.style], **self.task.extra_terms()}
        for name in settings.rewards.keys() - self.weights.keys():
            raise UserError(f"rewards: task {settings.task} has no term '{name}'. {suggestion(name, self.weights)}")
        self.weights.update(settings.rewards)
        for name in set(re.findall(r"\{(\w+)\}", settings.template)) - {"question", "instruction"}:
            raise UserError(f"template: unknown field {{{name}}}. {suggestion(name, ['question', 'instruction'])}")

    def prompt(self, sample: Sample, view: View) -> str:
        instruction = self.task.instruction(sample, view)
        if self.settings.style == "think":
            instruction = f"{instruction} {THINK_INSTRUCTION}".strip()
        fields = {"question": self.task.question(sample), "instruction": instruction}
        return PLACEHOLDER.sub(lambda match: fields[match[1]], self.settings.template).strip()

    def reference(self, sample: Sample, view: View) -> str:
        """A whole right response, with the record's `reasoning` if the style asks for some."""
        answer = self.task.reference(sample, view)
        if self.settings.style == "direct":
            return answer
        return f"<think>{sample.extra.get('reasoning', '')}</think><answer>{answer}</answer>"

    def parse(self, response: str, sample: Sample, view: View) -> Any:
        try:
            text = self.task.answer_text(response) if len(response) <= MAX_RESPONSE_CHARACTERS else None
            return self.task.parse(text, sample, view) if text else None
        except Exception as error:
            raise self._fault(error, response, sample) from error

    def grade(self, response: str, sample: Sample, view: View) -> Grade:
        prediction = self.parse(response, sample, view)
        if self.settings.style == "think":
            well_formed = len(response) <= MAX_RESPONSE_CHARACTERS and follows_think_format(response)
        else:
            well_formed = prediction is not None and not TAG.search(response)
        try:
            accuracy = 0.0 if prediction is None else self.task.reward(prediction, sample)
            terms = {
                "accuracy": accuracy,
                "format": well_formed,
                **self.task.extra_rewards(response, prediction, sample),
            }
            known = {name: float(value) for name, value in terms.items() if value is not None}
            reward = sum(self.weights[name] * value for name, value in known.items())
            if not math.isfinite(reward):
                raise ValueError(f"rewards must be finite, not {known}")
        except Exception as error:
            raise self._fault(error, response, sample) from error
        return Grade(
            prediction, {name: known.get(name) for name in terms}, reward if len(known) == len(terms) else None
        )

    def _fault(self, error: Exception, response: str, sample: Sample) -> ScorerError:
        return ScorerError(f"task {self.settings.task} failed on {sample.where}, response {brief(response)}: {error!r}")
