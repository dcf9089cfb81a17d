"""Reports, diagnoses and comparisons."""

import base64
import io
import json
import random
import re
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli_json, load, noise_image, read_lines, run_cli, tiny_config, write_lines
from PIL import Image
from scipy import stats
from showcase import MARKUP
from visiting import browser

import mmrl
from mmrl.config.schema import TaskSettings
from mmrl.datasets.generation import generate_dataset
from mmrl.media.drawing import Canvas
from mmrl.media.view import Dialect, View
from mmrl.report.answers import Illustrator
from mmrl.report.classes import classed
from mmrl.report.curves import curves
from mmrl.runs.diagnoses import diagnose
from mmrl.runs.progress import progress_between
from mmrl.runs.run_folder import RunFolder
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.rollout_log import answer_row
from mmrl.scoring.rubric import Rubric
from mmrl.scoring.transcript import Exchange, Transcript
from mmrl.stats.answers import Answers
from mmrl.stats.scores import summarise
from mmrl.training.method import load_plan

FAULTY = ROOT / "tests/faulty_tasks.py"


def cells(page):
    return re.findall(r"<td[^>]*>([^<]*)", page)


def pictures(page):
    return [Image.open(io.BytesIO(base64.b64decode(own))) for own in re.findall(r'jpeg;base64,([^"]+)', page)]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        *((task, {}) for task in ("grounding", "detection", "gui", "scene_graph", "temporal")),
        ("counting", {"points": True}),
        ("gui", {"scoring": "dense", "clicks_only": True}),
        ("temporal", {"highlights": True}),
    ],
)
def test_a_stored_row_is_drawn_as_its_task_draws_the_live_answer(task, options):
    rubric = Rubric(TaskSettings(task=task, task_options=options))
    for sample in load(task, generate_dataset(rubric.task, 4, Path("d"), 0), options=options).samples:
        view = View(Dialect("thousandths"), sample.size)
        transcript = Transcript([Exchange(rubric.reference(sample, view))])
        grade = rubric.grade_episode(transcript, sample, view)
        row = json.loads(json.dumps(answer_row("d", rubric.task, sample, transcript, grade)))
        for key, live in (("answer", sample.answer), ("prediction", grade.prediction)):
            rubric.task.draw(expected := Canvas(), live)
            assert Illustrator({"d": rubric.task})._drawn(row, key) == expected
            assert expected != Canvas() or not live


@pytest.mark.slow
def test_a_run_s_report_has_the_figures_of_mmrl_eval(showcase):
    page = (showcase / "taught/report.html").read_text()
    options = ("--task", "classification", "--data", showcase / "colour.jsonl", "--baseline", "tiny-qwen3-vl")
    printed = run_cli("eval", showcase / "taught", *options).out
    figures = re.findall(r"\S+\d \[.*?\]", printed)[:3]
    assert figures == ["0.000 [0.000, 0.434]", "1.000 [0.566, 1.000]", "+1.000 [+0.154, +1.000]"]
    for report in (page, Path("evals/report.html").read_text()):
        assert "|".join(["accuracy", *figures]) in "|".join(cells(report)) and "best constant answer" in report
    assert all(part in page for part in ("Loss of imitation", "Time by phase", "Fixed: 4 of 11", "<rect"))
    assert len(pictures(Path("evals/report.html").read_text())) == 3

    Path("evals/report.html").write_text("mine")
    report = cli_json("eval", showcase / "taught", *options)["report"]
    assert Path("evals/report.html").read_text() == "mine" and "Fixed" in Path(report).read_text()


@pytest.mark.slow
def test_a_report_fits_a_phone_and_says_what_its_tally_covers(showcase, chromium):
    with browser() as page:
        page.open((showcase / "taught/report.html").as_uri(), width=390)
        page.shows(".quiet", "Step 110 against step 0, on colour, dots, look, peek, tap, when, where.")
        assert "+1.000 [+0.154, +1.000]" in page.texts("td") and not page.overflowing("html, .table")


