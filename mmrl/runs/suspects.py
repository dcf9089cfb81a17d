"""Held-out samples whose labels a run's evaluations keep contradicting."""

from collections.abc import Sequence

from mmrl.runs.logged_answers import question_key
from mmrl.runs.metrics import main_scores
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.rollout_log import MetricsRow, RolloutLog, is_right
from mmrl.scoring.rubric import Grade
from mmrl.stats.probe import suspicion

EVALUATIONS = 4  # the latest up to a step
NEARLY_AS_GOOD = 0.8  # as the last of them: a weaker model agrees with a wrong label by chance
LEAST_SUSPICION = 0.75


def suspects(run: StoredRun, step: int) -> list[str]:
    """Their `question_key`s, ranked as by `mmrl data probe`."""
    steps = [row["step"] for row in run.evaluations() if row["step"] <= step][-EVALUATIONS:]
    evaluations = [run.rollouts("eval", at) for at in steps]
    rights = [sum(map(is_right, rows)) for rows in evaluations]
    trusted = (rows for rows, right in zip(evaluations, rights, strict=True) if right >= NEARLY_AS_GOOD * rights[-1])
    answers: dict[str, list[RolloutLog]] = {}
    for row in (row for rows in trusted for row in rows):
        answers.setdefault(question_key(row), []).append(row)
    learned = _learned(next(row for row in run.evaluations() if row["step"] == steps[-1]))
    contradicted = {key: rows for key, rows in answers.items() if rows[1:] and not is_right(rows[-1])}
    rated = {key: _suspicion(rows) for key, rows in contradicted.items() if rows[0]["dataset"] in learned}
    return sorted((key for key in rated if rated[key] >= LEAST_SUSPICION), key=lambda key: -rated[key])


def _learned(row: MetricsRow) -> set[str]:
    """The datasets whose score is halfway from the constant answer's to 1. A weaker model is no witness."""
    scores = {key.split("/")[1]: score for key, score in main_scores(row).items()}
    return {name for name, score in scores.items() if score >= (1 + (row.get(f"constant/{name}") or 0)) / 2}


def _suspicion(rows: Sequence[RolloutLog]) -> float:
    return suspicion([Grade(row["prediction"], row["terms"], row["reward"]) for row in rows])
