from pathlib import Path

import pytest
import yaml
from helpers import run_cli, tiny_config

from mmrl import UserError
from mmrl.training.learn.optimizer import learning_rate
from mmrl.training.method import load_plan

MINIMAL = "model: {name: tiny-smolvlm}\ndata:\n  - task: counting\n    train: train.jsonl\n"


def write(text, name="config.yaml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stepz=3", "unknown key 'train.stepz'. Did you mean 'steps'?"),
        ("modle.name=x", "Did you mean 'model'?"),
        ("data.0.stile=think", "unknown key 'data.0.stile'. Did you mean 'style'?"),
        ("model.lora.rang=4", "Did you mean 'rank'?"),
        ("lr=0.1", "Did you mean 'lr' under 'train'?"),
        ("train.steps=many", "train.steps"),
        ("train.lr=.nan", "train.lr"),
        ("train.method=a2c", "train.method"),
        ("rollout.top_p=0.8", "unknown key 'rollout.top_p'"),
        ("rollout.temperature=0", "rollout.temperature"),
        ("rollout.group_size=1", "group_size"),
        ("rollout.min_new_tokens=999", "min_new_tokens"),
        ("data.3.weight=1", "position in a list of 1"),
        ("data.0.template=no field", "{question}"),
        ("data.0.weight=0", "weight"),
        ("steps", "key=value"),
    ],
)
def test_a_mistake_names_its_key(override, message):
    result = run_cli("train", write(MINIMAL), override)
    assert result.code == 2 and message in result.err and "Traceback" not in result.err


def test_overrides_are_typed_and_reach_into_lists():
    overrides = ["train.lr=2e-4", "data.0.train.limit=5", "model.lora.rank=4", "data.0.template={question}: go"]
    (config,) = load_plan(write(MINIMAL), overrides).stages
    assert (config.train.lr, config.model.lora.rank, config.output) == (2e-4, 4, "runs/config")
    assert (config.data[0].train.path, config.data[0].train.limit) == ("train.jsonl", 5)
    assert config.data[0].template == "{question}: go"


def test_inputs_are_found_beside_the_config_and_overrides_in_the_working_folder(tmp_path):
    for name in ("project/train.jsonl", "train.jsonl", "project/val.jsonl", "val.jsonl"):
        write("", name)
    (config,) = load_plan(write(MINIMAL, "project/config.yaml"), ["data.0.eval=val.jsonl"]).stages
    assert (config.data[0].train.path, config.data[0].eval.path) == (
        str(tmp_path / "project/train.jsonl"),
        str(tmp_path / "val.jsonl"),
    )


def test_yaml_as_windows_saves_it():
    clean = load_plan(write(MINIMAL))
    assert load_plan(write(MINIMAL.replace("\n", "\r\n\r\n"), encoding="utf-8-sig")) == clean
    assert load_plan(write(MINIMAL, encoding="utf-16")) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "seed: 1\nseed: 2\n", "line 6: key 'seed' appears twice"),
        (MINIMAL + "train:\n\tsteps: 2\n", "line 6"),
        (MINIMAL + "seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        ("a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)), "limit"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("", "keys and values"),
    ],
    ids=["duplicate", "tab", "code", "aliases", "nesting", "empty"],
)
def test_bad_yaml_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        load_plan(write(text))


def test_stages_override_the_base_and_survive_being_written_out():
    stages = [{"train": {"method": "sft", "steps": 2}}, {"model": {"train_vision": True}, "train": {"kl": 0.1}}]
    plan = load_plan(tiny_config(stages=stages))
    assert [(s.train.method, s.train.steps, s.train.kl) for s in plan.stages] == [("sft", 2, None), ("grpo", 3, 0.1)]
    assert list(plan.steps_of(1)) == [3, 4, 5]
    assert load_plan(write(yaml.safe_dump(plan.resolved()))) == plan


def test_stages_that_cannot_be_honoured_are_refused():
    with pytest.raises(UserError, match=r"model\.name must be the same"):
        load_plan(tiny_config(stages=[{}, {"model": {"name": "tiny-llava"}}]))
    with pytest.raises(UserError, match=r"no effect.*stages\.1\.train\.steps"):
        load_plan(tiny_config(stages=[{"train": {"steps": 1}}, {"train": {"steps": 2}}]), ["train.steps=9"])


def test_a_preset_gives_defaults_that_the_config_overrides():
    config = load_plan(tiny_config(train={"method": "mini-o3", "clip_high": 0.25}, rollout={"max_turns": 3})).stages[0]
    assert (config.rollout.tools, config.rollout.max_turns, config.rollout.eval_max_turns) == (["zoom"], 3, 12)
    assert (config.train.objective.mask, config.train.objective.clip_high) == (["over_turn"], 0.25)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [0.5, 1, 1, 1, 1]), ("linear", [0.5, 1, 0.75, 0.5, 0.25]), ("cosine", [0.5, 1, 0.8536, 0.5, 0.1464])],
)
def test_learning_rate(schedule, expected):
    (config,) = load_plan(tiny_config(train={"lr": 1, "steps": 5, "warmup_steps": 1, "schedule": schedule})).stages
    assert [learning_rate(config, done) for done in range(5)] == pytest.approx(expected, abs=1e-4)
