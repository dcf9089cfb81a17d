"""A step's rollouts by group, and the kinds of group that are worth looking for."""

import json
from collections.abc import Callable, Sequence

from mmrl.scoring.rollout_log import RolloutLog, is_right, is_unparsed


def teaches(rows: Sequence[RolloutLog]) -> bool:
    """Whether a group gave a gradient."""
    trained = (row for row in rows if not (row.get("dropped") or row.get("masked")))
    return any(row["advantage"] or "step_advantages" in row for row in trained)


OUTCOMES: dict[str, Callable[[Sequence[RolloutLog]], bool]] = {
    "Any": lambda rows: True,
    "Taught something": teaches,
    "Some right, some wrong": lambda rows: len(set(map(is_right, rows))) > 1,
    "All right": lambda rows: all(map(is_right, rows)),
    "All wrong": lambda rows: not any(map(is_right, rows)),
    "Tied": lambda rows: all(row["tied"] for row in rows),
    "Cut off": lambda rows: any(row["truncated"] for row in rows),
    "Unparsed": lambda rows: any(map(is_unparsed, rows)),
}


def groups_of(rows: Sequence[RolloutLog], dataset: str | None = None, outcome: str = "Any") -> list[list[RolloutLog]]:
    """Those that taught something come first."""
    groups: dict[int, list[RolloutLog]] = {}
    for row in rows:
        if dataset in (None, row["dataset"]):
            groups.setdefault(row["group"], []).append(row)
    found = (group for group in groups.values() if OUTCOMES[outcome]([r for r in group if "origin" not in r] or group))
    return sorted(found, key=lambda group: not teaches(group))


def commonest(rows: Sequence[RolloutLog], most: int) -> tuple[list[RolloutLog], list[str]]:
    """One row for each of the commonest predictions, and titles that count them."""
    alike: dict[str, list[RolloutLog]] = {}
    for row in rows:
        alike.setdefault(json.dumps(row["prediction"], sort_keys=True), []).append(row)
    shown = sorted(alike.values(), key=lambda same: (same[0]["prediction"] is None, -len(same)))[:most]
    return [same[0] for same in shown], [f"{len(same)} of {len(rows)} answers" for same in shown]
