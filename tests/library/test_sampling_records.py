"""`mmrl data sample`: from a model's right responses to records that SFT and DPO read."""

import itertools
import json
from pathlib import Path

import pytest
from helpers import cli_json, load, noise_image, read_lines, run_cli, tiny_config, write_lines
from servers import scripted_server

import mmrl
from mmrl.evaluation.filtering import Attempt, supported


def thought(reasoning, answer):
    return f"<think>{reasoning}</think><answer>{answer}</answer>"


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def records():
    rows = [
        {"id": name, "question": name, "answer": 3, "image": str(noise_image("a.png"))} for name in ("easy", "hard")
    ]
    return write_lines("d.jsonl", rows)


def test_the_shortest_right_reasoning_is_kept_and_trains(server, records):
    said = itertools.cycle([thought("one two three", 3), thought("x", 4), thought("three", 3), thought("", 3)])
    server.answer = lambda text: next(said) if "easy" in text else thought("many", 9)
    options = "--task=counting", f"--data={records}", "--out=out/kept.jsonl", "--style=think", "--batch-size=1"
    found = cli_json("data", "sample", server.url, *options, "--samples=4", "--keep=3")
    assert (found["count"], found["solved"], found["written"], found["pass_rate"]) == (2, 1, 2, 3 / 8)
    kept = read_lines("out/kept.jsonl")
    assert [(row["id"], row["reasoning"], row["answer"]) for row in kept] == [
        ("easy", "three", 3),
        ("easy/1", "one two three", 3),
    ]
    assert "rejected" not in kept[0] and [s.id for s in load("counting", found["unsolved"]).samples] == ["hard"]
    data = [{"task": "counting", "train": found["pairs"], "style": "think"}]
    mmrl.train(tiny_config(data=data, train={"method": "mpo", "steps": 1}, rollout={"max_new_tokens": 64}))
    responses = {row["response"] for row in read_lines("run/rollouts/step-000001.jsonl")}
    assert responses == {thought("three", 3), thought("x", 4)}


def test_tool_calls_are_kept_in_the_original_s_pixels_and_seconds(showcase):
    for name, calls in (
        ("look", [{"tool": "zoom", "bbox": [0, 160, 180, 400]}, {"tool": "zoom", "bbox": [30, 200, 120, 360]}]),
        ("peek", [{"tool": "frames", "start": 4, "end": 8}]),
    ):
        rows = [row | {"tool_calls": None} for row in read_lines(showcase / f"{name}.jsonl")]
        source = {"path": str(write_lines("d.jsonl", rows)), "images": str(showcase)}
        tools = [calls[0]["tool"]]
        mmrl.sample(showcase / "taught", source, f"{name}.jsonl", task="qa", samples=2, temperature=0.01, tools=tools)
        assert [sample.extra["tool_calls"] for sample in load("qa", f"{name}.jsonl").samples] == [calls]


def test_sophia_s_worked_example():
    def attempts(right, shortest):
        return [Attempt(shortest + number, number < right) for number in range(8)]

    kept = supported([attempts(8, 300), attempts(7, 220), attempts(6, 90)])
    assert min(one.transcript for one in kept if one.is_right) == 220


def test_a_reasoner_answers_from_descriptions_alone(server, records):
    descriptions, guesses = itertools.cycle(["three dots", "a blur"]), itertools.cycle([3, 5])
    with scripted_server() as reasoner:
        server.answer = lambda text: next(descriptions)
        reasoner.answer = lambda text: thought("I count three", 3) if "dots" in text else thought("?", next(guesses))
        found = mmrl.sample(
            server.url, records, "kept.jsonl", task="counting", samples=2, reasoner=reasoner.url, batch_size=1
        )
    assert [row["reasoning"] for row in read_lines(found.out)] == ["I count three"] * 2
    assert "image" in json.dumps(server.requests) and "image" not in json.dumps(reasoner.requests)
    assert (len(server.requests), len(reasoner.requests)) == (4, 8)


@pytest.mark.parametrize(
    ("out", "message"), [("d.jsonl", "would be replaced"), ("mine.jsonl", "mine.jsonl"), ("a.csv", ".jsonl")]
)
def test_no_file_of_the_user_s_is_replaced(server, records, out, message):
    Path("mine.jsonl").write_text("{}")
    result = run_cli("data", "sample", server.url, "--task=counting", f"--data={records}", f"--out={out}")
    assert result.code == 2 and message in result.err and not server.requests


def test_a_pair_s_boxes_are_in_pixels_of_the_original(server):
    said = itertools.cycle(["[0, 0, 500, 500]", "[500, 500, 1000, 1000]"])
    server.answer = lambda text: next(said)
    row = {"question": "Find", "answer": [0, 0, 32, 24], "image": str(noise_image("a.png")), "reasoning": "Mine."}
    found = mmrl.sample(
        server.url, write_lines("d.jsonl", [row]), "k.jsonl", task="grounding", samples=2, coords="thousandths"
    )
    ((pair,), (kept,)) = read_lines(found.pairs), read_lines(found.out)
    assert json.loads(pair["rejected"]) == [32, 24, 64, 48] and kept["reasoning"] == "Mine."
