"""What holds for every task."""

import dataclasses
import functools
import json
import math
import random
from pathlib import Path

import pytest
from helpers import cli_json, load, read_lines, run_cli
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from mmrl.config.schema import TaskSettings
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Size
from mmrl.media.view import Dialect, View
from mmrl.models.loading import FAMILIES
from mmrl.records.fields import jsonable, to_sample
from mmrl.scoring.registry import task_names
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.text import MAX_RESPONSE_CHARACTERS

OPTIONS = {
    "counting": [{"points": True}],
    "grounding": [{"squared": True, "two_images": True}],
    "detection": [{"scoring": "hungarian"}],
    "gui": [{"scoring": "staged"}, {"scoring": "dense", "clicks_only": True}],
    "qa": [
        *({"kind": kind} for kind in ("number", "regression", "estimate", "short", "free", "ocr")),
        *({"scene": scene} for scene in ("detail", "order", "glimpse")),
    ],
    "temporal": [{"clock": True}, {"highlights": True}],
    "ocr": [{"unit": "word"}, {"ignore_case": True, "ignore_separators": True}],
    "extraction": [{"schema": {"type": "object", "required": ["total"]}, "ignore_case": True}],
    "classification": [{"verbatim": True}],
    "jigsaw": [{"rows": 1, "columns": 3, "puzzle": "pair"}, {"rows": 3, "columns": 3}],
    "spy": [{"asks": "clue"}],
    "scene_graph": [{"scoring": "triplets"}],
}
ANSWERED_TASKS = [name for name in task_names() if name not in ("navigation", "web", "layout", "gym", "driving")]
VARIANTS = [(name, json.dumps(options)) for name in ANSWERED_TASKS for options in [{}, *OPTIONS.get(name, [])]]
DIALECTS = [Dialect("unit"), *dict.fromkeys(family.native_dialect for family in FAMILIES.values())]
FRAGMENTS = [
    *"[]{}(),:\"'-.\n \\$",
    *(
        "<think>",
        "</think>",
        "<answer>",
        "</answer>",
        "\\boxed{",
        "<ref>",
        "</ref>",
        "### Step 1:",
        "A",
        "click",
        "None",
    ),
    *(
        '"bbox_2d"',
        '"label"',
        '"action"',
        '"point"',
        '"objects"',
        "null",
        "NaN",
        "1e999",
        "0",
        "7",
        "9" * 400,
        "٣",
        "²",
        "\ud800",
    ),
]
KEYS = st.sampled_from(
    "action point bbox bbox_2d label text x y objects relationships id subject predicate object arguments".split()
)
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["click", "type", "red", "", "1 2 3 4"])
)
VALUES = st.recursive(
    LEAVES | st.lists(LEAVES, min_size=4, max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)
RESPONSES = st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join) | VALUES.map(json.dumps)


@functools.cache
def rubric_of(name, options, style="direct"):
    return Rubric(TaskSettings(task=name, task_options=json.loads(options), style=style))


@functools.cache
def generated(name, options, seed):
    made = rubric_of(name, options).task.generate(random.Random(seed))
    return jsonable({"question": made.question, "answer": made.answer, **made.fields})


def scaled(value, size):
    """A generated answer, as if its 512-pixel picture had this size."""
    if isinstance(value, dict):
        return {key: scaled(item, size) for key, item in value.items() if key != "segmentation"}
    if isinstance(value, list) and value and all(isinstance(item, int | float) for item in value):
        return [item * size[index % 2] / 512 for index, item in enumerate(value)]
    return [scaled(item, size) for item in value] if isinstance(value, list) else value


def sample_of(name, options, seed, size=(512, 512)):
    task, record = rubric_of(name, options).task, dict(generated(name, options, seed))
    record.pop("image_index", None)
    record |= {
        "width": size[0],
        "height": size[1],
        "answer": scaled(record["answer"], size) if task.spatial else record["answer"],
    }
    sample = to_sample(record, 0, ".", "test", 1)
    sample.answer = task.read_answer(sample)
    return sample


