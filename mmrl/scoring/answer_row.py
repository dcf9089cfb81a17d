"""An answer as a run stores it, and as reports and the demo show it."""

from collections.abc import Sequence
from typing import Any

from mmrl.datasets.records import jsonable
from mmrl.datasets.sample import Sample
from mmrl.media.video import Clip
from mmrl.scoring.rubric import CORRECT, Grade
from mmrl.scoring.transcript import Transcript

Row = dict[str, Any]


def question_row(dataset: str, sample: Sample) -> Row:
    clip = sample.video
    return {
        "dataset": dataset,
        "id": sample.id,
        "images": [image.path for image in sample.images],
        **({} if sample.image_index is None else {"image_index": sample.image_index}),
        **({"video": {"path": clip.path, "span": list(clip.span), "fps": clip.fps}} if clip else {}),
        "question": sample.question,
        **({"options": list(sample.options)} if sample.options else {}),
        "answer": jsonable(sample.answer),
    }


def answer_row(dataset: str, sample: Sample, transcript: Transcript, grade: Grade) -> Row:
    graded = {"prediction": grade.logged_prediction, "reward": grade.reward, "terms": grade.terms}
    return question_row(dataset, sample) | transcript.as_row() | graded


def clip_of(row: Row, span: Sequence[float] | None = None) -> Clip:
    """Of a row with a video; or another span of that."""
    start, end = span or row["video"]["span"]
    return Clip(row["video"]["path"], start, end, row["video"]["fps"])


def is_right(row: Row) -> bool:
    return bool((row["terms"]["accuracy"] or 0) >= CORRECT)


def is_unparsed(row: Row) -> bool:
    return row["prediction"] is None or Transcript.from_row(row).has_unread_action
