"""From predictions to the figures that `mmrl eval` and `mmrl score` print."""

import json
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mmrl.datasets.dataset import Dataset
from mmrl.errors import RunError, ScorerError, UserError, brief, suggestion
from mmrl.records.sample import Sample
from mmrl.scoring.json_text import answer_as_text
from mmrl.scoring.metrics import Indices, Metrics
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.task import Task
from mmrl.scoring.transcript import mean_of_known
from mmrl.stats.answers import Answers, no_better_sentence, one_answer_sentence
from mmrl.stats.constant import ConstantAnswer, best_constant
from mmrl.stats.intervals import Interval, image_clusters, intervals, paired_intervals, written
from mmrl.stats.sampled import metrics_of
from mmrl.stats.target import Average, Target

# Fields by which published layouts break their scores down.
USUAL_GROUPS = ("category", "platform", "data_type", "ui_type", "group", "action", "problem_type")
MAX_USUAL_VALUES = 20
MAX_CLASSES_SHOWN, MAX_ANSWERS_SHOWN = 30, 5


@dataclass
class Figures:
    count: int
    metrics: dict[str, float]
    intervals: dict[str, Interval]

    def written(self, name: str, signed: bool = False) -> str:
        """A metric with its interval, such as "0.91 [0.84, 0.95]"."""
        return written(self.metrics[name], self.intervals.get(name), signed) if name in self.metrics else ""


@dataclass
class Constant:
    """The best constant answer, and the model's lead over it in the main metric."""

    answer: Any
    metrics: dict[str, float]
    lead: float
    lead_interval: Interval


@dataclass
class ClassFigures:
    count: int
    recall: float
    answers: dict[str, int]  # its row of the confusion matrix, the commonest first


