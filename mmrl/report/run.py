"""The report of a finished run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mmrl.report.answers import Illustrator, key_to
from mmrl.report.changes import changes, examples
from mmrl.report.curves import curves, diagnoses, time_by_phase
from mmrl.report.evaluation import score_tables
from mmrl.report.page import aside, heading, notice, paragraph, write_page
from mmrl.report.rollouts import groups_of
from mmrl.runs.best import better_checkpoint
from mmrl.runs.dataset_verdicts import dataset_verdicts
from mmrl.runs.stored_run import StoredRun

if TYPE_CHECKING:
    from mmrl.stats.scores import Gain, Scores

GROUPS = 2


def write_run_report(run: StoredRun, gains: Sequence["Gain"], tests: Mapping[str, "Scores"]) -> None:
    metrics, last = run.metrics(), run.metrics()[-1]["step"]
    stages = ", then ".join(f"{stage.train.steps} steps of {stage.train.method}" for stage in run.stages)
    parts: list[str] = [aside(f"{run.stages[0].model.name}: {stages}.")]
    better = better_checkpoint(run.folder.path)
    faults = [*map(notice, filter(None, [better])), *diagnoses(run)]
    parts += faults or [paragraph("No known fault was found in the metrics.")]
    parts += map(paragraph, run.folder.edits())
    if gains:
        parts += [heading("Before and after"), aside("Greedy answers on held-out samples, with 95% intervals.")]
    for gain in gains:
        title = f"{gain.dataset}, {gain.scores.count} samples{' (the last stage alone)' if gain.since else ''}"
        parts += [heading(title, 3), *score_tables(gain.scores, f"step {last}", f"step {gain.since}")]
    for name, scores in tests.items():
        parts += [heading(f"Test set of {name}, {scores.count} samples"), *score_tables(scores, f"step {last}", "")]
    if verdicts := dataset_verdicts(metrics):
        parts += [heading("What each dataset did"), *map(paragraph, verdicts)]
    parts += [heading("Curves"), curves([run]), heading("Time by phase"), time_by_phase(metrics)]

    if after := run.rollouts("eval", last):
        since = max((gain.since or 0 for gain in gains), default=0)
        found = changes(run.rollouts("eval", since), after)
        parts.append(heading("Held-out examples"))
        parts += examples(found, Illustrator(run.tasks_at(last), run.locate), [f"Step {since}", f"Step {last}"])
    if not run.stages[-1].train.imitates:
        groups = groups_of(run.rollouts("step", last))[:GROUPS]
        cases = list(map(Illustrator(run.tasks_at(last), run.locate).case, groups))
        parts += [heading("Rollouts of the last step"), key_to(cases), *cases]
    write_page(run.folder.report, "run", f"Run {run.name}", parts, run.folder.ledger)
