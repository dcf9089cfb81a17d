"""The tab of scores, curves and rollouts."""

import json
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from mmrl.report.answers import Illustrator
from mmrl.report.curves import curves, diagnoses
from mmrl.report.lines import line_chart
from mmrl.report.page import aside, element, heading
from mmrl.report.progress import progress_table
from mmrl.report.rollouts import OUTCOMES, commonest, groups_of, teaches
from mmrl.runs.progress import progress_by_stage
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.rollout_log import RolloutLog, is_right
from mmrl.scoring.transcript import mean_of_known

from .form import Form, setting
from .panel import empty
from .shelf import Shelf

EVERY_DATASET = {"": "All datasets"}
ANSWERS_PER_VISIT = 4


def scores(shelf: Shelf, form: Form) -> Iterator[str]:
    """A panel of their own, as an interval for AP can take seconds."""
    for run in (runs := shelf.runs()).values():
        yield from [heading(run.name, 3)] * (len(runs) > 1)
        yield progress_table(list(progress_by_stage(run)))
        yield from diagnoses(run)


def overview(shelf: Shelf, form: Form) -> Iterator[str]:
    if not (runs := shelf.runs()):
        yield empty(shelf.absence)
        return
    chosen = [runs[name] for name in (form.ticks("shown", list(runs)) if len(runs) > 1 else runs)]
    yield form.controls()
    yield curves(chosen, shelf.colours) if chosen else aside("Choose a run.")


def rollouts(shelf: Shelf, form: Form) -> Iterator[str]:
    if not (runs := {name: run for name, run in shelf.runs().items() if _last_step(run)}):
        return
    yield heading("Rollouts")
    if form.changed("run"):
        form.forget("step", "dataset", "prompt")
    run = runs[form.choice("run", "Run", list(runs), always=False)]
    yield from _one_prompt(run, form) if form.get("prompt") else _one_step(run, form)


def _last_step(run: StoredRun) -> int:
    return int(run.metrics()[-1]["step"]) if run.metrics() else 0


def _one_step(run: StoredRun, form: Form) -> Iterator[str]:
    sampled = (row for row in reversed(run.metrics()) if not run.stages[row["stage"]].train.imitates)
    taught = (row["step"] for row in sampled if row.get("tied_groups", 1) < 1)
    step = form.number("step", "Step", _last_step(run), next(taught, _last_step(run)), slider=True)
    stage, illustrator = run.stages[run.stage_at(step)], Illustrator(run.tasks_at(step), run.locate)
    trained = {name: name for name, dataset in zip(stage.dataset_names, stage.data, strict=True) if dataset.train}
    dataset = form.choice("dataset", "Dataset", EVERY_DATASET | trained)
    outcome = "Any" if stage.train.imitates else form.choice("outcome", "Outcome", list(OUTCOMES))
    groups = groups_of(run.rollouts("step", step), dataset or None, outcome)
    yield form.controls()

    def case(rows: Sequence[RolloutLog]) -> Markup:
        prompt = json.dumps([rows[0]["dataset"], rows[0]["id"]])
        return illustrator.case(rows, (), setting("Follow this prompt", {"prompt": prompt}, "link"))

    if stage.train.imitates:
        yield aside(f"Step {step} imitates the records' responses, so it has no rollouts.")
        yield form.paged(groups, illustrator.imitation, "samples")
    elif stage.train.objective.distill:
        yield aside(f"Step {step}: every group learned from the teacher.")
        yield form.paged(groups, case, "groups")
    else:
        yield aside(f"Step {step}: {sum(map(teaches, groups))} of these groups taught something, and come first.")
        yield form.paged(groups, case, "groups")


def _one_prompt(run: StoredRun, form: Form) -> Iterator[str]:
    """Each step that sampled answers to it."""
    for name in ("prompt", "step", "dataset", "outcome"):
        form.keep(name, form.get(name))
    dataset, id_ = json.loads(form.get("prompt"))
    visits = {
        step: own
        for step, rows in run.rollouts_of(dataset, id_).items()
        if not run.stages[run.stage_at(step)].train.imitates and (own := [row for row in rows if "origin" not in row])
    }
    yield form.controls()
    yield setting("Back to the step", {"prompt": ""}, "back")

    def visit(step: int) -> Markup:
        rows, illustrator = visits[step], Illustrator(run.tasks_at(step), run.locate)
        tally = element(
            "div", "", heading(f"Step {step}", 3), aside(f"{sum(map(is_right, rows))} of {len(rows)} right")
        )
        cards = map(illustrator.answer, *commonest(rows, ANSWERS_PER_VISIT))
        return element("section", "case", tally, element("div", "answers", *cards))

    means = {step: mean_of_known(row["reward"] for row in rows) for step, rows in visits.items()}
    if points := [(step, mean) for step, mean in means.items() if mean is not None]:
        first = min(visits)
        asked = Illustrator(run.tasks_at(first), run.locate).asked(visits[first][0])
        chart = element(
            "div", "charts large", line_chart("This prompt's mean reward", ("Step", "reward"), {"": points})
        )
        yield element("section", "case followed", asked, chart if points[1:] else aside("Only one step drew it."))
    yield form.paged(list(visits), visit, "visits")
