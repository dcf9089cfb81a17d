"""The tab that sets two of a run's evaluations side by side."""

import json
from collections.abc import Callable, Iterator, Sequence

from markupsafe import Markup

from mmrl.report.answers import Illustrator
from mmrl.report.changes import changes, tally
from mmrl.report.classes import Classed, class_results, classed, confusion
from mmrl.report.page import aside, element, heading
from mmrl.report.progress import progress_table
from mmrl.runs.logged_answers import question_key
from mmrl.runs.progress import progress_between
from mmrl.runs.stored_run import StoredRun
from mmrl.runs.suspects import suspects
from mmrl.scoring.rollout_log import RolloutLog, is_right

from .form import Form, setting
from .panel import empty
from .runs_tab import EVERY_DATASET
from .shelf import Shelf

SUSPECT, ONE_CLASS = "Suspect labels", "class"
SUSPICION = "The latest evaluations all contradict these labels. A sample that is only hard looks the same."


def evaluation(shelf: Shelf, form: Form) -> Iterator[str]:
    if not (runs := shelf.runs()):
        yield empty(shelf.absence)
        return
    if form.changed("run"):
        form.forget("before", "after", "dataset", "kind")
    run = runs[form.choice("run", "Run", list(runs), always=False)]
    if not (steps := [row["step"] for row in run.evaluations()]):
        has_eval = any(stage.eval_sets for stage in run.stages)
        yield form.controls()
        yield empty(
            "No evaluation has finished yet." if has_eval else "This run has no evaluation. Give a dataset an eval."
        )
        return
    before, after = _compared_steps(run, steps, form)
    progress = {own.dataset: own for own in progress_between(run, before, after)}
    every = EVERY_DATASET if len(progress) != 1 else {}
    dataset = form.choice("dataset", "Dataset", every | {name: name for name in progress})
    yield form.controls()
    titled = [("", own) for own in progress.values()]
    if before not in (None, steps[0]):
        titled += (("From the run's start", own) for own in progress_between(run, steps[0], after))
    yield progress_table([(title, own) for title, own in titled if dataset in ("", own.dataset)])

    def rows_at(step: int | None) -> list[RolloutLog]:
        return [] if step is None else [row for row in run.rollouts("eval", step) if dataset in ("", row["dataset"])]

    found, tasks = changes(rows_at(before), rows_at(after)), run.tasks_at(after)
    titles = [f"Step {step}" for step in (before, after) if step is not None]
    kinds = {kind: [classed(tasks.get(rows[0]["dataset"]), rows) for rows in own] for kind, own in found.items()}
    cases = [case for own in kinds.values() for case in own]
    yield tally(found, titles)
    yield _by_class(cases, titles) if dataset else aside("Choose one dataset to see its classes.")

    by_key = {question_key(case.rows[-1]): case for case in cases}
    kinds[SUSPECT] = [by_key[key] for key in suspects(run, after) if key in by_key]
    yield heading("Samples")
    illustrator = Illustrator(tasks, run.locate)
    yield from _samples(kinds, cases, form, lambda case: illustrator.case(case.rows, titles[-len(case.rows) :]))


def _compared_steps(run: StoredRun, steps: Sequence[int], form: Form) -> tuple[int | None, int]:
    """Unless others are chosen, the latest step and the start of its stage, which follow a run as it trains."""
    after = int(form.get("after")) if form.get("after") in map(str, steps) else steps[-1]
    earlier = [step for step in steps if step < after]
    stage_start = run.stage_starts[run.stage_at(after)]
    start = max((step for step in earlier if step <= stage_start), default=min(earlier, default=None))
    usual = "None yet" if start is None else f"{start}" + " (the stage's start)" * (start == stage_start)
    before = form.choice("before", "Before: step", {"": usual} | {str(step): str(step) for step in earlier})
    form.choice("after", "After: step", {"": f"{steps[-1]} (the latest)"} | {str(step): str(step) for step in steps})
    return int(before) if before else start, after


def _by_class(cases: Sequence[Classed], titles: Sequence[str]) -> Markup:
    def link(text: str, label: str, answered: str | None) -> Markup:
        chosen = {"kind": ONE_CLASS, "class": json.dumps([label, answered])}
        return setting(text, chosen, "link", _described(label, answered))

    parts = {"Classes": class_results(cases, titles, link), "Confusion": confusion(cases, titles[-1], link)}
    return element("div", "classes", *(element("div", "", heading(name), *own) for name, own in parts.items() if own))


def _described(label: str, answered: str | None) -> str:
    return f"Labelled {label}" + ("" if answered is None else f", answered {answered}")


def _samples(
    kinds: dict[str, list[Classed]], cases: Sequence[Classed], form: Form, draw: Callable[[Classed], str]
) -> Iterator[str]:
    """Those of one kind, by default the first that has any; or those of a class, the wrong ones first."""
    names = {kind: kind for kind in sorted(kinds, key=lambda kind: not kinds[kind])}
    if form.get("kind") == ONE_CLASS and not form.changed("dataset"):
        form.keep("class", form.get("class"))
        label, answered = json.loads(form.get("class"))
        own = (case for case in cases if label in case.labels and answered in (None, case.answered))
        kinds = kinds | {ONE_CLASS: sorted(own, key=lambda case: is_right(case.rows[-1]))}
        names[ONE_CLASS] = _described(label, answered)
    elif form.changed("before", "after", "dataset") and not kinds.get(form.get("kind")):
        form.forget("kind")
    kind = form.choice("kind", "Show", {kind: f"{name} ({len(kinds[kind])})" for kind, name in names.items()})
    yield form.controls()
    yield aside(SUSPICION) if kind == SUSPECT else ""
    yield form.paged(kinds[kind], draw, "samples")
