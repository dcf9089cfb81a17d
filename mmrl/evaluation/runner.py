"""`mmrl eval`: a model, and perhaps a baseline, on a benchmark or the user's data."""

import dataclasses
import re
from pathlib import Path

from mmrl import files
from mmrl.datasets.dataset import Dataset
from mmrl.datasets.loading import load_dataset
from mmrl.evaluation.asking import Respondent
from mmrl.evaluation.overrides import Overrides
from mmrl.evaluation.scores import Scores, subgroups, summarise
from mmrl.evaluation.target import Target
from mmrl.models.loading import choose_device
from mmrl.models.manifest import Manifest, model_location, read_manifest
from mmrl.parallel.team import Team, joined
from mmrl.parallel.watchdog import watched
from mmrl.scoring.transcript import Transcript, turn_summary


def run_evaluation(model: str, target: Target, baseline: str | None, overrides: Overrides, out: Path) -> Scores:
    ours = Respondent.of(model, target.task, target.task_options, overrides, Manifest(), out / "views")
    theirs = None
    if baseline:  # one that mmrl has not trained gets our prompt and limits, so that only the weights differ
        manifest = read_manifest(model_location(model)) or Manifest()
        theirs = Respondent.of(
            baseline, target.task, ours.rubric.settings.task_options, overrides, manifest, ours.views
        )
        if type(theirs.family) is type(ours.family) and not read_manifest(theirs.model.name):
            theirs.family.dialect = ours.family.dialect
    dataset = load_dataset(target.source, ours.rubric.task, purpose="eval", deadline=ours.media.decode_seconds)
    subgroups(dataset.samples, target.group_by)
    for respondent in filter(None, (ours, theirs)):
        respondent.check(dataset.samples)

    with watched() as watchdog, joined(choose_device(ours.model), watchdog) as (team, _):
        path, transcripts = _respond(ours, model, target, dataset, out, team)
        their_transcripts = _respond(theirs, str(baseline), target, dataset, out, team)[1] if theirs else []
    grades = list(map(ours.grade, dataset.samples, transcripts))
    their_predictions = (
        [g.prediction for g in map(theirs.grade, dataset.samples, their_transcripts)] if theirs else None
    )
    predictions, rewards = [grade.prediction for grade in grades], [grade.terms["accuracy"] for grade in grades]
    scores = summarise(ours.rubric.task, target, dataset, predictions, rewards, their_predictions)
    scores.predictions = str(path)
    if ours.harness.loop.max_turns > 1:
        scores.episodes = turn_summary(transcripts)
    if team.is_main:
        files.write_versioned(path.with_suffix(".scores.json"), dataclasses.asdict(scores))
    return scores


def _respond(
    respondent: Respondent, name: str, target: Target, dataset: Dataset, out: Path, team: Team
) -> tuple[Path, list[Transcript]]:
    short = Path(name).resolve().parent.name if Path(name).name == "final" else Path(name).resolve().name
    path = out / re.sub(r"[^\w.+-]+", "_", f"{short}-{target.name}-{respondent.fingerprint(dataset.samples)}.jsonl")
    return path, respondent.respond(dataset.samples, path, team)