@pytest.mark.parametrize(("name", "options"), VARIANTS)
@given(
    seed=st.integers(0, 7),
    size=st.tuples(st.integers(8, 9000), st.integers(8, 9000)),
    shown=st.tuples(st.integers(900, 2000), st.integers(900, 2000)),
    dialect=st.sampled_from(DIALECTS),
    style=st.sampled_from(["direct", "think"]),
)
def test_the_reference_answer_earns_full_reward(name, options, seed, size, shown, dialect, style):
    style = "direct" if "verbatim" in options else style
    rubric, sample = rubric_of(name, options, style), sample_of(name, options, seed, size)
    view = View(dialect, sample.size, Size(*shown))
    terms = rubric.grade(rubric.reference(sample, view), sample, view).terms
    assert terms == pytest.approx(dict.fromkeys(terms, 1), abs=0.025 if rubric.task.spatial else 0)
    assert sample.question in rubric.prompt(sample, view)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
@given(response=RESPONSES, seed=st.integers(0, 3))
@example(response="[30, 30, 10, 10]", seed=0)
@example(response='[{"bbox_2d": [30, 30, 10, 10], "label": ""}]', seed=0)
@example(response='{"action": "click"}', seed=0)
@example(response="9 to 2", seed=0)
def test_no_text_crashes_a_parser_or_earns_a_wild_reward(name, options, response, seed):
    sample = sample_of(name, options, seed)
    graded = rubric_of(name, options).grade(response, sample, View(Dialect(), sample.size))
    assert math.isfinite(graded.reward) and 0 <= graded.terms["accuracy"] <= 1
    logged, task = json.loads(json.dumps(jsonable(graded.prediction), allow_nan=False)), rubric_of(name, options).task
    if logged is not None and (task.spatial or task.timed):  # however poor, it is drawn from a run's files
        task.draw(live := Canvas(), graded.prediction)
        task.draw(stored := Canvas(), task.read_logged(dataclasses.replace(sample, answer=logged)))
        assert stored == live


@pytest.mark.parametrize(("name", "options"), VARIANTS)
@given(answer=VALUES)
def test_any_answer_in_a_record_is_read_or_refused(name, options, answer):
    task = rubric_of(name, options).task
    sample = dataclasses.replace(sample_of(name, options, 0), answer=answer)
    try:
        sample.answer = task.read_answer(sample)
    except ValueError as error:
        assert str(error)
    else:
        assert isinstance(task.reference(sample, View(Dialect(), sample.size)), str)


@pytest.mark.parametrize("name", ANSWERED_TASKS)
def test_repetition_up_to_the_length_limit_earns_little(name):
    """A pattern that backtracks would hang here."""
    sample = sample_of(name, "{}", 1)
    for unit in (
        "[",
        "{'",
        "1,",
        "1 ",
        "9",
        " ",
        "<think>",
        "\\boxed{",
        '"',
        "'",
        "(1,2) ",
        "### Step 1:",
        "$",
        "\\(",
        "[]",
        "<ref>a</ref>",
        "1 to ",
        "1:",
        "1 end",
    ):
        response = unit * (MAX_RESPONSE_CHARACTERS // len(unit))
        assert rubric_of(name, "{}").grade(response, sample, View(Dialect(), sample.size)).reward <= 1


@pytest.mark.parametrize(("name", "options"), [*VARIANTS, ("navigation", "{}"), ("layout", "{}")])
@pytest.mark.slow
def test_generated_data_is_seeded_valid_drawable_and_converts_to_itself(name, options):
    flags = [word for key, value in json.loads(options).items() for word in ("--task-option", f"{key}={value}")]
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert run_cli("data", "make", name, "--n", 4, "--out", folder, "--seed", seed, *flags).code == 0
    first, again, other = ([path.read_bytes() for path in sorted(Path(folder).rglob("*.*"))] for folder in "abc")
    assert first == again != other and len(read_lines("a/data.jsonl")) == 4

    findings = cli_json("data", "check", "--task", name, "--data", "a/data.jsonl", *flags)
    assert (findings["count"], findings["flaws"], findings["warnings"]) == (4, {}, [])
    assert Image.open(findings["sheet"]).width > 1000
    assert run_cli("data", "convert", "--task", name, "--data", "a", "--out", "out/a.jsonl", *flags).code == 0
    assert (
        load(name, "out/a.jsonl", options=json.loads(options)).fingerprint()
        == load(name, "a", options=json.loads(options)).fingerprint()
    )
