"""`mmrl data sample`: a model's right responses, as records to imitate."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from mmrl import files
from mmrl.config.schema import OPEN_TASK
from mmrl.datasets.conversion import as_records
from mmrl.errors import UserError
from mmrl.evaluation.asking import Asking, asking_for
from mmrl.evaluation.engines import Engines
from mmrl.evaluation.eval_model import EvalModel
from mmrl.evaluation.job import Job
from mmrl.evaluation.responses import respond, responses_file
from mmrl.evaluation.setting_up import set_up
from mmrl.models.loading import choose_device
from mmrl.ownership import Ledger
from mmrl.parallel.world import World, joined
from mmrl.records.sample import IMAGE_MARK, Sample
from mmrl.scoring.task import Task
from mmrl.scoring.text import reasoning_text
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.stats.sampled import verdicts

DESCRIBE = "Describe this in detail."
DESCRIBED = "A picture shows this: {}\n\n{}"
LEAST_SUPPORT = 0.75  # a description counts if more than this share of the answers from it are right


@dataclass(frozen=True)
class Filtered:
    count: int  # of the records that were asked
    solved: int
    written: int
    pass_rate: float
    warnings: list[str]
    out: str
    unsolved: str
    pairs: str


class Attempt(NamedTuple):
    transcript: Transcript
    is_right: bool
    prediction: Any = None

    @property
    def length(self) -> int:
        return sum(len(exchange.response) for exchange in self.transcript.exchanges)


def run_filtering(job: Job, reasoner: Asking | None, keep: int, out: Path, unsolved: Path, pairs: Path) -> Filtered:
    samples, task, warnings = job.dataset.samples, job.asking.rubric.task, list[str]()
    with joined(choose_device(job.asking.model)) as (world, *_):
        if reasoner:
            attempts = _through_descriptions(job.asking, reasoner, samples, world, warnings)
        else:
            attempts = _attempts(job.asking, samples, world, warnings)
    thinks = (reasoner or job.asking).rubric.thinks
    records = as_records(samples, task, out)
    kept = [list(_kept(record, own, keep, thinks)) for record, own in zip(records, attempts, strict=True)]
    if world.is_main:
        Ledger.in_cache().write(out, (files.json_line(record) for own in kept for record in own))
        Ledger.in_cache().write(unsolved, (files.json_line(r) for r, own in zip(records, kept, strict=True) if not own))
        sides = (_pair(task, *own) for own in zip(samples, attempts, strict=True))
        paired = (record | own for record, own in zip(records, sides, strict=True) if own)
        Ledger.in_cache().write(
            pairs, (files.json_line({k: v for k, v in own.items() if k != "corrected"}) for own in paired)
        )
    if not any(kept):
        warnings.append("No response was right and whole, so there is nothing to imitate.")
    rate = fmean(attempt.is_right for own in attempts for attempt in own) if any(attempts) else 0.0
    return Filtered(
        len(samples), sum(map(bool, kept)), sum(map(len, kept)), rate, warnings, *map(str, (out, unsolved, pairs))
    )


def supported(by_description: Sequence[Sequence[Attempt]]) -> list[Attempt]:
    """SOPHIA's filter: an answer from a description that often misleads may be right by luck."""
    return [one for own in by_description if fmean(one.is_right for one in own) > LEAST_SUPPORT for one in own]


def _attempts(asking: Asking, samples: Sequence[Sample], world: World, warnings: list[str]) -> list[list[Attempt]]:
    model = _set_up(asking)
    warnings += model.make_room_for(samples)
    transcripts = _responses(model, samples, world)
    answers, tries = model.graded(samples, transcripts), model.draws.samples
    warnings += answers.troubles(f"{model.where.name}'s", model.rubric.is_open)
    rights = verdicts(answers, [model.rubric.metrics(draw.grades, samples) for draw in answers.draws])
    said = [[draw.grades[n].logged_prediction for draw in answers.draws] for n in range(len(samples))]
    return [list(map(Attempt, transcripts[n * tries : (n + 1) * tries], own, said[n])) for n, own in enumerate(rights)]


