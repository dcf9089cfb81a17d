"""Several datasets in one evaluation, a card's settings, sampling, the blind control and the probe."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from helpers import cli_json, colour_records, load, noise_image, read_lines, run_cli, run_to_end, write_lines
from PIL import Image
from servers import scripted_server

import mmrl
from mmrl.evaluation.blind import with_swapped_media
from mmrl.evaluation.eval_model import EvalModel
from mmrl.evaluation.targets import resolve_targets

MODEL = "tiny-qwen2.5-vl"


def card(name, rows, **keys):
    write_lines(f"{name}.jsonl", rows)
    content = {"description": "", "credit": "", "task": "qa", "data": {"path": f"{name}.jsonl"}, **keys}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(content))
    return f"{name}.yaml"


def pictures(count=3):
    paths = [noise_image(f"{n}.png", (224, 224), n).name for n in range(count)]
    return [{"question": "What?", "image": path, "answer": "a cup"} for path in paths]


def said(scores):
    return [[one["response"] for one in (row, *row.get("further", ()))] for row in read_lines(scores.predictions)]


def test_several_datasets_load_the_model_once_and_score_as_they_do_alone(monkeypatch):
    small = card("small", pictures(), settings={"max_pixels": 64 * 64, "max_new_tokens": 5})
    large = card("large", pictures(), settings={"max_pixels": 224 * 224, "max_new_tokens": 5})
    alone = {name: mmrl.evaluate(MODEL, benchmark=f"{name}.yaml", out="alone") for name in ("small", "large")}
    loads, load_policy = [], EvalModel.load_policy
    monkeypatch.setattr(EvalModel, "load_policy", lambda self: loads.append(self) or load_policy(self))
    together = mmrl.evaluate(MODEL, benchmark=[small, large])
    assert len(loads) == 1 and said(alone["small"]) != said(alone["large"])
    assert {name: said(scores) for name, scores in together.items()} == {n: said(s) for n, s in alone.items()}
    assert together["small"].settings == {"max_pixels": 4096, "max_new_tokens": 5, "style": "direct"}


def test_benchmarks_and_own_data_share_one_table(colour_run):
    rows = colour_records()
    card("colours", rows)
    write_lines("copy.jsonl", rows[:2])
    write_lines("a/val.jsonl", [row | {"image": f"../{row['image']}", "answer": "red"} for row in rows])
    write_lines("b/val.jsonl", [rows[0] | {"image": "../red.png"}])
    command = f"eval {colour_run} --benchmark colours.yaml=copy.jsonl --task qa --data a/val.jsonl --data b/val.jsonl"
    scores = cli_json(*command.split())
    found = {name: (one["count"], one["metrics"]["accuracy"]) for name, one in scores.items()}
    assert found == {"a/val.jsonl": (3, pytest.approx(1 / 3)), "b/val.jsonl": (1, 1), "colours": (2, 1)}
    header, *table = [line.split()[:4] for line in run_cli(*command.split()).out.splitlines()[-4:]]
    assert header == ["samples", "metric", "model"] and table[-1] == ["colours", "2", "accuracy", "1.000"]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, {"max_pixels": 5000, "max_new_tokens": 7, "style": "direct", "template": "Q: {question}"}),
        ({"max_pixels": 6000, "max_new_tokens": 3}, {"max_pixels": 6000, "max_new_tokens": 3}),
        ({"style": "think"}, {"max_new_tokens": 512, "style": "think"}),
    ],
)
def test_options_override_a_card_and_reasoning_gets_room(options, settings):
    name = card("c", pictures(1), settings={"max_pixels": 5000, "max_new_tokens": 7, "template": "Q: {question}"})
    with scripted_server() as server:
        server.answer = lambda text: "a cup"
        scores = mmrl.evaluate(MODEL, url=server.url, benchmark=name, **options)
    assert scores.settings.items() >= settings.items() and "Q: What?" in str(server.requests[0]["messages"])
    assert server.requests[0]["max_tokens"] == settings["max_new_tokens"]
    assert f"max_pixels {scores.settings['max_pixels']}" in Path(scores.report).read_text()


def test_a_card_sets_the_media_but_not_the_prompt_that_a_model_has_learned(colour_run):
    name = card("c", colour_records(), settings={"max_pixels": 5000, "max_new_tokens": 2, "style": "think"})
    scores = mmrl.evaluate(colour_run, benchmark=name, checkpoint="latest")
    assert scores.settings == {"max_pixels": 5000, "max_new_tokens": 6, "style": "direct"}
    assert scores.metrics["accuracy"] == 1 and Path(scores.predictions).name.startswith("run-step-000040-c-")


def test_samples_follow_the_distribution_of_plain_transformers(colour_run):
    Image.new("RGB", (56, 56), (120, 110, 130)).save("grey.png")
    options = {"task": "qa", "template": "{question}", "max_new_tokens": 1, "samples": 400, "temperature": 1.5}
    scores = mmrl.evaluate(
        colour_run, data=[{"question": "What colour?", "image": "grey.png", "answer": "red"}], **options
    )

    processor = transformers.AutoProcessor.from_pretrained(colour_run / "final")
    model = transformers.AutoModelForImageTextToText.from_pretrained(colour_run / "final")
    content = [{"type": "image", "image": Image.open("grey.png")}, {"type": "text", "text": "What colour?"}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        chances, ids = (model(**inputs).logits[0, -1] / 1.5).softmax(0).topk(3)
    counts = Counter(response.strip() for response in said(scores)[0])
    assert 0.05 < chances[0] < 0.95
    for chance, id_ in zip(chances.tolist(), ids.tolist(), strict=True):
        assert counts[processor.decode([id_]).strip()] / 400 == pytest.approx(chance, abs=0.07)


def test_sampled_answers_do_not_depend_on_the_batch_or_an_interruption():
    options = {"task": "qa", "data": pictures(), "samples": 4, "max_new_tokens": 4}
    whole = mmrl.evaluate(MODEL, **options)
    answers, path = said(whole), Path(whole.predictions)
    path.write_text(path.read_text().splitlines(True)[0])
    assert said(mmrl.evaluate(MODEL, batch_size=1, **options)) == answers
    assert all(len(set(own)) == 4 for own in answers) and list(whole.metrics)[-2:] == ["pass@4", "majority"]
    assert mmrl.score(path, task="qa", data=options["data"]).metrics == whole.metrics


def test_an_endpoint_is_asked_for_each_sample():
    with scripted_server() as server:
        server.answer = lambda text: "a cup"
        scores = mmrl.evaluate("m", url=server.url, task="qa", data=pictures(2), samples=3, temperature=0.7)
    assert [request["temperature"] for request in server.requests] == [0.7] * 6 and scores.metrics["majority"] == 1


def test_the_blind_control_tells_looking_from_guessing(colour_run):
    rows = [row | {"id": f"{row['answer']}-{n}"} for row in colour_records() for n in range(4)]
    scores = mmrl.evaluate(colour_run, task="qa", data=rows, blind=True)
    assert (scores.metrics["accuracy"], scores.blind.metrics["accuracy"]) == (1, 0)
    assert scores.table()[0] == ["", "model", "pictures swapped", "lead over that"]
    with scripted_server() as server:
        server.answer = lambda text: "red"
        guessed = mmrl.evaluate("m", url=server.url, task="qa", data=rows, blind=True)
    assert guessed.blind.metrics == guessed.metrics and "not shown to use the pictures" in str(guessed.warnings)


def test_no_question_keeps_its_picture_or_a_copy_of_it():
    paths = [noise_image(f"{n}.png", (40 + n % 3, 30), n % 3).name for n in range(9)]
    rows = [{"question": "?", "answer": [1, 1, 9, 9], "image": path} for path in paths]
    samples = load("grounding", write_lines("d.jsonl", rows)).samples
    for sample, swapped in zip(samples, with_swapped_media(samples), strict=True):
        assert swapped.image.digest != sample.image.digest and swapped.size == swapped.image.size
        assert (swapped.id, swapped.answer) == (sample.id, sample.answer)


def test_the_probe_finds_a_wrong_label_and_writes_what_trains(colour_run):
    rows = colour_records()
    rows.append(rows[0] | {"answer": "blue", "note": "<b>"})
    for share in range(6, 15):  # somewhere between red and green, the model is unsure
        Image.blend(Image.open("red.png"), Image.open("green.png"), share / 20).save(f"{share}.png")
        rows.append(rows[0] | {"image": f"{share}.png"})
    write_lines("d.jsonl", rows)
    command = ["data", "probe", colour_run, "--task", "qa", "--data", "d.jsonl", "--out", "out/p.jsonl"]
    probe, records = cli_json(*command, "--temperature", "0.7", "--samples", "16"), read_lines("out/p.jsonl")
    assert [record["pass_rate"] for record in records[:4]] == [1, 1, 1, 0] and records[3]["note"] == "<b>"
    mixed = [record["id"] for record in records if 0 < record["pass_rate"] < 1]
    assert mixed and [sample.id for sample in load("qa", probe["filtered"]).samples] == mixed
    assert probe["tied_groups"] == pytest.approx(1 - len(mixed) / 13) and probe["suspects"][0] == 3
    assert "16 of 16 answers" in Path(probe["page"]).read_text()

    write_lines("d.jsonl", [*rows[:3], rows[0], *rows[4:]])
    again = run_cli(*command, "--temperature", "0.7", "--samples", "16")
    assert "13 of 13 answers are already" in again.err and read_lines("out/p.jsonl")[3]["pass_rate"] == 1
    Path("out/p.jsonl").write_text("my own")
    assert run_cli(*command).code == 2 and Path("out/p.jsonl").read_text() == "my own"


def test_own_data_beside_one_benchmark_of_its_task_gives_both_scores():
    own, theirs = write_lines("d.jsonl", pictures(1)), card("card", pictures(2))
    scores = mmrl.evaluate(MODEL, task="qa", data=own, benchmark=theirs, max_new_tokens=4)
    assert {name: own.count for name, own in scores.items()} == {"d": 1, "card": 2}


def test_a_card_takes_the_name_of_its_own_split():
    for name in ("video-mme:test", "activitynet-captions:val_2"):
        (target,) = resolve_targets(None, None, name, None, (), None)
        assert target.count and not target.source.split


def test_a_swapped_picture_is_shown_at_the_size_that_the_label_refers_to():
    sizes = {"red": (60, 90), "blue": (200, 100)}
    for colour, size in sizes.items():
        Image.new("RGB", size, colour).save(f"{colour}.png")
    rows = [{"question": "It", "image": f"{colour}.png", "answer": [1, 1, 9, 9]} for colour in sizes]
    swapped = with_swapped_media(load("grounding", write_lines("d.jsonl", rows)).samples, keeps_size=True)
    shown = [(sample.size, (image := sample.image.load()).size, image.getpixel((0, 0))) for sample in swapped]
    assert shown == [((60, 90), (60, 90), (0, 0, 255)), ((200, 100), (200, 100), (255, 0, 0))]
    assert mmrl.evaluate(MODEL, task="grounding", data="d.jsonl", blind=True, max_new_tokens=4).blind.count == 2


def test_the_probe_s_file_keeps_the_columns_of_a_reward_function():
    seen = []

    def correct(completions, solution, **_):
        seen.extend(solution)
        return [float(n % 2) for n in range(len(completions))]

    rows = [{"problem": "Which?", "image": row["image"], "solution": "<answer> 0 </answer>"} for row in pictures(2)]
    probe = mmrl.probe(MODEL, rows, "p.jsonl", rewards=[correct], max_new_tokens=4)
    assert mmrl.evaluate(MODEL, data=probe.filtered, rewards=[correct], max_new_tokens=4).count == 2
    assert set(seen) == {"<answer> 0 </answer>"}


MISTAKES = {
    "eval nowhere/at/all --task qa --data d.jsonl": "no such folder",
    "eval runs/mien --task qa --data d.jsonl": "cannot be loaded",
    "eval M --task qa --data d.jsonl --baseline ./gone": "no such folder",
    "eval M --task qa --data d.jsonl --checkpoint best": "not the folder of an mmrl run",
    "eval M --task qaa --data d.jsonl": "Did you mean 'qa'",
    "eval M --task qa --data d.jsonl --data e.jsonl": "e.jsonl: does not exist",
    "eval M --task qa --data d.jsonl --data d.jsonl": "named 2 times",
    "eval M --task qa --task ocr --data d.jsonl": "one for each --data",
    "eval M --benchmark mmmu --benchmark pope --data d.jsonl": "NAME=PATH",
    "eval M --benchmark mmmu=copy --data d.jsonl": "Give --task for data of your own",
    "eval M --benchmark refcoco:testB --split testA": "Leave one out",
    "eval M --benchmark refcoco --task grounding --task qa": "has its own task",
    "eval . --task qa --data d.jsonl": "neither a run nor",
    "data probe M --task qa --data d.jsonl --out d.jsonl": "is the data to read",
    "eval M --benchmark video-mme --benchmark mmu": "Did you mean 'mmmu'",
    "eval M --task qa --data d.jsonl --format cocoo": "Did you mean 'coco'",
    "eval M --task qa --data d.jsonl --by colour": "no record has a field",
    "eval M --task qa --data d.jsonl --task-option knd=free": "kind",
    "eval M --task qa --data d.jsonl --template {q}": "{question}",
    "eval M --task qa --data d.jsonl --device gpu": "cuda",
    "eval M --task qa --data d.jsonl --engine sglang": "vllm",
    "eval M --task qa --data d.jsonl --tool zom": "zoom",
    "eval M --task qa --data d.jsonl --max-frames 0": "max_frames",
    "eval M --task qa --data d.jsonl --samples 4 --temperature 0": "temperature",
    "eval M --task qa --data d.jsonl --blind": "only one image",
    "eval M --task qa --data d.jsonl --out d.jsonl/evals": "cannot be written to",
    "predict M 1.png --out p.jsonl": "1.png: does not exist",
    "predict M 0.png --out d.jsonl": "d.jsonl: exists",
    "data probe M --task qa --data d.jsonl --out p.csv": ".jsonl",
    "data probe M --task qa --data d.jsonl --out p.jsonl --samples 1": "at least 2",
    "score --task qa --data d.jsonl --predictions p.jsonl --model ./gone": "no such folder",
}
EACH_MISTAKE = """
import contextlib, io, json, sys, mmrl.cli

for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command.split()
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        mmrl.cli.main()
    print(json.dumps([said.getvalue(), sorted({"torch", "transformers"} & sys.modules.keys())]))
"""


def test_mistakes_are_told_before_torch_is_imported(monkeypatch):
    write_lines("d.jsonl", pictures(1))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    commands = [command.replace(" M ", f" {MODEL} ") for command in MISTAKES]
    lines = run_to_end(sys.executable, "-c", EACH_MISTAKE, json.dumps(commands)).splitlines()
    for (command, wanted), (message, imported) in zip(MISTAKES.items(), map(json.loads, lines), strict=True):
        assert wanted in message.partition("mmrl: ")[2] and not imported, (command, message)
