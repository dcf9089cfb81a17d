"""The task layout: MetaSpatial's rules."""

import json
import random

import pytest
from helpers import load, write_lines

import mmrl
from mmrl.tasks._rooms import Room
from mmrl.tasks.layout import Layout

OBJECTS = [{"name": name, "size": [1, 1, 1]} for name in "abcd"]
SAMPLE = mmrl.Sample("", "", extra={"room": [5, 5, 3], "objects": OBJECTS, "obstacles": [[4, 4, 5, 5]]})
FAULTLESS = [[0, 0, 0], [1, 0, 0], [0, 0, 1], [3, 3, 0]]


def rewards(task, *responses):
    environment = task.environment(SAMPLE, mmrl.Context("train", None, str))
    steps = [environment.step(own if isinstance(own, str) else json.dumps(own)) for own in responses]
    return environment.reward(), steps


def test_the_worked_example():
    class Rated(Layout):
        def judged(self, sample, plan):
            return 35

    assert rewards(Rated(), [[0, 0, 0], [0.5, 0.5, 0], [2, 2, 0], [4.5, 0, 0]])[0] == pytest.approx(1.117, abs=5e-4)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (FAULTLESS, 1),
        ([*FAULTLESS[:3], [3.5, 3.5, 0]], 0.95),
        ([[4, 4, 0]] * 4, 0.6),
        (FAULTLESS[:3], 0.25),
        ("[[0, 0", 0.05),
        ("", 0),
    ],
)
def test_touching_is_no_fault_and_bad_answers_earn_a_share_of_the_format(response, expected):
    assert rewards(Layout(), response)[0] == pytest.approx(expected)


def test_a_second_turn_sees_the_plan_and_counts_a_little_less():
    total, (first, last) = rewards(Layout(turns=2), [[0, 0, 0]] * 4, FAULTLESS)
    assert total == pytest.approx((0.8 + 0.9 * 1) / 1.9) and first.observation.media and last.observation is None


def test_a_rug_collides_with_nothing_and_the_expert_makes_no_fault():
    rug = {"name": "rug", "size": [2, 2, 0.01], "region": [0, 0, 3, 3]}
    room = Room.of(mmrl.Sample("", "", extra=SAMPLE.extra | {"objects": [rug, *OBJECTS]}))
    assert room.faults([[0, 0, 0], *FAULTLESS]) == (0, 0) == room.faults(room.solved(random.Random(0)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"room": [5, 0, 3]}, "above 0"),
        ({"objects": [{"name": "a", "size": [9, 1, 1]}]}, "does not fit"),
        ({"objects": OBJECTS * 26}, "needs a list"),
    ],
)
def test_a_bad_room_is_named_before_training(change, message):
    with pytest.raises(mmrl.UserError, match=f"row 1.*{message}"):
        load("layout", write_lines("d.jsonl", [{"question": "Place", **SAMPLE.extra, **change}]))
