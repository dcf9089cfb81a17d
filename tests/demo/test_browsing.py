"""The demo's tabs Runs and Evaluation, in headless Chromium."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from corridor import corridor
from helpers import ROOT, noise_image, read_lines, save_config, tiny_config, wait_until, write_lines
from PIL import Image
from selenium.webdriver import Keys
from showcase import MARKUP

import mmrl
from mmrl.demos import runs_tab
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box
from mmrl.ownership import Ledger
from mmrl.report.page import write_page
from mmrl.report.pictures import picture
from mmrl.runs.stored_run import StoredRun
from mmrl.runs.suspects import suspects

NAMES = ["red", "green", "blue"]
MISLABELLED = 3  # a red picture, labelled blue
STEP_BOX = "#rollouts [name=step][type=number]"


def train_staged(folder):
    def records(name, count):
        for number in range(count):
            image = Image.new("RGB", (64, 64), NAMES[number % 3])
            image.putpixel((number, len(name)), 0)
            image.save(folder / f"{name}-{number}.png")
        rows = [
            {"id": n, "image": f"{name}-{n}.png", "answer": NAMES[n % 3], "question": "Name", "label_set": NAMES}
            for n in range(count)
        ]
        if name == "eval":
            rows[MISLABELLED]["answer"] = "blue"
        return str(write_lines(folder / f"{name}.jsonl", rows))

    data = {"name": "hue", "task": "classification", "template": "{question}", "train": records("train", 3)}
    stages = [
        {"train": {"method": "sft", "steps": 30, "lr": 2e-3, "schedule": "linear", "eval_every": 15}},
        {"train": {"method": "grpo", "steps": 10, "lr": 1e-5, "eval_every": 5}, "rollout": {"temperature": 1.3}},
    ]
    config = tiny_config("tiny-qwen3-vl", folder / "staged", data=[data | {"eval": records("eval", 30)}], stages=stages)
    result = mmrl.train(config, train={"prompts_per_step": 3}, media={"max_pixels": 64 * 64})
    (folder / "summary").write_text(result.gains[0].scores.difference.written("accuracy", signed=True))


@pytest.fixture(scope="module")
def staged(made_once):
    return made_once("staged", train_staged) / "staged"


@pytest.fixture(scope="module")
def address(staged, showcase):
    with mmrl.demo(staged, showcase / "tuned") as address:
        yield address


@pytest.fixture
def runs(page, address):
    page.open(address)
    page.tab("Runs")
    page.one("#curves .plot"), page.one("#rollouts .case")
    return page


@pytest.fixture
def evaluation(page, address):
    page.open(address)
    page.tab("Evaluation")
    page.one("#changes .case")
    return page


def table(page, selector):
    return page.each(f"{selector} tr:has(td)", "[...e.cells].map(cell => cell.innerText)")


def scores_of(run):
    return {row["step"]: row["eval/hue/accuracy"] for row in read_lines(run / "metrics.jsonl") if "seconds/eval" in row}


def test_each_run_and_stage_has_its_score_its_gain_and_the_constant(runs, staged):
    whole, imitation, reinforcement, *others = table(runs, "#scores .progress")
    scores, gain = scores_of(staged), (staged.parent / "summary").read_text()
    assert whole == ["Whole run hue: accuracy, 30 samples", "0 → 40", "0.000 → 0.967", gain, "0.367"]
    assert imitation[0].startswith("Stage 0: sft") and imitation[1:3] == ["0 → 30", f"0.000 → {scores[30]:.3f}"]
    assert reinforcement[0].startswith("Stage 1: grpo") and reinforcement[3].startswith("+0.000 [-")
    assert len(others) == 7 and all("[" in row[3] for row in others)


def test_a_curve_has_axes_stages_and_values_and_keeps_its_colour(runs, staged):
    first = "#curves .plot:first-child"
    assert runs.texts(f"{first} :is(.x-label, .y-label)") == ["Step", "accuracy"]
    assert max(map(float, runs.texts(f"{first} .y"))) >= max(scores_of(staged).values())
    (left, _, right, _), (mark, *_) = runs.boxes(f"{first} .frame")[0], runs.boxes(f"{first} .mark")[-1]
    assert runs.texts(f"{first} .mark")[-1] == "grpo" and (mark - left) / (right - left) == pytest.approx(
        0.75, abs=0.01
    )
    runs.point_at(runs.one(f"{first} .frame"), 2 * 15 / 40 - 1)
    shown = [text for text in runs.each(".reading p", "e.offsetParent && e.innerText") if text]
    assert shown == [f"Step 15\n{scores_of(staged)[15]:.3f}"]

    def colours():
        return set(runs.each("#curves .plot:first-child .line", "e.getAttribute('stroke')"))

    own = colours()
    runs.click("[name=shown][value=staged]")
    runs.shows(first, "where")
    assert len(own) == len(colours()) == 1 and colours() != own


@pytest.mark.parametrize(("typed", "step"), [("0", 1), ("700", 40), ("", None), ("31.2", 31)])
def test_the_step_box_and_the_rollouts_agree(runs, typed, step):
    (usual,) = runs.values(STEP_BOX)
    runs.type(STEP_BOX, "20" + Keys.ENTER)
    runs.shows("#rollouts", "Step 20 imitates")
    runs.type(STEP_BOX, typed + Keys.TAB)
    runs.until(lambda: re.search(rf"Step {step or usual}\b", runs.texts("#rollouts")[0]))
    assert runs.values("#rollouts [name=step]") == [str(step or usual)] * 2 and not any(runs.texts(".trouble"))


def test_a_step_of_imitation_shows_no_prediction_and_no_reward(page, showcase):
    with mmrl.demo(showcase / "taught") as address:
        page.open(address)
        page.tab("Runs")
        page.choose("rollouts", "dataset", "where")
        page.shows("#rollouts", "Samples 1 to 1 of 1")
        assert page.all("#rollouts svg.label") and not page.all("#rollouts :is(svg.prediction, .verdict, .credit)")
        assert page.texts("#rollouts header") == ["Imitated"]


def test_rollouts_open_on_groups_that_taught_and_follow_a_prompt(runs, staged):
    steps = {step: read_lines(staged / f"rollouts/step-{step:06d}.jsonl") for step in range(31, 41)}
    step = max(step for step, rows in steps.items() if any(row["advantage"] for row in rows))
    id_ = next(row["id"] for row in steps[step] if row["advantage"])
    assert runs.values(STEP_BOX) == [str(step)] and f"hue, {id_}" in runs.texts("#rollouts .case")[0]
    runs.click("#rollouts button", "Follow this prompt")
    runs.shows("#rollouts", "Visits 1 to 4 of 10")
    rights = [sum(row["reward"] for row in steps[own] if row["id"] == id_) for own in range(31, 35)]
    expected = [f"Step {own}\n\n{right:.0f} of 4 right" for own, right in enumerate(rights, 31)]
    assert runs.texts("#rollouts .listing .case > :first-child") == expected
    assert len(runs.all(".followed .dot")) == 10
    runs.click("#rollouts .back")
    runs.until(lambda: runs.values(STEP_BOX) == [str(step)])


def test_a_run_offers_its_own_datasets_and_each_group_its_figures(runs, showcase):
    assert runs.texts("#rollouts [name=dataset] option") == ["All datasets", "hue"]
    runs.choose("rollouts", "run", "tuned")
    runs.choose("rollouts", "dataset", "where")
    runs.shows("#rollouts", "Groups 1 to 1 of 1")
    assert "hue" not in runs.texts("#rollouts [name=dataset] option")
    rows = read_lines(showcase / f"tuned/rollouts/step-{int(runs.values(STEP_BOX)[0]):06d}.jsonl")
    own = [row for row in rows if row["dataset"] == "where"]
    for card, row in zip(runs.all("#rollouts .answer"), own, strict=True):
        assert f"Advantage {row['advantage']:+.2f}" in card.text and "accuracy" in card.text
        assert len(card.find_elements("css selector", "rect")) == 2 * (row["prediction"] is not None)
    runs.choose("rollouts", "outcome", "All wrong" if any(row["reward"] >= 0.5 for row in own) else "All right")
    runs.shows("#rollouts", "No such groups")
    log = [json.loads(entry["message"])["message"] for entry in runs.driver.get_log("performance")]
    asked = {own["params"]["request"]["url"] for own in log if own["method"] == "Network.requestWillBeSent"}
    assert asked and not [url for url in asked if not re.match(r"data:|blob:|(http://)127\.0\.0\.1:", url)]


def test_chosen_steps_stay_and_pages_begin_at_their_top(evaluation, staged):
    assert table(evaluation, "#changes .progress")[0][1] == "30 → 40"
    evaluation.choose("changes", "before", "15"), evaluation.choose("changes", "after", "35")
    evaluation.shows("#changes", "Step 35 against step 15, on hue.")
    evaluation.one("#changes [name=run]").click()
    evaluation.one("#changes [name=run]").send_keys(Keys.ESCAPE, Keys.TAB)
    evaluation.tab("Runs"), evaluation.tab("Evaluation")
    evaluation.choose("changes", "kind", "Still right")
    evaluation.shows("#changes", "Samples 1 to 4 of ")
    assert table(evaluation, "#changes .progress")[0][1] == "15 → 35"

    evaluation.click("#changes .pager:last-child button", "Next")
    evaluation.shows("#changes", "Samples 5 to 8 of ")
    evaluation.until(lambda: 0 <= evaluation.boxes("#changes .case")[0][1] < 300)
    evaluation.type("#changes [name=page]", "3" + Keys.ENTER)
    evaluation.shows("#changes", "Samples 9 to ")


def test_classes_confusions_and_suspect_labels_lead_to_their_pictures(evaluation, staged):
    pairs = Counter((row["answer"], row["prediction"]) for row in read_lines(staged / "rollouts/eval-000040.jsonl"))
    names = sorted(NAMES)
    assert table(evaluation, ".confusion") == [[a, *(str(pairs[a, b] or "") for b in names)] for a in names]
    assert table(evaluation, ".classes > :first-child")[0] == ["blue", "11", "0.909", "0.909"]
    for press, shown, count in (
        (lambda: evaluation.click(".confusion .miss button"), "Labelled blue, answered red", 1),
        (lambda: evaluation.click(".classes button", "blue"), "Labelled blue", 11),
        (lambda: evaluation.choose("changes", "kind", "Suspect"), "Suspect labels", 1),
    ):
        press()
        evaluation.shows("#changes [name=kind] :checked", f"{shown} ({count})")  # two kinds may have one pager
        evaluation.shows("#changes .pager", f"Samples 1 to {min(count, 4)} of {count}")
        assert evaluation.chosen("changes", "kind") == f"{shown} ({count})"
        assert f"hue, {MISLABELLED}\n" in evaluation.texts("#changes .case")[0] and evaluation.all("#changes .case img")


def test_a_confusion_s_tint_shows_through_its_button(evaluation):
    looks = evaluation.each(
        ".confusion button", "[getComputedStyle(e).backgroundColor, getComputedStyle(e).borderWidth]"
    )
    assert looks and all(look == ["rgba(0, 0, 0, 0)", "0px"] for look in looks)


def test_a_later_stage_s_curve_begins_with_it(runs):
    plots = "[e.firstChild.innerText, [...e.querySelectorAll('.x, .mark')].map(own => own.innerText)]"
    runs.click("[name=shown][value=tuned]")
    runs.shows("#curves .plot", "Held-out"), runs.until(lambda: "where" not in runs.texts("#curves")[0])
    assert dict(runs.each("#curves .plot", plots))["Reward"] == ["30", "32", "34", "36", "38", "40", "grpo"]


def test_quick_changes_all_count_on_a_slow_connection(evaluation):
    evaluation.choose("changes", "kind", "Still right")
    evaluation.shows("#changes", "Samples 1 to 4 of ")
    evaluation.driver.set_network_conditions(latency=500, throughput=-1)
    try:
        evaluation.each("#changes .pager:last-child [data-move='1']", "[e.click(), e.click(), e.click()]")
        evaluation.shows("#changes", "Samples 13 to 16 of ")
        evaluation.choose("changes", "before", "15"), evaluation.choose("changes", "after", "35")
        evaluation.shows("#changes", "Step 35 against step 15")
    finally:
        evaluation.driver.delete_network_conditions()
    assert [row[1] for row in table(evaluation, "#changes .progress")] == ["15 → 35", "0 → 35"]


def test_a_model_that_has_not_learned_accuses_no_label(staged):
    run = shutil.copytree(staged, Path("weak"), ignore=shutil.ignore_patterns("final", "checkpoints"))
    assert len(suspects(StoredRun(run), 40)) == 1
    rows = read_lines(run / "metrics.jsonl")
    write_lines(run / "metrics.jsonl", [*rows[:-1], rows[-1] | {"eval/hue/accuracy": 0.6}])
    assert suspects(StoredRun(run), 40) == []


def test_a_fault_in_a_view_is_shown(runs, monkeypatch):
    monkeypatch.setattr(runs_tab, "groups_of", lambda *_: 1 / 0)
    runs.type(STEP_BOX, "20" + Keys.ENTER)
    runs.shows("#rollouts .trouble", "ZeroDivisionError")


def test_no_tab_is_wider_than_a_phone(page, address):
    page.open(address, width=390, height=700)
    for tab, part in (("Try", ".example"), ("Runs", "#rollouts .case"), ("Evaluation", ".confusion")):
        page.tab(tab), page.one(part)
        assert not page.overflowing("html, form, .progress .table")


def test_tags_hide_neither_each_other_nor_a_small_region(page):
    layers = {"label": Canvas(), "prediction": Canvas()}
    for canvas, box in itertools.product(
        layers.values(), (Box(0, 0, 8, 8), Box(150, 90, 160, 100), Box(392, 292, 400, 300))
    ):
        canvas.box(box, "a long name")
    drawn = picture(str(noise_image("a.png", (400, 300))), 400, layers)
    write_page(Path("tags.html"), "test", "", [drawn], Ledger.in_cache())
    page.open(Path("tags.html").absolute().as_uri())
    tags, (frame,) = page.boxes(".tag"), page.boxes(".picture")
    pairs = [*itertools.combinations(tags, 2), *itertools.product(tags, page.boxes("svg.prediction rect"))]
    assert len(tags) == 6 and all(Box(*ours).intersection(Box(*theirs)).area < 1 for ours, theirs in pairs)
    assert all(frame[0] <= left and right <= frame[2] for left, _, right, _ in tags)


def test_a_moved_run_with_markup_in_its_texts(page, showcase):
    weights = shutil.ignore_patterns("final", "checkpoints")
    run = shutil.copytree(showcase / "tuned", Path("elsewhere/moved"), ignore=weights)
    texts = {"question": MARKUP, "response": MARKUP, "id": MARKUP, "answer": MARKUP}
    for path in run.glob("rollouts/*"):
        write_lines(path, [row | texts for row in read_lines(path) if row["dataset"] == "colour"])
    with mmrl.demo(run) as address:
        page.open(address)
        for part in (".question", ".response", ".quiet"):
            page.shows(f"#rollouts {part}", MARKUP)
        page.click("#rollouts button", "Follow this prompt")
        page.shows("#rollouts", "Visits 1 to 3 of 3")
        page.tab("Evaluation")
        page.choose("changes", "dataset", "colour")
        page.click(".classes button", MARKUP)
        page.shows("#changes option:checked", MARKUP)
        assert page.all("#rollouts .picture img") and not page.all("#injected") and page.driver.title == "mmrl"


def test_an_episode_plays_in_the_demo_and_the_report_and_holds_under_the_pointer(page):
    data = [corridor(env="endless", max_actions=4) | {"train": {"generate": 1}, "eval": {"generate": 1}}]
    rollout = {"max_turns": 4, "action_tokens": True, "min_new_tokens": 1, "max_new_tokens": 1}
    mmrl.train(tiny_config(data=data, rollout=rollout, train={"steps": 1}))

    def shown():
        stills = "[...e.querySelectorAll('.still > div')].filter(own => +getComputedStyle(own).opacity)"
        return page.each(".player", f"{stills}.map(own => own.firstChild.innerText)")[:1]

    with mmrl.demo("run") as address:
        for place in (address, Path("run/report.html").absolute().as_uri()):
            page.open(place)
            page.tab("Runs") if place == address else None
            for still in ("Turn 4 of 4", "The end"):
                page.until(lambda still=still: shown() == [[still]])
            page.point_at(page.all(".player .still > i")[1], 0)
            assert shown() == [["Turn 2 of 4"]]


def test_a_run_of_the_first_release_opens(page):
    with mmrl.demo(shutil.copytree(ROOT / "tests/stored/run-0.1.0", Path("old"))) as address:
        page.open(address)
        for tab, panel in (("Runs", "#scores"), ("Evaluation", "#changes")):
            page.tab(tab)
            page.shows(f"{panel} .progress", "counting: accuracy")


GATED = """
import time
from pathlib import Path

