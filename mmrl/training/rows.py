"""The rows of a run's rollout files, and a step's metrics from them."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any

from mmrl.datasets.records import jsonable
from mmrl.datasets.sample import Sample
from mmrl.scoring.rubric import Grade
from mmrl.scoring.transcript import Transcript

Row = dict[str, Any]


def answer_row(dataset: str, sample: Sample, transcript: Transcript, grade: Grade) -> Row:
    clip = sample.video
    return {
        "dataset": dataset,
        "id": sample.id,
        "images": [image.path for image in sample.images],
        **({"video": {"path": clip.path, "span": list(clip.span), "fps": clip.fps}} if clip else {}),
        "question": sample.question,
        "answer": jsonable(sample.answer),
        **transcript.as_row(),
        "prediction": grade.logged_prediction,
        "reward": grade.reward,
        "terms": grade.terms,
    }


def step_summary(all_rows: list[Row], several_turns: bool) -> Row:
    """Of the policy's own rollouts. Those with an `origin` were given to it, or are there to compare with."""
    rows = [row for row in all_rows if "origin" not in row]
    terms = dict.fromkeys(name for row in rows for name in row["terms"])
    summary = {
        "reward": _mean(row["reward"] for row in rows),
        **{f"reward/{name}": _mean(row["terms"].get(name) for row in rows) for name in terms},
        "missing_rewards": sum(row["reward"] is None for row in rows),
        "tied_groups": fmean({row["group"]: row["tied"] for row in rows}.values()),
        "unparsed": fmean(row["prediction"] is None for row in rows),
        "truncated": fmean(row["truncated"] for row in rows),
        "completion_tokens": sum(row["sampled_tokens"] for row in all_rows),
    }
    if shuffled := [row["terms"]["accuracy"] for row in all_rows if row.get("origin") == "shuffled"]:
        summary["shuffled_accuracy"] = _mean(shuffled)
    if replayed := sum(row.get("origin") == "replay" for row in all_rows):
        summary["replayed"] = replayed
    return summary | (turn_summary([Transcript.from_row(row) for row in rows]) if several_turns else {})


def turn_summary(transcripts: list[Transcript]) -> Row:
    working = [transcript for transcript in transcripts if transcript.ending != "failed"]
    attempts = [[e for e in transcript.exchanges if e.call or e.error] for transcript in working]
    return {
        "turns": _mean(len(transcript.exchanges) for transcript in working),
        "tool_use": _mean(any("tool" in (e.call or ()) for e in own) for own in attempts),
        "tool_errors": _mean(bool(exchange.error) for own in attempts for exchange in own) or 0.0,
        "over_turn": _mean(transcript.ending == "over_turn" for transcript in working),
        "failed_episodes": len(transcripts) - len(working),
    }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
