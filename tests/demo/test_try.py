"""The demo's tab Try, in headless Chromium."""

import io
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from gradio.context import Context
from helpers import free_port, tiny_config, write_lines
from PIL import Image
from selenium.webdriver import Keys
from showcase import PLACE, photograph

import mmrl
from mmrl.demos import answerer, inputs, server


@pytest.fixture(scope="module")
def address(showcase):
    with mmrl.demo(showcase / "tuned", showcase / "taught") as address:
        yield address


@pytest.fixture
def opened(page, address):
    page.open(address)
    page.one(".example")
    return page


@pytest.fixture
def slow_tokens(monkeypatch):
    """Gives the jobs, each of which takes half a second for a token."""
    jobs, go_on = [], answerer.Job.go_on
    monkeypatch.setattr(answerer.Job, "go_on", lambda job: (jobs.append(job), time.sleep(0.5), go_on(job)))
    return jobs


def screenshot(element):
    return Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB")


def bounds(pixels, colour):
    rows, columns = np.nonzero(np.abs(pixels - colour).sum(2) < 60)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def within(outer, inner):
    """The inner box, in shares of the outer."""
    return [(end - outer[n % 2]) / (outer[n % 2 + 2] - outer[n % 2]) for n, end in enumerate(inner)]


def test_a_box_is_drawn_on_the_right_pixels_of_a_large_rotated_photograph(opened):
    opened.upload(photograph("large.jpg", (4500, 6000)))
    opened.one(".preview img")
    opened.ask()
    assert opened.texts(".replies .quiet").count("Read as [450, 3000, 1800, 5400]") == 2
    assert opened.texts(".replies header strong") == ["Base: taught", "tuned"] and not opened.all(".replies .verdict")
    shot = screenshot(opened.all(".replies .picture")[1])
    expected = [share * side for share, side in zip(PLACE, shot.size * 2, strict=True)]
    assert shot.width / shot.height == pytest.approx(0.75, abs=0.01) and shot.width > 300
    for colour in ((0xF0, 0x39, 0x9C), (0, 0, 255)):  # the prediction's outline, and the patch in the picture
        assert bounds(np.asarray(shot, int), colour) == pytest.approx(expected, abs=3)


def test_a_span_is_drawn_on_a_clip_s_timeline(opened, showcase):
    opened.choose("try", "task", "when")
    opened.upload(showcase / "clip.mp4")
    opened.one(".preview .film")
    opened.ask()
    track, bar = (opened.boxes(f".replies .track.prediction{part}")[1] for part in ("", " i"))
    assert within(track, bar)[::2] == pytest.approx([0.2, 0.6], abs=0.01)


@pytest.mark.parametrize(("question", "places"), [("Count", [(0.2, 0.6), (0.8, 0.2)]), ("Tap", [(0.25, 0.7)])])
def test_points_and_clicks_are_drawn_where_they_are(opened, question, places):
    opened.choose("try", "beside", "Nothing")
    opened.example(question)
    (frame,), dots = opened.boxes(".replies .picture"), opened.boxes(".replies svg.prediction .point")
    centres = sorted(np.reshape(within(frame, dot), (2, 2)).mean(0).tolist() for dot in dots)
    assert np.allclose(centres, places, atol=0.01) and opened.texts(".replies .verdict") == ["right"]


def test_each_zoom_is_a_step_and_the_answer_has_a_heading(opened):
    opened.choose("try", "beside", "Nothing")
    assert opened.example("What is there") == ["blue"]
    assert [text.partition("\n")[0] for text in opened.texts(".turn, .last")] == [
        "Step 1: zoom",
        "Step 2: zoom",
        "Answer",
    ]
    regions = opened.each(".replies svg.step rect", "['x', 'y', 'width', 'height'].map(name => +e.getAttribute(name))")
    assert regions == [[0, 160, 180, 240], [30, 200, 90, 160]] and opened.texts(".tag.step") == ["1", "2"]
    crop = screenshot(opened.all(".turn .picture")[1])
    assert np.median(np.asarray(crop), (0, 1)) == pytest.approx([0, 0, 255], abs=5)
    assert "Label: blue" in opened.texts(".replies")[0] and opened.texts(".prompt .response") == ["What is there"]


