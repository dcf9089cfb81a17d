"""Several datasets in one run: fixed weights, the bandit, and passing over prompts that tie."""

import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import (
    REAL_MODEL,
    VARIED_TASK,
    outcome,
    read_lines,
    run_two_processes,
    save_config,
    tiny_config,
    write_lines,
)

import mmrl
from mmrl.config.mixture import MixtureSettings
from mmrl.training.collect.prompts import Arm, Mixture, Outcome
from mmrl.training.method import load_plan

ADAPTIVE = {"bandit": {"levels": "difficulty"}, "skip_tied": True}


def mixture_of(sizes, weights, **settings):
    arms = [Arm(str(i), i, range(size), weight) for i, (size, weight) in enumerate(zip(sizes, weights, strict=True))]
    return Mixture(arms, MixtureSettings(**settings), (0,))


def varied_and_hopeless():
    """A random model's rewards always differ on the first, and always tie on the second."""
    rows = [{"question": f"Say {n}.", "answer": "zebra", "difficulty": n % 2} for n in range(4)]
    path = str(write_lines("d.jsonl", rows))
    return [{"task": VARIED_TASK, "name": "varied", "train": path}, {"task": "qa", "name": "hopeless", "train": path}]


def test_datasets_are_drawn_by_weight_and_every_sample_once_an_epoch():
    mixture = mixture_of([6, 2, 5], [3, 1, 0])
    drawn = Counter(mixture.draw()[1:] for _ in range(16))
    assert drawn == {(0, n): 2 for n in range(6)} | {(1, n): 2 for n in range(2)}


def test_the_bandit_s_worked_example():
    mixture = mixture_of([5, 5], [1, 1], bandit={"temperature": 1})
    first, second = (mixture._next_of(arm) for arm in range(2))
    mixture.learn([Outcome(first, [1.5, -0.5, -0.5, -0.5], False), Outcome(second, [0] * 4, True)])
    assert mixture.values == [0.375, 0] and mixture.shares[0] == pytest.approx(0.593, abs=1e-3)
    mixture.learn([Outcome(second, [0] * 4, True)])
    assert mixture.values == [0.375, 0]  # it does not decay without evidence
    assert sum(mixture.draw().arm == 0 for _ in range(2000)) / 2000 == pytest.approx(0.593, abs=0.03)


def test_a_prompt_that_ties_is_seldom_drawn_until_it_stops():
    mixture, drawn = mixture_of([2], [1], skip_tied={"revisit": 0.1}), []
    for step in range(2200):
        drawn.append(mixture.draw())
        mixture.learn([Outcome(drawn[-1], [0], tied=drawn[-1].sample == 0 and step < 2000)])
    assert sum(draw.sample == 0 for draw in drawn[:2000]) == pytest.approx(2000 / 11, rel=0.2)
    assert sum(draw.sample == 0 for draw in drawn[2100:]) == pytest.approx(50, abs=1)


def test_each_dataset_has_its_own_metrics_style_and_tools():
    data = [
        {"task": VARIED_TASK, "name": "looks", "train": {"generate": 2}, "tools": ["zoom"], "weight": 3},
        {"task": "counting", "train": {"generate": 8}, "style": "think"},
        {"task": "classification", "eval": {"generate": 2}},
    ]
    config = tiny_config(data=data, rollout={"max_turns": 2}, train={"steps": 2, "prompts_per_step": 4})
    looks, counting, _ = re.split(r"\nDataset ", mmrl.dry_run(config))[1:]
    assert "zoom" in looks and "<think>" not in looks and "zoom" not in counting and "<think>" in counting
    last = mmrl.train(config).metrics[-1]
    assert (last["data/looks/prompts"], last["data/looks/epochs"], last["data/counting/epochs"]) == (3, 3, 0.25)
    rewards = [row["reward"] for row in read_lines("run/rollouts/step-000002.jsonl") if row["dataset"] == "looks"]
    assert last["data/looks/reward"] == pytest.approx(sum(rewards) / 12) and "eval/classification/accuracy" in last
    assert load_plan("run/config.yaml").stages == load_plan(config).stages


@pytest.mark.slow
def test_an_adaptive_mixture_turns_to_what_teaches_and_resumes_exactly_on_two_processes():
    config = tiny_config(
        data=varied_and_hopeless(), mixture=ADAPTIVE, train={"steps": 10, "prompts_per_step": 4, "lr": 1e-5}
    )
    steps = mmrl.train(config, "output=whole").metrics
    assert steps[0]["share/varied/0"] == steps[0]["share/hopeless/1"] == 0.25
    assert steps[-1]["share/varied/0"] + steps[-1]["share/varied/1"] > 0.9
    mmrl.train(config, "train.steps=4")
    mmrl.train(config)
    assert outcome("run") == outcome("whole") and not Path("run/final/mixture.json").exists()
    mmrl.train(config, "output=two", "train.steps=4")
    run_two_processes("-m", "mmrl", "train", save_config(config), "output=two")
    assert outcome("two")[2] == outcome("whole")[2]
    write_lines("d.jsonl", [row | {"difficulty": 0} for row in read_lines("d.jsonl")])
    with pytest.raises(mmrl.UserError, match="levels have changed"):
        mmrl.train(config, "train.steps=11")
    assert re.search(r"Weights over time.*hopeless/1", Path("whole/report.html").read_text())


def test_skipping_alone_moves_rollouts_off_a_hopeless_dataset():
    config = tiny_config(
        data=varied_and_hopeless(), mixture={"skip_tied": True}, train={"steps": 15, "prompts_per_step": 4}
    )
    late = mmrl.train(config).metrics[5:]
    assert 0 < sum(row["data/hopeless/prompts"] for row in late) < 10 < sum(row["skipped_prompts"] for row in late)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("mixture.bandit.levels=dificulty", "Did you mean 'difficulty'"),
        ("mixture.bandit=true data.1.weight=0", "nothing to choose between"),
        ("mixture.skip_tied=true train.method=sft", "set it in the stages that sample"),
        ("data.0.train=null", "'train' is required"),
        ("data.0.train.mislabel=0.5", "goes with 'generate'"),
    ],
)
def test_a_mixture_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(mmrl.UserError, match=message):
        mmrl.dry_run(tiny_config(data=varied_and_hopeless()), overrides.split())


@pytest.mark.real_model
def test_the_real_model_trains_on_images_video_and_text_together():
    text = write_lines("text.jsonl", [{"question": "Name a colour.", "answer": "red"}])
    data = [
        {"task": "counting", "train": {"generate": 1}},
        {"task": "qa", "name": "clips", "task_options": {"scene": "order"}, "train": {"generate": 1}},
        {"task": VARIED_TASK, "name": "text", "train": str(text)},
    ]
    sections = {
        "media": {"max_pixels": 256 * 256, "max_frames": 2},
        "train": {"steps": 1, "prompts_per_step": 3, "kl": 0.01},
    }
    (row,) = mmrl.train(tiny_config({"name": REAL_MODEL, "lora": {"rank": 4}}, data=data, **sections)).metrics
    assert [row[f"data/{name}/prompts"] for name in ("counting", "clips", "text")] == [1, 1, 1]
    assert row["images_encoded"] == 3 and row["grad_norm"] > 0 and row["logprob_gap"] < 1e-3
