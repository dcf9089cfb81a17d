"""Each card, on a small local copy of its set's documented layout."""

import hashlib
import json
from pathlib import Path

import datasets
import pytest
from helpers import cli_json, noise_image, run_cli, write_lines
from PIL import Image

from mmrl.evaluation.benchmarks import card_files


def picture():
    return Image.open(noise_image("a.png", (200, 100))).copy()  # without its file name, so that it is embedded


def as_on_the_hub(split, rows):
    """Parquet files by split, with a training split beside it that must not be read."""
    Path("copy/data").mkdir(parents=True, exist_ok=True)
    for name, content in ((split, rows), ("train", rows[:1] * 9)):
        table = datasets.Dataset.from_list(content)
        if "images" in rows[0]:
            table = table.cast_column("images", datasets.List(datasets.Image()))
        table.to_parquet(f"copy/data/{name}-00000-of-00001.parquet")
    return "copy"


def coco():
    noise_image("copy/val2017/1.jpg", (200, 100))
    content = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 200, "height": 100}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 3, "bbox": [10, 20, 30, 40], "area": 900, "iscrowd": 0}
        ],
        "categories": [{"id": 3, "name": "car"}],
    }
    write_lines("copy/annotations/instances_val2017.json", [content])
    write_lines("copy/annotations/instances_train2017.json", [content | {"annotations": []}])
    return "copy", {1: '[{"bbox_2d": [10, 20, 40, 60], "label": "car"}]'}, 1


def refcoco():
    row = {
        "question_id": "7",
        "image": picture(),
        "question": "Describe.",
        "answer": ["left", "the left one"],
        "bbox": [10.0, 20, 30, 40],
    }
    return as_on_the_hub("val", [row]), {"7-0": "[10, 20, 40, 60]", "7-1": "[10, 20, 30, 30]"}, 0.5


def pixmo_count():
    content = noise_image("a.jpg").read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    Path("copy/images").mkdir(parents=True)
    Path("copy/images", digest).write_bytes(content)
    return (
        as_on_the_hub(
            "test", [{"image_url": "https://example.org/a.jpg", "image_sha256": digest, "label": "cats", "count": 4}]
        ),
        {0: "4"},
        1,
    )


def screenspot():
    row = {
        "file_name": "a.png",
        "image": picture(),
        "instruction": "close",
        "bbox": [0.5, 0.5, 0.75, 1.0],
        "data_type": "icon",
        "data_source": "ios",
    }
    return as_on_the_hub("test", [row, row | {"data_source": "gitlab"}]), {0: "[150, 100]", 1: "[151, 99]"}, 0.5


def screenspot_pro():
    noise_image("copy/images/app/a.png", (200, 100))
    row = {
        "id": "x",
        "img_filename": "app/a.png",
        "instruction": "save",
        "bbox": [10, 20, 30, 40],
        "img_size": [200, 100],
        "ui_type": "icon",
        "group": "Dev",
    }
    write_lines("copy/annotations/app.json", [[row, row | {"id": "y"}]])
    return "copy", {"x": "[30, 40]", "y": "[35, 45]"}, 0.5


def android_control():
    noise_image("copy/images/a.png", (200, 100))
    actions = [{"action_type": "click", "x": 100, "y": 50}, {"action_type": "scroll", "direction": "down"}]
    path = write_lines("copy/ac_test.json", [[{"image": "a.png", "task": "go on", "gt": action} for action in actions]])
    return path, {0: '{"action": "click", "point": [125, 50]}', 1: "scroll up"}, 0.5


def vstar():
    text = "What colour is the cup?\n(A) red\n(B) light blue\nAnswer with the option's letter."
    row = {"question_id": "0", "image": picture(), "text": text, "label": "B", "category": "direct_attributes"}
    return as_on_the_hub("test", [row]), {"0": "light blue"}, 1


def cv_bench():
    """60%, 70% and 80% give 72.5, whatever the sources' sizes."""
    image, rows, responses = picture(), [], {}
    for source, right, count in (("ADE20K", 3, 5), ("COCO", 7, 10), ("Omni3D", 4, 5)):
        for n in range(count):
            responses[len(rows)] = "B" if n < right else "A"
            rows.append(
                {
                    "idx": len(rows),
                    "image": image,
                    "question": "?",
                    "choices": ["1", "2"],
                    "answer": "(B)",
                    "task": "Count",
                    "source": source,
                }
            )
    return as_on_the_hub("test", rows), responses, 0.725


def geometry3k():
    return (
        as_on_the_hub("test", [{"images": [picture()], "problem": "<image>Find x.", "answer": "2 \\sqrt { 3 }"}]),
        {0: "\\boxed{\\sqrt{12}}"},
        1,
    )


COPIES = {
    copy.__name__.replace("_", "-"): copy
    for copy in (coco, refcoco, pixmo_count, screenspot, screenspot_pro, android_control, vstar, cv_bench, geometry3k)
}
COPIES |= {"refcoco+": refcoco, "refcocog": refcoco}


@pytest.mark.parametrize("name", card_files())
def test_a_card_scores_and_evaluates(name):
    path, responses, expected = COPIES[name]()
    write_lines("p.jsonl", [{"id": id_, "response": response} for id_, response in responses.items()])
    scores = cli_json("score", "--benchmark", name, "--data", path, "--predictions", "p.jsonl")
    assert scores["count"] == len(responses) and next(iter(scores["metrics"].values())) == pytest.approx(expected)
    evaluated = cli_json(
        "eval", "tiny-internvl", "--benchmark", name, "--data", path, "--max-new-tokens", 2, "--max-pixels", 20_000
    )
    assert [evaluated[key].keys() for key in ("metrics", "intervals", "groups")] == [
        scores[key].keys() for key in ("metrics", "intervals", "groups")
    ]
    assert json.loads(Path(evaluated["predictions"]).with_suffix(".scores.json").read_text())["count"] == len(responses)


def test_a_card_says_what_to_download():
    result = run_cli("eval", "tiny-smolvlm", "--benchmark", "coco")
    assert result.code == 2 and "val2017.zip" in result.err