def test_a_request_for_frames_shows_them_and_their_span(opened):
    opened.choose("try", "beside", "Nothing")
    assert opened.example("See") == ["bars"] and "Step 1: frames" in opened.texts(".turn")[0]
    times = [float(text.removesuffix(" s")) for text in opened.texts(".turn time")]
    (track,), (bar,) = opened.boxes(".track.step"), opened.boxes(".track.step i")
    assert times and all(4 <= own <= 8 for own in times)
    assert within(track, bar)[::2] == pytest.approx([0.4, 0.8], abs=0.01)


def test_right_and_wrong_are_marked_and_no_prediction_shows_no_box(opened):
    opened.choose("try", "model", "taught")
    opened.shows("#try option:checked", "Base: tiny-qwen3-vl")
    untrained, _ = opened.example("Find it")
    assert opened.texts(".replies .verdict") == ["wrong", "right"], untrained
    assert opened.each(".replies .answer", "e.querySelectorAll('rect').length") == [0, 2]
    assert opened.texts(".blank strong") == ["Nothing predicted"]


def test_a_group_is_drawn_together(opened):
    opened.example("Find it")
    opened.click("#try .sample")
    opened.until(lambda: len(opened.all(".together")) == 2)
    for votes in opened.each(".replies .answer", "[...e.querySelectorAll('.vote')].map(vote => vote.innerText)"):
        assert sum(int(vote.split()[0]) for vote in votes) == 8
    read = sum(int(vote.split()[0]) for vote in opened.texts(".vote") if "No answer" not in vote)
    assert len(opened.all(".together svg.prediction rect")) == read > 8 and "of 8 right" in opened.texts("header")[-1]


def test_a_question_unlike_the_trained_ones_gets_neither_their_prompt_nor_their_limit(page):
    data = [{"task": "counting", "train": {"generate": 2}, "eval": {"generate": 2}}]
    mmrl.train(tiny_config(data=data, train={"steps": 1}))
    with mmrl.demo("run") as address:
        page.open(address)
        page.ask()
        assert page.texts(".replies") == ["Upload a picture for this task."]
        page.choose("try", "beside", "Nothing")
        page.click(".example")
        (short,) = page.answered()
        page.type("[name=question]", "Describe this picture." + Keys.ENTER)
        (long,) = page.answered()
        assert page.texts(".prompt .response") == ["Describe this picture."] and len(long) > max(3 * len(short), 80)
        assert "Read as" not in page.texts(".replies")[0] and "Label" not in page.texts(".replies")[0]
        page.click(".replies button", "Ask it as counting")
        page.shows(".prompt", "Describe this picture.\nAnswer with a")
        page.click("#try .sample")
        page.one(".replies .vote")
        assert "Answer with a" in page.texts(".prompt .response")[0]
        page.ask("How many squares?")
        assert page.texts(".prompt .response")[0].startswith("How many squares?\nAnswer with a")


def test_a_phrase_is_asked_as_grounding_without_the_example_s_label(opened):
    opened.example("Find it")
    assert opened.all(".preview svg.label")
    opened.ask("the blue patch")
    assert "Asked within the task's prompt." in opened.texts(".replies")[0] and not opened.all("#try svg.label")
    opened.ask("Describe it.")
    assert "Asked as you typed it" in opened.texts(".replies")[0]


def test_nothing_old_stays_beside_a_new_picture_or_model(opened, showcase):
    opened.example("What is there")
    opened.choose("try", "model", "taught")
    opened.shows("#try option:checked", "Base: tiny-qwen3-vl")
    assert not opened.all(".replies") and opened.chosen("try", "task") == "look (as trained)"
    opened.example("Find it")
    opened.upload(showcase / "red.png")
    opened.until(lambda: opened.values("[name=question]") == [""] and not opened.all(".replies, .preview svg"))
    assert opened.all(".preview img")


def test_a_list_that_is_left_unchanged_changes_nothing(opened):
    answers = opened.example("Find it")
    for name in ("model", "task"):
        opened.one(f"#try [name={name}]").click()
        opened.one(f"#try [name={name}]").send_keys(Keys.ESCAPE, Keys.TAB)
    assert opened.answered() == answers
    opened.type("[name=options]", "a")
    opened.choose("try", "model", "tuned")
    opened.choose("try", "beside", "Nothing")
    assert len(opened.ask()) == 1 and opened.values("#try textarea") == ["Find it", "a"] and opened.all(".preview img")


