"""The tool `search`, and the rewards for searching and for using tools."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli_json, noise_image, read_lines, tiny_config, write_lines
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image
from servers import scripted_server

import mmrl
from mmrl.scoring.rubric import Grade
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.sequences.episode import Episode
from mmrl.tools.pages import page_index
from mmrl.training.parts.search_reward import SearchReward
from mmrl.training.parts.tool_bonus import ToolBonus


@pytest.fixture
def pages():
    noise_image("pages/scans/0001.png"), noise_image("pages/otter-river.png", seed=1)
    Path("pages/scans/0001.txt").write_text("Café prices, 東京", encoding="utf-16")
    with PdfPages("pages/report.pdf") as document:
        for text, colour in (("Otter sales rose", "red"), ("Otter otter costs", "blue")):
            figure = Figure((4, 2), facecolor=colour)
            figure.text(0.1, 0.1, text)
            document.savefig(figure)
    return Path("pages")


def test_pages_are_found_by_their_text_their_sidecar_or_their_name(pages):
    def found(query):
        return [page.name for page in page_index(pages).matches(query)]

    assert found("OTTER sales") == ["report.pdf#1", "report.pdf#2", "otter-river.png"]
    assert found("café") == found("京") == ["scans/0001.png"] and found("beaver") == found("") == []
    drawn = next(page_index(pages).matches("costs")).image()
    assert drawn.size == (2048, 1024) and drawn.load().getpixel((9, 9)) == (0, 0, 255)
    noise_image("pages/beaver.png")
    assert found("beaver") == ["beaver.png"]


def test_a_model_searches_twice_zooms_into_the_latest_page_and_answers(pages):
    search, zoom = {"tool": "search", "query": "otter sales"}, {"tool": "zoom", "bbox_2d": [500, 0, 1000, 500]}
    said = iter([*map(json.dumps, (zoom, search, search, zoom)), "blue"])
    write_lines("d.jsonl", [{"question": "Which colour?", "answer": "blue", "pages": ["report.pdf#2"]}])
    with scripted_server() as server:
        server.answer = lambda text: next(said)
        tools = "--tool=search", "--tool=zoom", "--tool-option=search.folder=pages", "--max-turns=5"
        scores = cli_json("eval", server.url, "--task=qa", "--data=d.jsonl", *tools)
    early, first, second, zoomed, _ = read_lines(scores["predictions"])[0]["episode"]["turns"]
    assert scores["metrics"]["accuracy"] == 1 and "no image to look into" in early["error"]
    assert [turn["call"]["page"] for turn in (first, second)] == ["report.pdf#1", "report.pdf#2"]
    (view,) = zoomed["views"]
    assert view["region"] == [1024, 0, 2048, 512] and np.asarray(Image.open(view["image"]))[0, -1].tolist() == [
        0,
        0,
        255,
    ]


def train(folder="pages", method="vrag-rl", **record):
    write_lines("d.jsonl", [{"question": "?", "answer": "a", "pages": "report.pdf#1", **record}])
    rollout = {
        "tools": ["search", "zoom"],
        "max_turns": 3,
        "max_new_tokens": 64,
        "tool_options": {"search": {"folder": folder}},
    }
    data = [{"task": "qa", "train": "d.jsonl"}]
    return mmrl.train(tiny_config(data=data, train={"method": method, "steps": 1}, rollout=rollout))


def test_recorded_searches_and_zooms_are_imitated(pages):
    calls = [{"tool": "search", "query": "sales"}, {"tool": "zoom", "bbox": [0, 0, 512, 256]}]
    train(method="sft", tool_calls=calls)
    turns = read_lines("run/rollouts/step-000001.jsonl")[0]["episode"]["turns"]
    assert turns[0]["call"]["page"] == "report.pdf#1" and turns[1]["views"][0]["region"] == pytest.approx(
        [0, 0, 512, 256], abs=20
    )


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (
            lambda: Path("pages/bad.pdf").write_bytes(Path("pages/report.pdf").read_bytes()[:99]),
            {},
            "bad.pdf: is damaged",
        ),
        (lambda: Path("pages/bad.png").write_text("no"), {}, "bad.png"),
        (lambda: Path("none").mkdir(), {"folder": "none"}, "none: the index to search is empty"),
        (
            lambda: Path("scan").mkdir() or Image.new("RGB", (9, 9)).save("scan/a.pdf"),
            {"folder": "scan"},
            "no page has any text",
        ),
        (None, {"folder": "nowhere"}, "nowhere: is not a folder"),
        (None, {"folder": None}, "set rollout.tool_options.search.folder"),
        (None, {"pages": ["report.pdf#3"]}, "row 1: its page 'report.pdf#3' is not in"),
        (None, {"pages": [3]}, "row 1: 'pages' should be names"),
        (None, {"pages": None}, "row 1: names no 'pages'"),
    ],
)
def test_bad_pages_are_named_before_training(pages, damage, arguments, message):
    damage and damage()
    with pytest.raises(mmrl.UserError, match=message):
        train(**arguments)
    assert not Path("run/metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("found", "prediction", "reward"),
    [(["other", "right"], "a", 0.926), ([], "a", 0), (["right"], None, 0), (["other"], "a", 0.8)],
)
def test_vrag_rl_s_worked_example(found, prediction, reward):
    turns = [Exchange("", {"tool": "search", "page": page}, observation="Image") for page in found]
    claimed = Exchange("", {"tool": "search"}, error="give a query", observation="Error")
    episode = Episode(transcript=Transcript([claimed, *turns, Exchange("a")]), grade=Grade(prediction, {}, 1.0))
    assert SearchReward(True).total(episode, {"right"}) == pytest.approx(reward, abs=1e-3)


def test_pixel_reasoner_s_worked_example():
    bonuses = ToolBonus(0.5).bonuses
    assert (1 + bonuses(torch.tensor([3] + [0] * 7))).tolist() == pytest.approx([0.9875] + [1] * 7)
    assert not bonuses(torch.tensor([1, 1, 1, 0, 0, 0, 0, 0])).any()


def test_pictures_under_pages_need_the_tool_that_finds_them():
    noise_image("found/tea.png")
    data = [
        {"task": "qa", "train": str(write_lines("q.jsonl", [{"question": "?", "answer": "a", "pages": ["tea.png"]}]))}
    ]
    rollout = {"tools": ["search"], "max_turns": 2, "tool_options": {"search": {"folder": "found"}}}
    assert "search" in mmrl.dry_run(tiny_config(data=data, rollout=rollout))
    with pytest.raises(mmrl.UserError, match="row 1: has no 'image', but 'pages' holds one"):
        mmrl.dry_run(tiny_config(data=data))