@pytest.mark.parametrize(
    ("task", "options"),
    [
        *((task, {}) for task in "classification counting detection extraction grounding gui ocr qa".split()),
        *((task, {}) for task in ("scene_graph", "temporal")),
        ("counting", {"points": True}),
        ("gui", {"scoring": "dense", "clicks_only": True}),
        ("qa", {"kind": "short"}),
    ],
)
def test_stored_rows_give_the_gain_and_interval_that_the_dataset_gives(task, options):
    rubric = Rubric(TaskSettings(task=task, task_options=options))
    dataset = load(task, generate_dataset(rubric.task, 12, Path("d"), 0), options=options)
    samples, folder, answers = dataset.samples, RunFolder(Path("run")), []
    data = [{"task": task, "task_options": options, "name": "d", "train": "d.jsonl"}]
    stage = load_plan(tiny_config(data=data)).stages[0].model_dump(mode="json")
    write_lines("run/run.json", [{"format_version": 1, "stages": [stage], "data": [0]}])
    for step, right in ((0, 4), (3, 9)):  # the others get the first sample's answer, or none
        views = [View(Dialect("thousandths"), sample.size) for sample in samples]
        texts = [rubric.reference(samples[n * (n < right)], views[n]) * (n < 11) for n in range(12)]
        said = [Transcript([Exchange(text)]) for text in texts]
        answers.append(Answers(grades := rubric.grade_all(samples, said, views), said))
        scores, main = summarise(rubric, dataset, answers[-1], answers[0]), rubric.task.main_metric
        folder.save_rollouts("eval", step, map(partial(answer_row, "d", rubric.task), samples, said, grades))
        folder.log_step({"step": step, "stage": 0, f"eval/d/{main}": scores.metrics[main]})
    run = StoredRun(folder.path)
    (progress,) = progress_between(run, 0, 3)
    assert progress.gain == scores.difference.written(main, signed=True) and "[" in progress.gain
    cases = [classed(rubric.task, [row]) for row in run.rollouts("eval", 3)]
    confused = Counter((case.labels[0], case.answered) for case in cases if case.answered)
    assert confused == {(name, given): n for name, own in scores.classes.items() for given, n in own.answers.items()}


def test_markup_stays_text_and_a_report_needs_no_other_file(chromium):
    write_lines("d.jsonl", [{"id": MARKUP, "question": MARKUP, "answer": MARKUP, "image": str(noise_image("a.png"))}])
    data = [{"task": "qa", "train": "d.jsonl", "eval": "d.jsonl"}]
    mmrl.train(
        tiny_config(output="<i>", data=data, rollout={"max_new_tokens": 99}, train={"method": "luffy", "steps": 1})
    )
    report = Path(shutil.move("<i>/report.html", "alone.html")).absolute()
    shutil.rmtree("<i>"), Path("a.png").unlink()
    with browser() as page:
        page.open(report.as_uri())
        assert MARKUP in page.texts(".question") and MARKUP in page.texts(".response")
        assert (
            f"Label: {MARKUP}" in page.texts(".quiet") and page.driver.title == "Run <i>" and not page.all("#injected")
        )
        assert page.all("img") and all(image.get_property("naturalWidth") for image in page.all("img"))


def test_a_run_finds_its_pictures_after_a_move_and_runs_no_stranger_s_code():
    write_lines("project/d.jsonl", [{"question": "?", "answer": "a", "image": noise_image("project/a.png").name}])
    shutil.copy(ROOT / "tests/varied_task.py", "project/own.py")
    data = [
        {"task": "project/own.py:Varied", "name": name, "train": train}
        for name, train in (("a", "project/d.jsonl"), ("b", {"generate": 1}))
    ]
    mmrl.train(tiny_config(output="project/run", data=data, train={"steps": 1}))

    def shown(folder):
        run = StoredRun(Path(folder))
        return [Illustrator(run.tasks_at(1), run.locate).case([row]) for row in run.rollouts("step", 1)[::4]]

    before = shown("project/run")
    shutil.move("project", "renamed")
    assert shown("renamed/run") == before and [len(pictures(case)) for case in before] == [1, 1]
    shutil.move("renamed/run", "alone")
    Path("trap.py").write_text("raise SystemExit")
    Path("alone/run.json").write_text(Path("alone/run.json").read_text().replace("project/own.py", "trap.py"))
    assert "Not shown" in shown("alone")[0] and shown("alone")[1] == before[1]


