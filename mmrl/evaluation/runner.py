"""`mmrl eval`: a model, and perhaps a baseline, on a benchmark or the user's data."""

import dataclasses
import re
from functools import partial
from pathlib import Path

from mmrl import files
from mmrl.datasets.dataset import Dataset
from mmrl.datasets.loading import load_dataset
from mmrl.evaluation.asking import Respondent
from mmrl.evaluation.overrides import Overrides
from mmrl.evaluation.scores import Scores, subgroups, summarise
from mmrl.evaluation.target import Target
from mmrl.models.loading import choose_device
from mmrl.models.manifest import manifest_of, short_name
from mmrl.parallel.team import Team, joined
from mmrl.report.answers import Illustrator
from mmrl.report.evaluation import write_evaluation_report
from mmrl.rollout.environment import InteractiveTask
from mmrl.scoring.answer_row import answer_row
from mmrl.scoring.transcript import Transcript, turn_summary


def run_evaluation(model: str, target: Target, baseline: str | None, overrides: Overrides, out: Path) -> Scores:
    manifest = manifest_of(model)
    ours = Respondent.of(model, target.task, target.task_options, overrides, manifest, out / "views")
    theirs = ours.baseline(baseline, manifest) if baseline else None
    dataset = load_dataset(target.source, ours.rubric.task, purpose="eval", deadline=ours.media.decode_seconds)
    subgroups(dataset.samples, target.group_by)
    for respondent in filter(None, (ours, theirs)):
        respondent.check(dataset.samples)

    with joined(choose_device(ours.model)) as (team, *_):
        path, transcripts = _respond(ours, model, target, dataset, out, team)
        their_transcripts = _respond(theirs, str(baseline), target, dataset, out, team)[1] if theirs else []
    grades = list(map(ours.grade, dataset.samples, transcripts))
    their_grades = list(map(theirs.grade, dataset.samples, their_transcripts)) if theirs else []
    predictions, rewards = [grade.prediction for grade in grades], [grade.terms["accuracy"] for grade in grades]
    their_predictions = [grade.prediction for grade in their_grades] or None
    scores = summarise(ours.rubric.task, dataset, predictions, rewards, their_predictions, target)
    scores.predictions, scores.report = str(path), str(path.with_suffix(".report.html"))
    if ours.harness.loop.max_turns > 1:
        scores.episodes = turn_summary(transcripts)
    if team.is_main:
        files.write_versioned(path.with_suffix(".scores.json"), dataclasses.asdict(scores))
        row = partial(answer_row, target.name, ours.rubric.task)
        is_interactive = isinstance(ours.rubric.task, InteractiveTask)  # its later screens are in the episodes
        shown = [
            dataclasses.replace(s, images=s.images[:1], image_index=None) if is_interactive else s
            for s in dataset.samples
        ]
        write_evaluation_report(
            Path(scores.report),
            f"{model} on {target.name}" + (f", against {baseline}" if baseline else ""),
            scores,
            list(map(row, shown, transcripts, grades)),
            list(map(row, shown, their_transcripts, their_grades)),
            Illustrator({target.name: ours.rubric.task}),
        )
    return scores


def _respond(
    respondent: Respondent, name: str, target: Target, dataset: Dataset, out: Path, team: Team
) -> tuple[Path, list[Transcript]]:
    path = out / re.sub(
        r"[^\w.+-]+", "_", f"{short_name(name)}-{target.name}-{respondent.fingerprint(dataset.samples)}.jsonl"
    )
    return path, respondent.respond(dataset.samples, path, team)