@dataclass
class Scores(Figures):
    samples: list[dict[str, Any]]  # each one's id, and the task's reward without any format term
    unparsed: int
    flaws: dict[str, int]
    main_metric: str
    warnings: list[str] = field(default_factory=list)
    constant: Constant | None = None
    classes: dict[str, ClassFigures] = field(default_factory=dict)
    groups: dict[str, Figures] = field(default_factory=dict)
    baseline: Figures | None = None
    baseline_unparsed: int | None = None
    difference: Figures | None = None
    predictions: str | None = None  # the file that holds the responses
    report: str | None = None
    episodes: dict[str, Any] | None = None  # turns, tool use and so on, where there can be several turns
    blind: Figures | None = None  # with the pictures swapped between questions
    blind_difference: Figures | None = None
    answers_per_sample: int | None = None  # if there are several
    partial: bool = False  # whether samples were skipped or left out by a limit
    expected_count: int | None = None  # as the benchmark is published
    settings: dict[str, Any] | None = None  # under which the answers were given
    baseline_settings: dict[str, Any] | None = None

    @property
    def headline(self) -> str:
        theirs = "" if self.baseline_unparsed is None else f" ({self.baseline_unparsed} for the baseline)"
        each = f" with {self.answers_per_sample} responses each" if self.answers_per_sample else ""
        counts = f"{self.count} samples{each}, {self.unparsed} without a parsable answer{theirs}."
        return f"{'A partial score: ' * self.partial}{counts} In brackets: 95% intervals."

    @property
    def conditions(self) -> list[str]:
        """The settings in words, and those in which the baseline's differ."""
        ours, theirs = self.settings or {}, self.baseline_settings or self.settings or {}
        differing = {name: theirs.get(name) for name in ours | theirs if ours.get(name) != theirs.get(name)}
        return [
            f"{title}: "
            + ", ".join(f"{name} {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
            for title, values in (("Settings", ours), ("The baseline's differ", differing))
            if values
        ]

    @property
    def columns(self) -> dict[str, Figures]:
        """The figures that stand side by side."""
        blind = {"pictures swapped": self.blind, "lead over that": self.blind_difference}
        figures = {"baseline": self.baseline, "model": self, "difference": self.difference, **blind}
        return {title: column for title, column in figures.items() if column}

    def cell(self, column: str, metric: str) -> str:
        figures = self.columns[column]
        return figures.written(metric, signed=figures is self.difference or figures is self.blind_difference)

    def table(self, ours: str = "model", theirs: str = "baseline") -> list[list[str]]:
        """The metrics as rows of text, with a header."""
        header = [{"model": ours, "baseline": theirs}.get(title, title) for title in self.columns]
        return [["", *header], *([name, *(self.cell(title, name) for title in self.columns)] for name in self.metrics)]

    def group_table(self) -> list[list[str]]:
        names = list(self.intervals)[:3]
        rows = ([group, str(figures.count), *map(figures.written, names)] for group, figures in self.groups.items())
        return [["", "samples", *names], *rows]

    def class_table(self) -> list[list[str]]:
        """A table of the commonest classes, each with its commonest answers."""
        shown = set(sorted(self.classes, key=lambda name: -self.classes[name].count)[:MAX_CLASSES_SHOWN])
        rows = [["label", "samples", "recall", "answered as"]]
        for name, figures in self.classes.items():
            if name in shown:
                answers = [f"{_short(answer)}: {count}" for answer, count in figures.answers.items()]
                answers[MAX_ANSWERS_SHOWN:] = ["..."] * bool(answers[MAX_ANSWERS_SHOWN:])
                rows.append([_short(name), str(figures.count), f"{figures.recall:.3f}", ", ".join(answers)])
        if hidden := len(self.classes) - len(shown):
            rows.append([f"and {hidden} more", "", "", ""])
        return rows

    @property
    def against_constant(self) -> str:
        if (constant := self.constant) is None:
            return ""
        lead = written(constant.lead, constant.lead_interval, signed=True)
        verdict = f"The model's lead over it is {lead}." if constant.lead > 0 else "The model does no better."
        score = f"{self.main_metric} {constant.metrics[self.main_metric]:.3f}"
        return f"The best constant answer, {brief(constant.answer)}, has {score}. {verdict}"


def overview(several: Mapping[str, Scores]) -> list[list[str]]:
    """One table of each dataset's main metric, and of what sampling adds, with a header."""
    titles = list(next(iter(several.values())).columns)
    rows = [["", "samples", "metric", *titles]]
    for name, scores in several.items():
        tries = scores.answers_per_sample
        label = [name, f"{scores.count}{' (partial)' * scores.partial}"]
        for metric in (scores.main_metric, *((f"pass@{tries}", "majority") if tries else ())):
            rows.append([*label, metric, *(scores.cell(title, metric) for title in titles)])
            label = ["", ""]
    return rows


class Gain(NamedTuple):
    """A run's last held-out scores on one dataset, beside earlier ones."""

    dataset: str
    since: int | None  # the step of `scores.baseline`
    scores: Scores


def summarise(
    rubric: Rubric,
    dataset: Dataset,
    answers: Answers,
    baseline: Answers | None = None,
    target: Target | None = None,
    blind: Answers | None = None,
) -> Scores:
    task, samples = rubric.task, dataset.samples
    everything, clusters = np.arange(len(samples)), image_clusters(samples)

    def overall(metrics: Metrics) -> Metrics:
        return _averaged(metrics, samples, target.average) if target and target.average else metrics

    def figures(metrics: Metrics, indices: Indices = everything) -> Figures:
        return Figures(len(indices), metrics(indices), intervals(metrics, indices, clusters))

    def against(other: Answers) -> tuple[Figures, Figures]:
        """Their figures, and ours less theirs."""
        own = figures(theirs := overall(metrics_of(rubric, other, samples)))
        gains = {name: value - own.metrics[name] for name, value in scores.metrics.items() if name in own.metrics}
        return own, Figures(len(samples), gains, paired_intervals(ours, theirs, everything, clusters))

    metrics, is_sampled = metrics_of(rubric, answers, samples), answers.per_sample > 1
    ours = overall(metrics)
    scores = Scores(
        **vars(figures(ours)),
        samples=[
            {"id": s.id, "reward": mean_of_known(g.reward if rubric.is_open else g.terms["accuracy"] for g in grades)}
            for s, grades in zip(samples, answers.by_sample, strict=True)
        ],
        unparsed=answers.unparsed,
        flaws=dict(dataset.flaws),
        main_metric=task.main_metric,
        warnings=answers.troubles("the model's", rubric.is_open),
        classes={} if is_sampled else _class_figures(answers.confusion(task, samples)),
        answers_per_sample=answers.per_sample if is_sampled else None,
    )
    if target:
        _compare_counts(scores, dataset, target)
    for name, indices in (subgroups(task, samples, target.group_by) if target else {}).items():
        scores.groups[name] = figures(metrics, indices)
    if fraction := answers.draws[0].one_answer_share(samples):
        scores.warnings.append(one_answer_sentence(fraction))
    try:
        if (constant := best_constant(rubric, samples, overall)) and task.main_metric in scores.metrics:
            _compare_with_constant(scores, constant, paired_intervals(ours, constant.metrics, everything, clusters))
    except (ScorerError, RunError) as error:  # on an answer that the model never gave, which must not cost it its score
        scores.warnings.append(f"The best constant answer is unknown: {error}")
    if baseline is not None:
        (scores.baseline, scores.difference), scores.baseline_unparsed = against(baseline), baseline.unparsed
        scores.warnings += baseline.troubles("the baseline's", rubric.is_open)
    if blind is not None:
        scores.blind, scores.blind_difference = against(blind)
        if scores.blind_difference.intervals.get(name := task.main_metric, (1, 1))[0] <= 0:
            scores.warnings.append(
                f"The model is not shown to use the pictures: {scores.metrics[name]:.3f} with the right ones, and "
                f"{scores.blind.metrics[name]:.3f} with swapped ones."
            )
    return scores


def _compare_counts(scores: Scores, dataset: Dataset, target: Target) -> None:
    scores.expected_count = expected = target.count
    is_cut = len(dataset.left_out) > (target.source.limit or math.inf)
    scores.partial = bool(dataset.skipped) or is_cut
    if dataset.skipped:
        scores.warnings.append(
            f"The score is partial: {dataset.skipped} samples are skipped, as their media are missing."
        )
    if expected and not is_cut and (found := scores.count + dataset.skipped) != expected:
        scores.warnings.append(f"{target.name} is published with {expected} samples, but this copy gives {found}.")


def _compare_with_constant(scores: Scores, constant: ConstantAnswer, leads: dict[str, Interval]) -> None:
    name, metrics = scores.main_metric, constant.metrics(np.arange(scores.count))
    if name not in leads:
        return
    score, theirs = scores.metrics[name], metrics[name]
    scores.constant = Constant(constant.answer, metrics, score - theirs, leads[name])
    if score <= theirs:
        scores.warnings.append(no_better_sentence(score, theirs))
    elif leads[name][0] <= 0 and score != 1:
        scores.warnings.append(
            f"The model is not shown to beat the best constant answer: {score:.3f} against {theirs:.3f} may be chance "
            f"on {scores.count} samples."
        )


def class_order(name: str) -> tuple[float, str]:
    """A key for sorting by name. Names that are numbers come first, in numeric order."""
    return len(name) if name.isdecimal() else math.inf, name


def _class_figures(confusion: dict[str, Counter[str]]) -> dict[str, ClassFigures]:
    found = {}
    for name in sorted(confusion, key=class_order):
        answers = confusion[name]
        in_order = dict(sorted(answers.items(), key=lambda item: (-item[1], item[0])))
        found[name] = ClassFigures(answers.total(), answers[name] / answers.total(), in_order)
    return found


def _short(text: str) -> str:
    return textwrap.shorten(text, 40, placeholder="...") if len(text.split()) > 1 else text.strip()[:40]


def subgroups(task: Task[Any], samples: Sequence[Sample], fields: Sequence[str]) -> dict[str, Indices]:
    """The samples of each value of each field. "a+b" crosses two fields."""
    present = {"answer", "question", *(key for sample in samples for key in sample.extra)}
    if unknown := {name for crossed in fields for name in crossed.split("+")} - present:
        name = min(unknown)
        raise UserError(f"no record has a field '{name}' to group by. {suggestion(name, present)}")

    def value(sample: Sample, name: str) -> object:
        if name == "answer":
            return " and ".join(sorted(set(task.labels(sample)))) or answer_as_text(sample.answer)
        return task.question(sample) if name == "question" else sample.extra.get(name)

    found: dict[str, Indices] = {}
    for crossed in fields or [name for name in USUAL_GROUPS if name in present]:
        members = defaultdict(list)
        for index, sample in enumerate(samples):
            members[", ".join(f"{name}={value(sample, name)}" for name in crossed.split("+"))].append(index)
        if fields or 1 < len(members) <= MAX_USUAL_VALUES:
            found |= {name: np.array(members[name]) for name in sorted(members)}
    return found


def _averaged(metrics: Metrics, samples: Sequence[Sample], average: Average) -> Metrics:
    values = np.array([str(sample.extra.get(average.field)) for sample in samples])
    if unweighted := [sample for sample, value in zip(samples, values, strict=True) if value not in average.weights]:
        raise UserError(f"{unweighted[0].where}: '{average.field}' should be one of {', '.join(average.weights)}")

    def weighted(indices: Indices) -> dict[str, float]:
        parts = [(weight, indices[values[indices] == value]) for value, weight in average.weights.items()]
        scored = [(weight, metrics(part)) for weight, part in parts if len(part)]
        total = sum(weight for weight, _ in scored)
        names = [name for name in scored[0][1] if all(name in part for _, part in scored)]
        return {name: sum(weight * part[name] for weight, part in scored) / total for name in names}

    return weighted