def test_a_run_of_the_first_release_can_be_looked_at():
    run = StoredRun(ROOT / "tests/stored/run-0.1.0")
    assert "Held-out accuracy: counting" in curves([run]) and not run.diagnoses()


@pytest.mark.parametrize(
    ("fault", "task", "changes", "setting"),
    [
        ("tied", "Constant", ["train.steps=5"], "rollout.temperature"),
        ("truncated", "Picky", ["train.steps=5", "model.name=tiny-qwen3-vl"], "rollout.max_new_tokens"),
        ("truncated", "Lucky", ["train.steps=20", "model.name=tiny-qwen3-vl"], "rollout.max_new_tokens"),
        ("unparsed", "Picky", ["train.steps=5"], "template"),
        ("no_gain", "Flattered", ["train.steps=24"], "term flattery"),
        ("entropy", "Rut", ["train.steps=20", "rollout.temperature=0.6"], "train.entropy_bonus"),
    ],
)
@pytest.mark.slow
def test_a_diagnosis_fires_on_a_run_with_its_fault(fault, task, changes, setting, made_once):
    def dataset(task):
        return [{"task": f"{FAULTY}:{task}", "name": "d", "train": {"generate": 20}, "eval": {"generate": 20}}]

    def teach(folder):
        train = {"method": "sft", "steps": 30, "prompts_per_step": 8, "lr": 3e-3, "schedule": "linear"}
        mmrl.train(tiny_config("tiny-qwen3-vl", folder / "run", data=dataset("Lucky"), train=train))

    start = made_once("guesser", teach) / "run"
    train = {"method": "grpo", "prompts_per_step": 4, "lr": 3e-4}
    config = tiny_config(str(start), data=dataset(task), rollout={"group_size": 8}, train=train)
    Path("c.json").write_text(json.dumps(config))
    result, found = (
        run_cli("train", "c.json", *changes),
        {own.name: own for _, own in StoredRun(Path("run")).diagnoses()},
    )
    found.pop("constant/d", None)  # these models can only guess
    assert found.keys() <= ({fault, "tied", "no_gain"} if fault == "entropy" else {fault, "tied"}) and setting in str(
        found[fault]
    )
    opening = found[fault].finding[:15]
    assert result.err.count(opening) == 1 and str(found[fault]) in result.out
    assert opening in Path("run/report.html").read_text()


def test_no_diagnosis_fires_at_any_step_of_the_quickstart():
    """The file is the metrics.jsonl of `mmrl train quickstart`."""
    metrics, (config,) = read_lines(ROOT / "tests/quickstart_metrics.jsonl"), load_plan("quickstart").stages
    assert metrics[-1]["step"] == config.train.steps
    assert not [found for end in range(len(metrics)) for found in diagnose(metrics[: end + 1], [config], 0)]


def test_one_dataset_s_fault_is_not_hidden_by_the_others():
    data = [{"task": "qa", "name": name, "train": "d.jsonl"} for name in "abcd"]
    row = {"stage": 0, "unparsed": 0.25, **{f"data/{name}/unparsed": float(name == "c") for name in "abcd"}}
    (found,) = diagnose([row | {"step": step} for step in range(1, 6)], load_plan(tiny_config(data=data)).stages, 0)
    assert "Answers to c do not parse: 100%" in found.finding


@pytest.mark.parametrize(("second", "found"), [("easy.jsonl", ["no_gain"]), ("hard.jsonl", [])])
def test_a_stage_is_not_measured_against_another_s_eval_set(second, found):
    stages = [{"data": [{"task": "qa", "train": "d.jsonl", "eval": name}]} for name in ("easy.jsonl", second)]
    rows = [
        {"step": step, "stage": int(step > 1), "reward": step / 20, "reward/accuracy": step / 20}
        for step in range(1, 21)
    ]
    rows[0]["eval/qa/accuracy"], rows[-1]["eval/qa/accuracy"] = 0.8, 0.55
    assert [own.name for own in diagnose(rows, load_plan(tiny_config(stages=stages)).stages, 1)] == found


