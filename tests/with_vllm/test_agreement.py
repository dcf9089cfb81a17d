"""After every update, vLLM samples the distribution that the learner scores."""

import json
import os
import sys
from pathlib import Path

import pytest
from corridor import corridor
from engines import ENGINES, VARIANTS, assert_in_step, config_for, sampled_steps, train_apart, zoom_stages
from helpers import (
    REAL_MODEL,
    ROOT,
    SHARED_FAMILIES,
    VARIED_TASK,
    numbered_clip,
    read_lines,
    run_to_end,
    run_two_processes,
    save_config,
    write_lines,
)

QUICK = {("tiny-qwen3-vl", "full", "colocated")}
CASES = [
    pytest.param(name, variant, engine, marks=[pytest.mark.quick] * ((name, variant, engine) in QUICK))
    for name in ("tiny-qwen2.5-vl", "tiny-qwen3-vl")
    for variant in VARIANTS
    for engine in ENGINES
    if variant != "lora-vision" or (engine == "server") == (name == "tiny-qwen3-vl")
]


@pytest.mark.parametrize(("name", "variant", "engine"), CASES)
def test_images_video_text_and_a_zoom_episode(name, variant, engine):
    config = config_for(name, variant, engine)
    if variant == "full":
        config["stages"] = [{}, *zoom_stages()]
    else:  # LoRA on random weights does not learn to write a call, so the zoom is made for it
        zoom = {"method": "mgpo", "steps": 2, "prompts_per_step": 3}
        config["stages"] = [{}, {"train": zoom}]
    assert_in_step(train_apart(config), 5)
    last = sorted(Path("run/rollouts").glob("step-*"))[-1]
    views = [
        view
        for row in read_lines(last)
        for turn in row.get("episode", {}).get("turns", ())
        for view in turn.get("views", ())
    ]
    assert any("region" in view or variant != "full" for view in views)
    assert not list(Path("run/vllm").glob("weights-*"))


def test_action_tokens_in_a_window():
    data = [corridor(max_actions=5) | {"train": {"generate": 4}}]
    rollout = {"max_turns": 5, "window": 2, "action_tokens": True, "min_new_tokens": 0, "max_new_tokens": 2}
    steps = train_apart(
        config_for("tiny-qwen3-vl", "full", "colocated", data=data, rollout=rollout, train={"entropy_bonus": 0.1})
    )
    assert_in_step(steps, 3)
    assert all(row["turns"] > 2 and row["grad_norm"] > 0 for row in steps)


@pytest.mark.parametrize("name", ["tiny-smolvlm", "tiny-internvl"])
def test_the_other_families_weights(name):
    assert_in_step(train_apart(config_for(name, "full", "colocated")), 3)


@pytest.mark.parametrize(
    ("name", "variant", "engine"),
    [
        ("tiny-llava", "full", "server"),
        ("tiny-qwen3.5", "lora", "colocated"),
        ("tiny-qwen3.5-moe", "full", "server"),
        ("tiny-qwen3-vl-moe", "lora", "server"),
        ("tiny-gemma4", "lora-vision", "server"),
        ("tiny-glm4v", "lora", "colocated"),
    ],
)
def test_images_and_clips_of_two_shapes_in_a_run(name, variant, engine):
    config = config_for(name, variant, engine, train={"steps": 2, "prompts_per_step": 4}, rollout={"group_size": 3})
    wide = {"question": "And this?", "answer": "red", "video": numbered_clip("wide.mp4", range(4), size=(192, 48)).name}
    write_lines("d.jsonl", [*read_lines("d.jsonl"), wide])
    assert_in_step(train_apart(config), 2)


LORA, EXPERTS = {"lora": {"rank": 4}}, {"lora": {"rank": 4, "experts": True}}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("tiny-qwen3.5-moe", LORA, marks=pytest.mark.quick),
        pytest.param("tiny-llava", LORA, marks=pytest.mark.quick),
        ("tiny-qwen3.5", {}),
        ("tiny-qwen3.5-moe", EXPERTS),
        ("tiny-qwen3-vl-moe", {}),
        ("tiny-qwen3-vl-moe", EXPERTS),
        ("tiny-gemma4", LORA),
        ("tiny-gemma4", {}),
        ("tiny-glm4v", {}),
        ("tiny-qwen2.5-vl", LORA | {"share_prompt": False}),
        ("llava_next", LORA),
        ("gemma3", LORA),
        ("mistral3", {}),
        ("glm4v_moe", {}),
    ],
    ids=str,
)
def test_every_kind_of_weight_arrives_and_two_turns_agree_with_transformers(name, settings, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    said = run_to_end(sys.executable, Path(__file__).with_name("each_weight.py"), name, json.dumps(settings))
    result = json.loads(next(line for line in said.splitlines() if line.startswith('{"gaps"')))
    print(result)
    assert max(result["gaps"]) < 1e-4 and result["as_adapter"] == (settings.get("lora") == LORA["lora"])


# vLLM takes no features for Gemma 4, and has no dense Qwen4.
@pytest.mark.parametrize("name", [name for name in SHARED_FAMILIES if name not in ("tiny-gemma4", "tiny-qwen4")])
def test_pixels_and_features_against_plain_transformers(name, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    run_to_end(sys.executable, Path(__file__).with_name("against_transformers.py"), name)


@pytest.mark.real_model
@pytest.mark.parametrize(("variant", "engine"), [("lora", "colocated"), ("full", "server")])
def test_the_real_model(variant, engine):
    config = config_for(
        REAL_MODEL,
        variant,
        engine,
        data=[{"task": VARIED_TASK, "name": "d", "train": {"generate": 1}}],
        media={"max_pixels": 512 * 512},
        train={"prompts_per_step": 1, "lr": 1e-3 if variant == "lora" else 2e-5},
        rollout={"group_size": 2, "max_new_tokens": 4, "temperature": 1.2},
    )
    assert_in_step(train_apart(config), 3)


@pytest.mark.parametrize(("variant", "engine"), [("full", "colocated"), ("lora-vision", "server")])
def test_two_processes_with_sharded_weights(variant, engine):
    config = config_for("tiny-qwen3-vl" if engine == "server" else "tiny-qwen2.5-vl", variant, engine, parallel="fsdp")
    run_two_processes("-m", "mmrl", "train", save_config(config))
    assert_in_step(sampled_steps(), 3)
