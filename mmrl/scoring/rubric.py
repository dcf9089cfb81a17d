"""A task with a config's prompt style and reward weights: the one place that builds prompts and grades responses."""

import math
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from mmrl.config.schema import OPEN_TASK, TaskSettings, class_name
from mmrl.console import Bar, say_once
from mmrl.errors import RunError, ScorerError, UserError, brief, suggestion
from mmrl.media.view import View
from mmrl.records.fields import jsonable
from mmrl.records.sample import Sample
from mmrl.scoring.deadline import Caller, Overdue
from mmrl.scoring.metrics import Means, Metrics, beside
from mmrl.scoring.registry import load_task
from mmrl.scoring.reward_functions import Judged, RewardFunctions
from mmrl.scoring.task import Task
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS, TAG, follows_think_format
from mmrl.scoring.transcript import Exchange, Transcript

THINK_INSTRUCTION = "First reason inside <think> </think>, then give the answer inside <answer> </answer>."
CHANNEL_INSTRUCTION = "Think first, then give the answer inside <answer> </answer>."
CORRECT = 0.5  # the task's reward from which an answer counts as right, where it must be either that or wrong
RIGHT_ENOUGH = 0.1  # the accuracy above which Video-R1 and ARPO count an answer as a success
FORMAT_WEIGHTS = {"direct": 0.0, "think": 0.5}
PLACEHOLDER = re.compile(r"\{(question|instruction)\}")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Grade:
    prediction: Any  # None where the response holds no single answer
    terms: dict[str, float | None]  # unweighted; "accuracy" is the task's own reward
    reward: float | None  # None where the task could not judge
    timed_out: bool = False
    logged: Mapping[str, Any] = field(default_factory=dict)  # by the user's reward functions

    @property
    def logged_prediction(self) -> Any:
        """The prediction as JSON values. Of an interactive task's, which is its whole episode, only the actions."""
        if isinstance(self.prediction, Transcript):
            return [exchange.call for exchange in self.prediction.exchanges]
        return jsonable(self.prediction)

    def plus(self, name: str, bonus: float) -> "Grade":
        """This grade with a further term. NaN stands for a bonus that could not be judged."""
        if math.isnan(bonus):
            return replace(self, terms=self.terms | {name: None}, reward=None)
        reward = None if self.reward is None else self.reward + bonus
        return replace(self, terms=self.terms | {name: bonus}, reward=reward)