import mmrl


def wait_at(name):
    Path(f"at-{name}").touch()
    while Path(f"hold-{name}").exists():
        time.sleep(0.05)


class Gated(mmrl.Task):
    def read_answer(self, sample):
        wait_at("data")
        return sample.answer

    def parse(self, text, sample, view):
        return text

    def reward(self, prediction, sample):
        return sum(map(ord, prediction)) % 7 / 6


def hold(completions, trainer_state, **_):
    if len(completions) > 2:  # a step of training, not an evaluation
        wait_at(trainer_state.global_step + 1)
    return [0.0] * len(completions)
"""


@pytest.mark.slow
def test_an_open_page_follows_a_run_from_its_start_through_a_kill_and_a_resume(page):
    Path("gated.py").write_text(GATED)
    for name in ("train", "eval"):
        write_lines(f"{name}.jsonl", [{"question": f"{name} {n}", "answer": "a"} for n in range(2)])
    data = {"task": "gated.py:Gated", "name": "d", "train": "train.jsonl", "eval": "eval.jsonl"}
    config = tiny_config(data=[data | {"rewards": {"gated.py:hold": 1}}], train={"steps": 7, "save_every": 3})
    command = [sys.executable, "-m", "mmrl", "train", save_config(config)]

    def run_to(step, training):
        for name in ("data", 1, 4, 6):
            Path(f"at-{name}").unlink(missing_ok=True)
        Path(f"hold-{step}").touch()
        for held in set(Path().glob("hold-*")) - {Path(f"hold-{step}")}:
            held.unlink()
        training = training or subprocess.Popen(command)
        processes.append(training)
        wait_until(lambda: Path(f"at-{step}").exists() or training.poll() is not None)
        assert training.poll() is None
        return training

    processes = []
    try:
        training = run_to("data", None)
        with mmrl.demo("run") as address:
            page.open(address)
            page.shows("#curves", "The run is checking its data")
            run_to(1, training)
            page.shows("#scores .progress", "d: accuracy")
            assert table(page, "#scores .progress")[0][1] == "0" and len(page.all("#curves .dot")) == 1
            page.tab("Evaluation")
            page.shows("#changes header", "Step 0")
            assert page.chosen("changes", "before") == "None yet" and "fixed" not in page.texts(".tally")[0]

            run_to(6, training)
            page.tab("Runs")
            page.until(lambda: page.each(STEP_BOX, "e.max") == ["5"])
            page.type(STEP_BOX, "5" + Keys.ENTER)
            page.shows("#rollouts", "Step 5: ")
            training.kill(), training.wait()
            training = run_to(4, None)
            page.shows("#rollouts", "Step 3: ")
            assert page.values(STEP_BOX) == ["3"] and page.all("#rollouts .case") and not any(page.texts(".trouble"))

            Path("hold-4").unlink()
            assert training.wait() == 0
            page.tab("Evaluation")
            page.shows("#changes", "Step 7 against step 0, on d.")
            page.tab("Try")
            page.shows("#try option:checked", "run")
    finally:
        for process in processes:
            process.kill()
