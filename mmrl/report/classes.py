"""An evaluation's answers by class: how each class fares, and which are taken for which."""

from collections import Counter
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from markupsafe import Markup

from mmrl.report.page import aside, element, table
from mmrl.runs.logged_answers import asked_sample, prediction_of, with_label
from mmrl.scoring.rollout_log import RolloutLog, is_right
from mmrl.scoring.task import Task
from mmrl.stats.answers import NO_ANSWER
from mmrl.stats.scores import MAX_CLASSES_SHOWN, class_order

MOST_CONFUSED = 12  # classes in the matrix
Link = Callable[[str, str, str | None], str]  # from a text, a label's class and an answer's, to what shows their cases


@dataclass(frozen=True)
class Classed:
    """One sample's answers, the latest last."""

    rows: Sequence[RolloutLog]
    labels: Sequence[str] = ()  # its class, or that of all the objects in its label
    answered: str | None = None  # the class of the latest answer, where answers are classes


def classed(task: Task[Any] | None, rows: Sequence[RolloutLog]) -> Classed:
    if task is None or task.interactive:
        return Classed(rows)
    try:
        sample = with_label(task, asked_sample(row := rows[-1]), row)
        if (label := task.class_of(sample.answer, sample)) is None:
            names = set(task.labels(sample))  # with several, a verdict on the whole says nothing of any one
            return Classed(rows, list(names) if len(names) == 1 else ())
        given = None if row["prediction"] is None else task.class_of(prediction_of(task, sample, row), sample)
    except Exception:  # a task may need a field that the row does not have
        return Classed(rows)
    return Classed(rows, [label], NO_ANSWER if given is None else given)


def class_results(cases: Sequence[Classed], titles: Sequence[str], link: Link) -> list[str]:
    """Each class's share of right answers."""
    members: dict[str, list[Classed]] = {}
    for case in cases:
        for name in case.labels:
            members.setdefault(name, []).append(case)
    if not _are_classes(members, cases):
        return []

    def shares(own: Sequence[Classed]) -> list[float | str]:
        columns = ([is_right(case.rows[-n]) for case in own if len(case.rows) >= n] for n in range(len(titles), 0, -1))
        return [fmean(rights) if rights else "" for rights in columns]

    shown = sorted(members, key=lambda name: shares(members[name])[-1])[:MAX_CLASSES_SHOWN]
    rows = (
        [link(name, name, None), len(members[name]), *shares(members[name])] for name in sorted(shown, key=class_order)
    )
    cut = f" These are the {len(shown)} weakest of {len(members)}." * (len(shown) < len(members))
    cut += " Samples with several classes, or none, are left out." * any(not case.labels for case in cases)
    return [aside(f"The share of samples that are right, by class.{cut}"), table(["Class", "Samples", *titles], rows)]


def confusion(cases: Sequence[Classed], title: str, link: Link) -> list[str]:
    pairs = Counter((case.labels[0], case.answered) for case in cases if case.answered is not None)
    totals, errors, strays = Counter[str](), Counter[str](), Counter[str]()
    for (label, answered), count in pairs.items():
        totals[label] += count
        errors[label] += count * (label != answered)
    if not _are_classes(totals, cases):
        return []
    labels = sorted((name for name, _ in errors.most_common(MOST_CONFUSED)), key=class_order)
    for (label, answered), count in pairs.items():
        strays[answered] += count * (label in labels and answered not in labels)
    others = [name for name, _ in (+strays).most_common(MOST_CONFUSED // 2)]
    answers = [*labels, *sorted(others, key=class_order)]

    def cell(label: str, answered: str) -> str:
        if not (count := pairs[label, answered]):
            return ""
        tinted = Markup('<div class="{}" style="--share: {:.2f}">{}</div>')
        kind = "hit" if label == answered else "miss"
        return tinted.format(kind, count / totals[label], link(str(count), label, answered))

    is_cut = len(labels) < len(totals) or len(others) < len(+strays)
    note = f"{title}: labels down, answers across.{' Only the commonest errors are shown.' * is_cut}"
    matrix = table(["", *answers], ([label, *(cell(label, answered) for answered in answers)] for label in labels))
    return [aside(note), element("div", "confusion", matrix)]


def _are_classes(names: Sized, cases: Sequence[Classed]) -> bool:
    """Not where most labels occur once, as texts do."""
    return 0 < len(names) <= max(MOST_CONFUSED, len(cases) / 2)
