"""The rows of a run's rollout files, and a step's metrics from them."""

from statistics import fmean
from typing import Any

from mmrl.datasets.records import jsonable
from mmrl.datasets.sample import Sample
from mmrl.scoring.rubric import Grade
from mmrl.scoring.transcript import Transcript, mean_of_known, turn_summary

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
        "reward": mean_of_known(row["reward"] for row in rows),
        **{f"reward/{name}": mean_of_known(row["terms"].get(name) for row in rows) for name in terms},
        "missing_rewards": sum(row["reward"] is None for row in rows),
        "tied_groups": fmean({row["group"]: row["tied"] for row in rows}.values()),
        "unparsed": fmean(row["prediction"] is None or Transcript.from_row(row).has_unread_action for row in rows),
        "truncated": fmean(row["truncated"] for row in rows),
        "completion_tokens": sum(row["sampled_tokens"] for row in all_rows),
    }
    if shuffled := [row["terms"]["accuracy"] for row in all_rows if row.get("origin") == "shuffled"]:
        summary["shuffled_accuracy"] = mean_of_known(shuffled)
    if replayed := sum(row.get("origin") == "replay" for row in all_rows):
        summary["replayed"] = replayed
    return summary | (turn_summary([Transcript.from_row(row) for row in rows]) if several_turns else {})