def test_a_zoom_is_drawn_on_the_picture_that_it_was_cut_from():
    images = [str(noise_image(f"{n}.png", seed=n)) for n in range(2)]
    turns = [Exchange("", {"tool": "zoom"}, views=[{"image": images[0], "region": [1, 2, 30, 40]}]), Exchange("yes")]
    row = {"dataset": "d", "images": images, "image_index": 1}
    _, first, second = Illustrator({}).media(row, turns).split("<img")
    assert "<rect" in first and "<rect" not in second


@pytest.fixture
def finals():
    """Runs of two methods, as far as a comparison reads them."""
    finals = {"grpo": [0.5, 0.6, 0.64], "dapo": [0.62, 0.69, 0.8, 0.7]}
    for method, scores in finals.items():
        for seed, score in enumerate(scores):
            run = Path(f"{method}-{seed}")
            stage = load_plan(
                tiny_config(output=run, seed=seed, train={"method": method, "save_every": seed + 1})
            ).stages[0]
            write_lines(
                run / "run.json", [{"format_version": 1, "stages": [stage.model_dump(mode="json")], "data": [seed]}]
            )
            costs = {"seconds": 2 + seed, "rollouts": 8 if method == "grpo" else 24, "completion_tokens": 500}
            rows = [
                {"step": 0, "eval/d/mIoU": 0.1 * seed, "eval/d/other": 0},
                *({"step": n} | costs for n in (1, 2, 3)),
            ]
            rows[-1] |= {"eval/d/mIoU": score, "test/d/mIoU": score**2, "test/d/other": 0}
            write_lines(run / "metrics.jsonl", rows)
    return finals


def test_a_comparison_groups_seeds_and_agrees_with_scipy(finals):
    runs = [f"{method}-{seed}" for method, scores in finals.items() for seed in range(len(scores))]
    random.Random(0).shuffle(shuffled := runs[1:])
    grpo, dapo = cli_json("compare", runs[0], *shuffled)["variants"]
    assert (grpo["name"], dapo["name"], sorted(dapo["seeds"])) == (
        "train.method=grpo",
        "train.method=dapo",
        [0, 1, 2, 3],
    )
    for ours, theirs in (
        (grpo["score"], stats.ttest_1samp(finals["grpo"], 0)),
        (grpo["test"], stats.ttest_1samp(np.square(finals["grpo"]), 0)),
        (dapo["test_lead"], stats.ttest_ind(np.square(finals["dapo"]), np.square(finals["grpo"]), equal_var=False)),
        (grpo["gain"], stats.ttest_rel(finals["grpo"], 0.1 * np.arange(3))),
        (dapo["lead"], stats.ttest_ind(finals["dapo"], finals["grpo"], equal_var=False)),
        (cli_json("compare", *runs[:-1])["variants"][1]["lead"], stats.ttest_rel(finals["dapo"][:3], finals["grpo"])),
    ):
        assert ours["interval"] == pytest.approx(list(theirs.confidence_interval()))
    assert grpo["costs"] == {"seconds": {"0": 0, "3": 9}, "rollouts": {"0": 0, "3": 24}, "tokens": {"0": 0, "3": 1500}}
    page = Path("comparison.html").read_text()
    assert {"72", "1,500"} <= set(cells(page))
    assert page.count('class="plot"') == 4 and "0.580 [0.401, 0.759]" in cells(page)
    assert "One seed has no such interval" in run_cli("compare", "grpo-0", "dapo-0").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grpo-0", "nowhere"], "nowhere: is not the folder"),
        (["grpo-0", "grpo-0"], "same seed"),
        (["grpo-0", "dapo-0", "--by", "train.lr"], "same seed"),
        (["grpo-0", "--by", "train.metod"], "Did you mean 'train.method'"),
        (["grpo-0", "--metric", "eval/d/miou"], "Did you mean 'eval/d/mIoU'"),
        (["grpo-0", "--out", "grpo-0/metrics.jsonl"], "--out"),
    ],
)
def test_a_comparison_that_cannot_be_made(finals, arguments, message):
    result = run_cli("compare", *arguments)
    assert result.code == 2 and message in result.err
