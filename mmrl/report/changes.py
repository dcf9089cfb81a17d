"""Two sets of answers to the same questions: which were fixed, and which broken."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

from markupsafe import Markup

from mmrl.report.answers import Illustrator, key_to
from mmrl.report.page import aside, element, heading
from mmrl.runs.logged_answers import question_key
from mmrl.scoring.rollout_log import RolloutLog, is_right
from mmrl.scoring.rubric import CORRECT

KINDS = {(False, True): "Fixed", (True, False): "Broken", (False, False): "Still wrong", (True, True): "Still right"}
EXAMPLES = 4
Item = TypeVar("Item")
Changes = Mapping[str, Sequence[Sequence[RolloutLog]]]


def changes(before: Sequence[RolloutLog], after: Sequence[RolloutLog]) -> Changes:
    """The answers by kind of change. Samples without an earlier answer are only "Wrong" or "Right"."""
    earlier = {question_key(row): row for row in before}
    matched = [(earlier.get(question_key(row)), row) for row in after]
    pairs, new = [(old, row) for old, row in matched if old], [row for old, row in matched if not old]
    changed = {kind: [pair for pair in pairs if tuple(map(is_right, pair)) == rights] for rights, kind in KINDS.items()}
    unpaired = {kind: [[row] for row in new if is_right(row) == (kind == "Right")] for kind in ("Wrong", "Right")}
    return {**(changed if pairs else {}), **(unpaired if new else {})}


def spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    """At most `most` items, evenly spaced, as the first ones may all be of one class."""
    return items[:: math.ceil(len(items) / most) or 1]


def tally(found: Changes, titles: Sequence[str]) -> Markup:
    """The counts, and what they cover. `titles` name the two sets of answers."""
    counts = (element("div", "", element("strong", "", str(len(rows))), kind.lower()) for kind, rows in found.items())
    datasets = sorted({rows[0]["dataset"] for cases in found.values() for rows in cases} - {""})
    compared = f"{titles[-1]} against {titles[0].lower()}" if "Fixed" in found else titles[-1]
    covered = ", on ".join(filter(None, (compared, ", ".join(datasets))))
    rule = f"An answer counts as right from a task reward of {CORRECT}."
    return element("div", "tally", *counts) + aside(f"{covered}. {rule}")


def examples(found: Changes, illustrator: Illustrator, titles: Sequence[str]) -> list[str]:
    """A few of each kind, spread over the data."""
    parts: list[str] = []
    for kind, cases in found.items():
        if cases and (kind != "Still right" or not parts):
            shown = spread(cases, EXAMPLES)
            parts.append(heading(f"{kind}: {len(shown)} of {len(cases)}", 3))
            parts += [illustrator.case(rows, titles[-len(rows) :]) for rows in shown]
    return [tally(found, titles), key_to(parts), *parts]