def test_an_open_page_asks_about_its_example_after_a_restart(page, showcase, monkeypatch):
    port = free_port()
    monkeypatch.setattr(Context, "id", 0)  # Gradio numbers components anew in each process
    with mmrl.demo(showcase / "tuned", port=port) as address:
        page.open(address)
        answers = page.example("What is there")
    page.shows("#try .trouble", "The demo does not answer")
    Context.id = 0
    with mmrl.demo(showcase / "tuned", port=port):
        assert page.ask() == answers == ["blue", "blue"] and page.texts(".replies .verdict") == ["right", "right"]


def test_on_a_phone_a_long_answer_is_in_sight_shows_progress_and_stops(page, address, slow_tokens):
    page.open(address, width=390, height=700)
    page.click(".example[aria-label$='Find it']")
    page.shows(".replies", "2 tokens, of at most 144")
    (_, top, _, bottom), *_ = page.boxes(".replies .answer")
    assert 0 <= top < bottom <= 700 and page.values("progress")[0] >= 2 and not page.overflowing("html")
    page.click(".stop")
    page.answered()
    page.until(slow_tokens[-1].work.done)
    assert page.texts(".replies .answer .quiet") == ["Stopped."] * 2 and not slow_tokens[-1].progress[0].is_done


def test_an_answer_stops_when_its_page_is_reloaded(opened, slow_tokens, monkeypatch):
    opened.click(".example[aria-label$='Find it']")
    opened.shows(".replies", "tokens, of at most")
    monkeypatch.setattr(answerer, "PATIENCE_SECONDS", 1)
    opened.driver.refresh()
    opened.until(slow_tokens[-1].work.done)
    assert answerer.OURS not in slow_tokens[-1].progress


def test_examples_have_distinct_names(page):
    mmrl.train(tiny_config(train={"steps": 1}))
    with mmrl.demo("run") as address:
        page.open(address)
        page.one(".example")
        assert len({button.accessible_name for button in page.all(".example")}) == 3


def test_bad_uploads_get_a_message(opened):
    Path("broken.png").write_bytes(b"\x89PNG\r\n\x1a\n nothing")
    opened.upload("broken.png")
    opened.shows(".preview .notice", "Image broken.png is damaged")
    opened.ask()
    (message,) = opened.texts(".replies .notice")
    assert "Image broken.png is damaged" in message and "/" not in message
    with Path("huge.png").open("wb") as file:
        file.truncate(inputs.MAX_UPLOAD_MB * 2**20 + 1)
    opened.upload("huge.png")
    opened.shows(".preview", "huge.png could not be uploaded. The limit is 100 MB.")


def test_without_arguments_there_are_generated_examples(page, monkeypatch):
    monkeypatch.setattr(server, "DEFAULT_MODEL", "tiny-smolvlm")
    with mmrl.demo(max_new_tokens=4, max_pixels=10_000) as address:
        page.open(address)
        page.click(".example")
        page.shows(".replies .verdict", "wrong")
        assert len(page.all(".example")) == 5 and page.chosen("try", "task") == "counting"


def test_an_example_is_asked_as_in_training_and_at_the_latest_checkpoint(page, showcase, monkeypatch):
    picture = str(showcase / "red.png")
    questions = [{"question": "How many?", "answer": 3}, {"question": "Which?", "answer": "A", "options": ["x", "y"]}]
    write_lines("q.jsonl", [row | {"image": picture} for row in questions])
    write_lines("d.jsonl", [{"answer": [], "label_set": [name], "image": picture} for name in ("cat", "dog")])
    data = [{"task": task, "train": name, "eval": name} for task, name in (("qa", "q.jsonl"), ("detection", "d.jsonl"))]
    loaded, answer = [], answerer._answer
    monkeypatch.setattr(answerer, "_answer", lambda *given: loaded.append(given[2].model.name) or answer(*given))
    mmrl.train(tiny_config(data=data, train={"steps": 1}))
    shutil.rmtree("run/final")
    assert "Detect all of these: dog." in Path("run/report.html").read_text()

    def asked(question):
        page.example(question)
        return page.texts(".prompt .response")[-1], Path(loaded[-1]).name

    with mmrl.demo("run") as address:
        page.open(address)
        assert asked("How many?") == ("How many?\nAnswer with a number.", "step-000001")
        assert page.texts(".replies header strong")[-1] == "run (step-000001)"
        assert asked("Detect all of these: dog.")[0].startswith("Detect all of these: dog.")
        mmrl.train(tiny_config(data=data, train={"steps": 2}))
        assert asked("Which?") == ("Which?\nA. x\nB. y\nAnswer with the option's letter.", "final")
        page.upload(picture)
        page.until(lambda: page.values("#try textarea") == ["", ""])