def _through_descriptions(
    asking: Asking, reasoner: Asking, samples: Sequence[Sample], world: World, warnings: list[str]
) -> list[list[Attempt]]:
    """The model describes each picture several times, and the reasoner answers from each description alone."""
    if blank := next((sample for sample in samples if not sample.files or sample.history), None):
        raise UserError(f"{blank.where}: --reasoner needs one question, about pictures or a clip")
    freely = asking.overrides.model_copy(update={"style": "direct", "template": "{question}", "tools": ["none"]})
    describing = asking_for(asking.where, OPEN_TASK, {}, freely.model_copy(update={"system": None}), draws=asking.draws)
    shown = [replace(sample, question=DESCRIBE, answer=None, options=()) for sample in samples]
    texts = [said.response.strip() for said in _responses(_set_up(describing), shown, world)]
    tries, blind = asking.draws.samples, []
    for number, text in enumerate(texts):
        sample = samples[number // tries]
        asked = sample.question or asking.rubric.task.default_question
        question = DESCRIBED.format(text, asked).replace(IMAGE_MARK, "")
        blind.append(replace(sample, id=f"{sample.id}/{number % tries}", question=question, images=(), video=None))
    attempts = _attempts(reasoner, blind, world, warnings)
    return [supported(attempts[start : start + tries]) for start in range(0, len(attempts), tries)]


def _set_up(asking: Asking) -> EvalModel:
    return set_up(asking, files.cache_folder() / "probes" / "views")


def _responses(model: EvalModel, samples: Sequence[Sample], world: World) -> list[Transcript]:
    """They are kept in the cache with a probe's, so that either command can use the other's."""
    folder = files.cache_folder() / "probes"
    model.check(samples)
    with closing(Engines(world, folder)) as engines:
        return respond(model, samples, responses_file(model, folder / "answers", samples), engines)


def _whole(attempts: Sequence[Attempt], is_right: bool) -> list[Attempt]:
    """The shortest first."""
    whole = (one for one in attempts if not any(e.truncated or e.error for e in one.transcript.exchanges))
    return sorted((one for one in whole if one.is_right == is_right), key=lambda one: one.length)


def _kept(record: dict[str, Any], attempts: Sequence[Attempt], keep: int, thinks: bool) -> Iterator[dict[str, Any]]:
    """The record with each of its shortest right responses. Its own label stays the answer."""
    solutions: list[dict[str, Any]] = []
    for attempt in _whole(attempts, is_right=True):
        *calls, last = attempt.transcript.exchanges
        parts = {"reasoning": reasoning_text(last.response), "tool_calls": list(map(_as_recorded, calls))}
        solution = {key: value for key, value in parts.items() if value}
        if solution not in solutions and ("reasoning" in solution or not thinks):
            solutions.append(solution)
    for number, solution in enumerate(solutions[:keep]):
        yield record | solution | {"id": f"{record['id']}/{number}" if number else record["id"]}


def _pair(task: Task[Any], sample: Sample, attempts: Sequence[Attempt]) -> dict[str, str] | None:
    """Its shortest right response, and a wrong one of middling length."""
    reasoned = [one for one in attempts if reasoning_text(one.transcript.response)] or attempts
    sides = ((_side(task, sample, one) for one in _whole(reasoned, is_right)) for is_right in (True, False))
    right, wrong = (list(filter(None, own)) for own in sides)
    return {"chosen": right[0], "rejected": wrong[len(wrong) // 2]} if right and wrong else None


def _side(task: Task[Any], sample: Sample, attempt: Attempt) -> str | None:
    """With any places in pixels or seconds of the original, as a record has them."""
    if not attempt.transcript.is_plain_answer:
        return None
    if not (task.spatial or task.timed):
        return attempt.transcript.response.strip()
    try:
        task.read_answer(replace(sample, answer=attempt.prediction))
    except ValueError:
        return None
    answer, reasoning = json.dumps(attempt.prediction, ensure_ascii=False), reasoning_text(attempt.transcript.response)
    return f"<think>{reasoning}</think><answer>{answer}</answer>" if reasoning else answer


def _as_recorded(exchange: Exchange) -> dict[str, Any]:
    """A tool call in the original's pixels and seconds, so that any model can imitate it."""
    call, reasoning = exchange.call or {}, reasoning_text(exchange.response)
    arguments = call.get("arguments", call)
    if regions := [view["region"] for view in exchange.views if "region" in view and call["tool"] == "zoom"]:
        arguments = {"bbox": regions[0]} | {key: call[key] for key in ("source",) if key in call}
    return {"tool": call["tool"], **arguments, **({"reasoning": reasoning} if reasoning else {})}
