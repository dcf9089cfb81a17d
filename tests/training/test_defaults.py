"""What a run does when its config names no method, length or learning rate."""

from pathlib import Path

import pytest
from helpers import tiny_config, write_lines
from safetensors.numpy import load_file

import mmrl
from mmrl.tasks import classification
from mmrl.training.method import load_plan
from mmrl.training.preflight import prepare

MODEL = {"name": "tiny-qwen2.5-vl", "lora": {"rank": 4}}  # of width 128
COLOURS = {"task": "classification", "task_options": {"asks": "colour"}, "train": {"generate": 6}}


def open_config(dataset=(), train=(), **sections):
    config = tiny_config(MODEL, data=[COLOURS | dict(dataset)], **sections)
    return config | {"train": dict(train)}


def chosen(config):
    stages = prepare(load_plan(config), Path("data"), Path("views"), may_add_stage=True).plan.stages
    return [(stage.train.method, stage.train.steps, stage.learning_rate) for stage in stages]


class AnythingElse(classification.Classification):
    """Its label is no response to imitate."""

    def reward(self, prediction, sample):
        return float(prediction != sample.answer)


class PartlyWritten(classification.Classification):
    def reference(self, sample, view):
        return {False: sample.answer}[sample.row == 2]


def length(completions, **_):
    return [-float(len(str(completion))) for completion in completions]


@pytest.mark.parametrize(
    ("samples", "train", "expected"),
    [
        (6, {}, [("sft", 100, 3.9e-3), ("grpo", 25, 7.8e-4)]),
        (120, {"prompts_per_step": 2}, [("sft", 120, 3.9e-3), ("grpo", 30, 7.8e-4)]),
        (6, {"steps": 50}, [("sft", 40, 3.9e-3), ("grpo", 10, 7.8e-4)]),
        (6, {"steps": 500}, [("sft", 100, 3.9e-3), ("grpo", 400, 7.8e-4)]),
        (6, {"epochs": 20}, [("sft", 24, 3.9e-3), ("grpo", 6, 7.8e-4)]),
        (6, {"lr": 1e-5}, [("sft", 100, 5e-5), ("grpo", 25, 1e-5)]),
        (6, {"lr": 1e-2}, [("sft", 100, 1e-2), ("grpo", 25, 1e-2)]),
        (6, {"lr": 0}, [("sft", 100, 0), ("grpo", 25, 0)]),
        (6, {"method": "sft"}, [("sft", 100, 3.9e-3)]),
        (6, {"method": "sft", "lr": 1e-4, "steps": 7}, [("sft", 7, 1e-4)]),
    ],
)
def test_lengths_follow_the_data_and_rates_the_model(samples, train, expected):
    assert chosen(open_config({"train": {"generate": samples}}, train)) == expected


def test_full_weights_take_a_tenth_of_the_rate():
    assert chosen(open_config() | {"model": {"name": MODEL["name"]}})[0] == ("sft", 100, 3.9e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"train": {"method": "grpo"}},
        {"train": {"kl": 0.04}},
        {"train": {"mini_batches": 2}},
        {"train": {"steps": 19}},
        {"mixture": {"skip_tied": True}},
        {"rollout": {"tools": ["zoom"], "max_turns": 2}},
        {"rollout": {"max_new_tokens": 1}},
        {"dataset": {"style": "think"}},
        {"dataset": {"system": "Reason step by step."}},
        {"dataset": {"task": "math", "task_options": {}}},
        {"dataset": {"rewards": {f"{__file__}:length": 1}}},
        {"dataset": {"task": f"{__file__}:AnythingElse"}},
        {"dataset": {"task": f"{__file__}:PartlyWritten", "train": {"generate": 40}}},
    ],
)
def test_what_asks_for_rl_gets_rl_alone(changes):
    ((method, _, rate),) = chosen(open_config(**changes))
    assert (method, rate) == ("grpo", 2e-5)