class Rubric:
    def __init__(self, settings: TaskSettings) -> None:
        self.settings = settings
        self.task = load_task(settings.task, settings.task_options)
        self._caller = Caller(settings.reward_seconds, self.task.reward_concurrency)
        self.is_open = settings.task == OPEN_TASK
        self.functions = RewardFunctions(settings.reward_functions, settings.reward_seconds)
        self.weights = self._weights()
        if unknown := set(re.findall(r"\{(\w+)\}", settings.template)) - {"question", "instruction"}:
            name = min(unknown)
            raise UserError(f"template: unknown field {{{name}}}. {suggestion(name, ['question', 'instruction'])}")

    def _weights(self) -> dict[str, float]:
        """Without a task, the first function stands for the accuracy wherever a method or a diagnosis needs one."""
        settings, functions = self.settings, self.settings.reward_functions
        terms = {"accuracy": 1.0, "format": FORMAT_WEIGHTS[settings.style], **self.task.extra_terms()}
        terms = {} if self.is_open else terms
        if unknown := settings.rewards.keys() - terms.keys() - set(functions):
            name, owner = min(unknown), "a dataset without a task" if self.is_open else f"task {settings.task}"
            own = "A function of your own is given as file.py:function."
            raise UserError(f"rewards: {owner} has no term '{name}'. {suggestion(name, terms) if terms else own}")
        if taken := set(self.functions.names) & ({*terms, self.task.main_metric} if terms else set()):
            raise UserError(
                f"rewards: a function is named '{min(taken)}', as a term or metric of the task is. Rename it."
            )
        weights = terms | {class_name(name): weight for name, weight in settings.rewards.items()}
        return {"accuracy": next(iter(weights.values()), 0.0)} | weights

    @property
    def thinks(self) -> bool:
        return self.settings.style == "think"

    def prompt(self, sample: Sample, view: View, offer: str = "") -> str:
        """The user's turn for a sample. `offer` describes the tools."""
        instruction = self.task.instruction(sample, view)
        return self.asking(sample, view, f"{offer}\n{instruction}".strip() if offer else instruction)

    def asking(self, sample: Sample, view: View, instruction: str) -> str:
        if self.thinks and not self.is_open:  # whose prompt says for itself what form it wants
            instruction = (
                f"{instruction} {THINK_INSTRUCTION if view.dialect.think_tags else CHANNEL_INSTRUCTION}".strip()
            )
        fields = {"question": self.task.question(sample), "instruction": instruction}
        return PLACEHOLDER.sub(lambda match: fields[match[1]], self.settings.template).strip()

    def reference(self, sample: Sample, view: View) -> str:
        """The gold answer as a whole response, with the record's `reasoning` if the style asks for some."""
        return self.styled(self.right_answer(sample, view), sample.extra.get("reasoning", ""))

    def right_answer(self, sample: Sample, view: View) -> str:
        try:
            return self.task.reference(sample, view)
        except UserError:
            raise
        except Exception as error:
            raise ScorerError(f"task {self.settings.task} has no reference for {sample.where}: {error!r}") from error

    def styled(self, answer: str, reasoning: str = "") -> str:
        text = answer if self.settings.style == "direct" else f"<answer>{answer}</answer>"
        return self.with_reasoning(text, reasoning)

    def with_reasoning(self, text: str, reasoning: str) -> str:
        return text if self.settings.style == "direct" else f"<think>{reasoning}</think>{text}"

    def parse(self, response: str, sample: Sample, view: View) -> Any:
        try:
            text = self.task.answer_text(response) if len(response) <= MAX_RESPONSE_CHARACTERS else None
            return self.task.parse(text, sample, view) if text else None
        except Exception as error:
            raise self._fault(error, response, sample) from error

    def grade(self, response: str, sample: Sample, view: View) -> Grade:
        prediction = self.parse(response, sample, view)
        return self._graded(prediction, self._is_well_formed(response, prediction is not None), response, sample)

    def grade_episode(self, transcript: Transcript, sample: Sample, view: View) -> Grade:
        *earlier, last = exchanges = transcript.exchanges
        if transcript.ending == "failed":
            return Grade(None, dict.fromkeys(self.weights), None)
        if self.task.interactive:
            well_formed = fmean(self._is_well_formed(e.response, e.was_read) for e in exchanges)
            return self._graded(transcript, well_formed, last.response, sample)
        # A call is no answer, though a zoom's box would pass for one.
        prediction = self.parse(last.response, sample, view) if transcript.ending == "done" else None
        in_order = transcript.ending == "done" and all(map(self._is_well_formed_call, earlier))
        well_formed = in_order and self._is_well_formed(last.response, prediction is not None)
        return self._graded(prediction, well_formed, last.response, sample)

    def map(
        self, work: Callable[..., Result], samples: Sequence[Sample], *columns: Sequence[Any], bar: Bar | None = None
    ) -> list[Result]:
        """`work(sample, *its values in columns)` for each sample, under the deadline. All scoring goes through here."""
        calls = [partial(work, *arguments) for arguments in zip(samples, *columns, strict=True)]
        seconds, results = self.settings.reward_seconds, {}
        try:
            for index, result in self._caller.run(calls):
                results[index] = result
                if bar:
                    bar.advance()
        except Overdue as overdue:
            sample = samples[overdue.index]
            raise RunError(
                f"task {self.settings.task} gave no reward for {sample.where} (id {sample.id}) within {seconds:g} "
                "seconds. If it needs longer, raise reward_seconds under data, or --reward-seconds."
            ) from None
        if obstacle := self._caller.obstacle:
            say_once(
                f"The reward of {self.settings.task} waits, but runs for one sample at a time, as it {obstacle}. "
                "If it is thread-safe, set reward_concurrency = 32 in its class."
            )
        return [results[index] for index in range(len(calls))]

    def grade_all(
        self,
        samples: Sequence[Sample],
        transcripts: Sequence[Transcript],
        views: Sequence[View],
        bar: Bar | None = None,
        stored: Sequence[Judged] | None = None,
    ) -> list[Grade]:
        """`stored` is what the functions said of these answers before. Another call may cost money, or differ."""
        grades = self.map(lambda s, t, view: self.grade_episode(t, s, view), samples, transcripts, views, bar=bar)
        if self.functions.names:
            working = [index for index, transcript in enumerate(transcripts) if transcript.ending != "failed"]
            asked = [samples[index] for index in working], [transcripts[index] for index in working]
            judged = [stored[index] for index in working] if stored else self.functions(*asked)
            for index, of_one in zip(working, judged, strict=True):
                grades[index] = self._with_functions(grades[index], of_one)
        return grades

    def _with_functions(self, grade: Grade, judged: Judged) -> Grade:
        """As in TRL, a function that gives None is left out of the sum. Where all do, only a task gives a reward."""
        known = [self.weights[name] * value for name, value in judged.terms.items() if value is not None]
        if self.is_open:
            terms, reward = {"accuracy": next(iter(judged.terms.values()))}, sum(known) if known else None
        else:
            terms, reward = grade.terms, None if grade.reward is None else grade.reward + sum(known)
        return replace(grade, terms=terms | judged.terms, reward=reward, logged=judged.logged)

    def metrics(self, grades: Sequence[Grade], samples: Sequence[Sample]) -> Metrics:
        """The task's, and the mean of each reward function. Without a task, the main one is their weighted sum."""
        names, main = self.functions.names, self.task.main_metric
        keys = {name: f"{name}_function" if name == main else name for name in names}
        means = [{keys[name]: value for name in names if (value := g.terms.get(name)) is not None} for g in grades]
        if self.is_open:
            return Means(
                [({} if g.reward is None else {main: g.reward}) | mean for g, mean in zip(grades, means, strict=True)]
            )
        of_task = self._task_metrics(grades, samples)
        return beside(of_task, Means(means)) if names else of_task

    def _task_metrics(self, grades: Sequence[Grade], samples: Sequence[Sample]) -> Metrics:
        task, predictions = self.task, [grade.prediction for grade in grades]
        if type(task).metrics is not Task.metrics:
            return task.metrics(predictions, samples)
        if type(task).measure is Task.measure:  # which would only call the reward again
            return task.metrics_of_rewards([grade.terms["accuracy"] or 0.0 for grade in grades], predictions, samples)
        return Means(self.map(lambda sample, prediction: task.measure(prediction, sample), samples, predictions))

    def step_rewards(self, transcript: Transcript) -> list[float]:
        """Each turn's reward; NaN where the environment did not judge it."""
        return [
            self.weights["accuracy"] * (math.nan if e.reward is None else e.reward)
            + self.weights["format"] * self._is_well_formed(e.response, e.was_read)
            for e in transcript.exchanges
        ]

    def _is_well_formed(self, response: str, parses: bool) -> bool:
        if self.thinks:
            return len(response) <= MAX_RESPONSE_CHARACTERS and follows_think_format(response)
        return parses and not TAG.search(response)

    def _is_well_formed_call(self, exchange: Exchange) -> bool:
        tags = ["<think>", "</think>"] if self.thinks else []
        # A fixed first turn gives its box as an answer.
        in_style = TAG.findall(exchange.response) == tags or self._is_well_formed(exchange.response, True)
        return exchange.error is None and in_style

    def _graded(self, prediction: Any, well_formed: float, response: str, sample: Sample) -> Grade:
        if self.is_open:  # the functions have yet to judge
            return Grade(prediction or "", {"accuracy": None}, None)
        if sample.answer is None and self.task.needs_answer:  # it is only there for a teacher
            return Grade(prediction, {"accuracy": None}, None)
        try:
            accuracy = 0.0 if prediction is None else self.task.reward(prediction, sample)
            extra = self.task.extra_rewards(response, prediction, sample)
            terms = {"accuracy": accuracy, "format": well_formed, **extra}
            known = {name: float(value) for name, value in terms.items() if value is not None}
            reward = sum(self.weights[name] * value for name, value in known.items())
            if not math.isfinite(reward):
                raise ValueError(f"rewards must be finite, not {known}")
            timed_out = accuracy == 0 and prediction is not None and self.task.timed_out(prediction, sample)
        except Exception as error:
            raise self._fault(error, response, sample) from error
        judged = reward if len(known) == len(terms) else None
        return Grade(prediction, {name: known.get(name) for name in terms}, judged, timed_out)

    def _fault(self, error: Exception, response: str, sample: Sample) -> ScorerError:
        message = f"task {self.settings.task} failed on {sample.where}, response {brief(response)}: {error!r}"
        if threading.current_thread() is not threading.main_thread():
            message += ". It ran in a thread; if it cannot, set reward_concurrency = 1 in its class."
        return ScorerError(message)
