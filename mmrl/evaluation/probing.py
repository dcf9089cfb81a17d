"""`mmrl data probe`: a model's pass rate on each record, before any training."""

import itertools
from contextlib import closing
from dataclasses import asdict
from statistics import fmean
from typing import Any

from mmrl import files
from mmrl.datasets.conversion import as_records
from mmrl.datasets.dataset import MEDIA_COLUMNS
from mmrl.evaluation.attention import attends, check_attention
from mmrl.evaluation.engines import Engines
from mmrl.evaluation.job import Job, settings_of
from mmrl.evaluation.probe_files import Probe, ProbeFiles
from mmrl.evaluation.responses import respond, responses_file
from mmrl.evaluation.setting_up import set_up
from mmrl.models.loading import choose_device
from mmrl.ownership import Ledger
from mmrl.parallel.world import joined
from mmrl.records.fields import jsonable
from mmrl.records.sample import Sample
from mmrl.report.answers import Illustrator
from mmrl.report.probe import MOST_SHOWN, write_probe_page
from mmrl.scoring.rollout_log import answer_row
from mmrl.stats.probe import outcomes


def run_probe(job: Job, paths: ProbeFiles, reads_attention: bool) -> Probe:
    folder, samples = files.cache_folder() / "probes", job.dataset.samples  # so mended labels need no new answers
    model, task, tries = set_up(job.asking, folder / "views"), job.asking.rubric.task, job.asking.draws.samples
    warnings = model.make_room_for(samples)
    model.check(samples)
    if reads_attention:
        check_attention(model, samples)
    with joined(choose_device(model.model)) as (world, *_), closing(Engines(world, folder)) as engines:
        transcripts = respond(model, samples, responses_file(model, folder / "answers", samples), engines)
    answers = model.graded(samples, transcripts)
    found = outcomes(model.rubric, answers, samples)
    attention: list[dict[str, bool]] = [{}] * len(samples)
    if reads_attention and world.is_main:
        attention = [{"attends": own} for own in attends(model, samples, [t.response for t in transcripts[::tries]])]
    is_kept = [outcome.teaches and all(own.values()) for outcome, own in zip(found, attention, strict=True)]
    doubted = (index for index, outcome in enumerate(found) if outcome.pass_rate < 0.5 and outcome.suspicion)
    suspects = sorted(doubted, key=lambda index: -found[index].suspicion)[:MOST_SHOWN]
    probe = Probe(
        count=len(samples),
        answers_per_sample=tries,
        pass_rate=fmean(outcome.pass_rate for outcome in found),
        always_right=fmean(outcome.pass_rate == 1 for outcome in found),
        never_right=fmean(outcome.pass_rate == 0 for outcome in found),
        tied_groups=fmean(outcome.ties for outcome in found),
        kept=sum(is_kept),
        suspects=[samples[index].id for index in suspects],
        warnings=[*answers.troubles("the model's", model.rubric.is_open), *warnings],
        settings=settings_of(model, samples),
        out=str(paths.records),
        filtered=str(paths.filtered),
        page=str(paths.page),
    )
    if world.is_main:
        rows = zip(as_records(samples, task, paths.records), samples, found, attention, strict=True)
        lines = [files.json_line(record | _columns(sample) | asdict(one) | own) for record, sample, one, own in rows]
        Ledger.in_cache().write(paths.records, lines)
        Ledger.in_cache().write(paths.filtered, itertools.compress(lines, is_kept))
        name, draws = job.target.name, answers.draws
        cases = [
            [answer_row(name, task, samples[index], draw.transcripts[index], draw.grades[index]) for draw in draws]
            for index in suspects
        ]
        title = f"{model.where.name} on {name}"
        write_probe_page(paths.page, title, probe.summary(), probe.warnings, cases, Illustrator({name: task}))
    return probe


def _columns(sample: Sample) -> dict[str, Any]:
    """As they were given, for the reward functions that read them."""
    return {key: jsonable(value) for key, value in (sample.columns or {}).items() if key not in ("id", *MEDIA_COLUMNS)}
