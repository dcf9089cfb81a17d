"""The demo's server: several users, its limits, and what it keeps to itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import run_cli, write_lines
from PIL import Image
from showcase import COLOURS
from visiting import User, responses

import mmrl
from mmrl.demos import answerer
from mmrl.errors import UserError
from mmrl.evaluation.eval_model import EvalModel


@pytest.fixture(scope="module")
def address(showcase):
    with mmrl.demo(showcase / "tuned") as address:
        yield address


def test_five_users_at_once_each_get_their_own_answer(address, showcase):
    def asked(colour):
        return responses(User(address).ask(showcase / f"{colour}.png"))

    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(asked, COLOURS)) == [[colour] for colour in COLOURS]


def test_a_full_queue_refuses(address, showcase, monkeypatch):
    released, user = threading.Event(), User(address)
    monkeypatch.setattr(answerer, "_answer", lambda *_: released.wait())
    monkeypatch.setattr(answerer, "MAX_WAITING", 2)
    monkeypatch.setattr(answerer, "PATIENCE_SECONDS", 600)
    try:
        replies = [user.submit(user.upload(showcase / "red.png").json()) for _ in range(4)]
    finally:
        released.set()
    assert "Waiting…" in replies[1]["html"] and "2 questions are waiting already" in replies[-1]["html"]
    user.call("follow", replies[2]["ticket"])


@pytest.mark.parametrize(
    ("names", "asked", "message"),
    [
        (["red.png"] * 9, {}, "over the limit of 8"),
        (["red.png", "clip.mp4"], {}, "one clip, or only pictures"),
        (["where.jsonl"], {}, "Where.jsonl is neither"),
        (["red.png"], {"question": "?" * 4001}, "over the limit of 4000"),
        (["red.png"], {"task": "when (as trained)"}, "clip"),
        (["red.png"], {"model": "gone"}, "no longer has this model"),
        ([], {"task": "where (as trained)"}, "Upload a picture"),
        ([], {"task": "peek (as trained)"}, "Upload a clip"),
        ([], {"task": "ocr"}, "Upload a picture"),
        ([], {"task": "Ask freely"}, "Type a question"),
    ],
)
def test_a_question_that_cannot_be_asked(address, showcase, names, asked, message):
    assert message in User(address).ask(*(showcase / name for name in names), **asked)


def test_no_file_is_served_or_read(address, showcase):
    user, secret = User(address), Path("secret.png").absolute()
    Image.new("RGB", (64, 64), "red").save(secret)
    (uploaded,) = user.upload(secret).json()
    for path in (secret, "secret.png", showcase / "tuned/config.yaml", uploaded):
        assert {user.http.get(f"gradio_api/{route}{path}").status_code for route in ("file=", "file/")} == {403}
    for path in (str(secret), f"{Path(uploaded).parent}{'/..' * 20}{secret}"):
        for reply in (user.submit([path]), user.call("show", {"values": {"files": [path]}})):
            assert "Upload it again" in reply["html"]
    assert user.http.get("config", headers={"Host": "elsewhere.test"}).status_code == 403
    config = user.http.get("config").json()
    assert address.startswith("http://127.0.0.1:") and not config["analytics_enabled"]


def test_others_need_a_password_and_uploads_leave_no_trace(showcase, monkeypatch):
    for option in ("--host=0.0.0.0", "--share"):
        result = run_cli("demo", showcase / "tuned", option)
        assert result.code == 2 and "MMRL_DEMO_PASSWORD" in result.err
    monkeypatch.setenv("MMRL_DEMO_PASSWORD", "open sesame")
    with mmrl.demo(showcase / "taught") as address:
        user = User(address)
        assert user.http.get("config").status_code == user.upload(showcase / "red.png").status_code == 401
        assert user.http.post("gradio_api/component_server", json={}).status_code == 401
        assert user.http.post("login", data={"username": "mmrl", "password": "guess"}).status_code == 400
        user.http.post("login", data={"username": "mmrl", "password": "open sesame"}).raise_for_status()
        (uploaded,) = user.upload(showcase / "red.png").json()
        base, ours = responses(user.ask(showcase / "red.png", model="taught", beside="Base: tiny-qwen3-vl"))
        assert ours == "red" != base
        with (
            pytest.raises(UserError, match="--port"),
            mmrl.demo(showcase / "taught", port=int(address.split(":")[2][:-1])),
        ):
            pass
    assert not Path(uploaded).exists()


@pytest.mark.parametrize("train_vision", [False, True])
def test_the_base_beside_an_adapter_shares_its_weights(showcase, train_vision, monkeypatch):
    write_lines("d.jsonl", [{"question": "Name", "answer": "green", "image": str(showcase / "red.png")}])
    lie = {"name": "colour", "task": "classification", "template": "{question}", "train": "d.jsonl"}
    model = {"name": str(showcase / "taught/final"), "lora": {"rank": 4}, "train_vision": train_vision}
    train = {"method": "sft", "steps": 15, "prompts_per_step": 1, "lr": 5e-3}
    mmrl.train({"output": "lie", "model": model, "data": [lie], "train": train, "media": {"max_pixels": 112 * 112}})
    loads, load = [], EvalModel.load_policy
    monkeypatch.setattr(EvalModel, "load_policy", lambda *given, **more: loads.append(1) or load(*given, **more))
    with mmrl.demo("lie") as address:
        for _ in range(2):
            assert responses(User(address).ask(showcase / "red.png", model="lie", beside="Base: taught")) == [
                "red",
                "green",
            ]
    assert len(loads) == 1