def test_a_run_says_what_it_chose_and_equals_the_config_that_it_stores(capsys):
    config = open_config({"eval": {"generate": 12}}, {"steps": 25, "eval_every": 0})
    result = mmrl.train(config)
    assert "imitates the gold answers (20 steps at lr 0.0039), and then uses GRPO (5 steps" in capsys.readouterr().err
    assert [row["method"] for row in result.metrics[1:]] == ["sft"] * 20 + ["grpo"] * 5
    mmrl.train("run/config.yaml", "output=again")
    ours, again = (load_file(f"{name}/final/adapter_model.safetensors") for name in ("run", "again"))
    assert all((ours[name] == again[name]).all() for name in ours)


@pytest.mark.parametrize("train", [{"steps": 20}, {"epochs": 7, "prompts_per_step": 2}, {"method": "sft", "steps": 20}])
def test_a_run_resumes_as_it_began_when_the_defaults_have_changed(train, monkeypatch):
    def stop(row):
        if row["step"] == 3:
            raise KeyError

    config = open_config(train=train)
    expected = chosen(config)
    with pytest.raises(KeyError):
        mmrl.train(config, callbacks=[stop])
    monkeypatch.setattr("mmrl.training.defaults.LORA_RATE_TIMES_WIDTH", 0.1)
    assert len(mmrl.train(config).metrics) == sum(steps for _, steps, _ in expected)
    assert chosen("run/config.yaml") == expected


def test_a_change_of_length_goes_to_rl_and_a_changed_setting_is_refused():
    config = open_config(train={"steps": 20, "prompts_per_step": 1})
    with pytest.raises(KeyError):
        mmrl.train(config, callbacks=[lambda row: {False: None}[row["step"] == 17]])
    assert len(mmrl.train(config, "train.steps=18").metrics) == 18
    assert [row["method"] for row in mmrl.train(config, "train.steps=22").metrics] == ["sft"] * 16 + ["grpo"] * 6
    for change in ("train.lr=0.1", "train.schedule=cosine", "train.steps=10", "train.method=grpo"):
        with pytest.raises(mmrl.UserError, match="different config"):
            mmrl.train(config, change)
    with pytest.raises(mmrl.UserError, match=r"began without train\.kl"):
        mmrl.train(config, "train.kl=0.1")


def test_it_compares_with_a_run_of_one_stage_from_the_start():
    config = open_config({"eval": {"generate": 12}}, {"steps": 25, "eval_every": 0})
    result = mmrl.train(config)
    mmrl.train(config, "train.method=grpo", "train.steps=2", "output=alone")
    both, alone = mmrl.compare("run", "alone").variants
    assert (both.name, alone.name) == ("train.method=sft+grpo", "train.method=grpo")
    scores = [result.metrics[index]["eval/classification/accuracy"] for index in (0, -1)]
    assert both.gain.mean == scores[1] - scores[0] > 0


def test_another_program_s_metrics_are_not_taken_for_a_run():
    write_lines("run/metrics.jsonl", [{"step": 1, "loss": 2}])
    with pytest.raises(mmrl.UserError, match="is not an mmrl run"):
        mmrl.train(open_config())


@pytest.mark.parametrize("method", ["grpo", "sft"])
def test_a_run_that_began_at_the_rate_of_the_schema_keeps_it(method, monkeypatch, capsys):
    """As every run of format version 1 that left it out did."""
    config = open_config(train={"steps": 2} | ({"method": "sft"} if method == "sft" else {}))
    with monkeypatch.context() as earlier:
        earlier.setattr("mmrl.training.preflight.with_imitation_rates", lambda plan, *_: plan)
        mmrl.train(config)
    rows = mmrl.train(config, "train.steps=20", "train.eval_every=0").metrics
    assert {(row["method"], row["lr"]) for row in rows} == {(method, 2e-5)}
    assert ("as it has begun so" in capsys.readouterr().err) == (method == "grpo")
    assert chosen(load_plan("run/config.yaml").resolved() | {"output": "anew"}) == [(method, 20, 2e-5)]
