"""A record's chosen and rejected responses. Both take one form, as a pair would else teach the form alone."""

from dataclasses import replace
from typing import Any

from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.text import TAG, answer_text, reasoning_text


def pair_of(rubric: Rubric, sample: Sample, view: View) -> tuple[str, str]:
    """A record with `chosen` has both as they stand. Otherwise its `rejected` is written as its gold answer is."""
    if (rejected := sample.extra.get("rejected")) is None or rejected == "":
        raise ValueError("has no 'rejected' response to prefer its answer to")
    if chosen := sample.extra.get("chosen"):
        return _as_given(rubric, chosen, sample, view), _as_given(rubric, rejected, sample, view)
    answer, reasoning = _parts(rubric, rejected, sample, view)
    return rubric.reference(sample, view), rubric.styled(answer, reasoning or sample.extra.get("reasoning", ""))


def _as_given(rubric: Rubric, given: Any, sample: Sample, view: View) -> str:
    if isinstance(given, str) and TAG.search(given) and not _has_places(rubric, answer_text(given)):
        return given.strip()
    return rubric.styled(*_parts(rubric, given, sample, view))


def _parts(rubric: Rubric, given: Any, sample: Sample, view: View) -> tuple[str, str]:
    """Its answer as the model would write it, and its reasoning. Places are in pixels or seconds of the original."""
    reasoning = ""
    if isinstance(given, str) and TAG.search(given):
        given, reasoning = answer_text(given) or "", reasoning_text(given)
    if rubric.is_open or (isinstance(given, str) and not _has_places(rubric, given)):
        return str(given).strip(), reasoning
    label = rubric.task.read_answer(replace(sample, answer=given))
    return rubric.right_answer(replace(sample, answer=label), view), reasoning


def _has_places(rubric: Rubric, answer: Any) -> bool:
    return (rubric.task.spatial or rubric.task.timed) and isinstance(structured(answer), list | dict)
