"""The parts for agents: the critic, offline values, DART's rest and VLM-RL's reward."""

import pytest
import torch
from corridor import corridor
from helpers import read_lines, tiny_config
from PIL import Image
from scripted import Bench, column
from tiny_clip import save_tiny_clip

import mmrl
from mmrl.config.mixture import MixtureSettings
from mmrl.objectives.losses import entropies_to_rank, entropy_floor
from mmrl.objectives.values import chunk_target, gae, imitation_weights, lambda_for, value_losses
from mmrl.scoring.transcript import Exchange
from mmrl.training.collect.prompts import Arm, Draw, Mixture, Outcome
from mmrl.training.parts.frame_reward import FrameReward

ACTING = {"max_turns": 4, "action_tokens": True, "min_new_tokens": 1, "max_new_tokens": 1}


def bench(train, rollout=(), **options):
    data = corridor(**options)
    return Bench(data.pop("task"), {"seed": 1}, train, {"max_turns": 9, "group_size": 2, **dict(rollout)}, **data)


def test_vla_rl_s_worked_examples():
    assert gae([0, 0, 1], [0.5, 0.6, 0.8], 0.99, 0) == pytest.approx([0.094, 0.192, 0.2])
    assert gae([0, 0, 1], [0.5, 0.6, 0.8], 0.99, 0.95)[0] == pytest.approx(0.451, abs=1e-3)
    settings = MixtureSettings(bandit={"signal": "failure", "temperature": 1, "rate": 1})
    mixture = Mixture([Arm(name, n, [0], 1) for n, name in enumerate("ab")], settings, (0,))
    mixture.learn([Outcome(Draw(n, n, 0), [], False, [rate]) for n, rate in enumerate((0.2, 0.8))])
    assert mixture.shares == pytest.approx([0.646, 0.354], abs=1e-3)


def test_a_value_gains_nothing_beyond_its_clip():
    values = torch.tensor([0.1, 0.5], requires_grad=True)
    value_losses(values, torch.zeros(2), torch.ones(2), 0.2).sum().backward()
    assert values.grad.tolist() == pytest.approx([-1.8, 0])


def test_ui_tars_2_s_worked_example():
    assert [lambda_for(length, 0.05) for length in (200, 2000, 10)] == pytest.approx([0.9, 0.99, 0.5])


def test_co_rft_s_worked_example():
    assert chunk_target([0, 0, 0, 1], 0.5, 0.99) == pytest.approx(1.451, abs=1e-3)
    assert imitation_weights(torch.tensor([0.0, -0.1, 1]), 0.1).tolist() == pytest.approx([1, 0.368, 20], abs=1e-3)


def test_ppo_learns_from_one_episode_for_each_seed_after_its_warm_up():
    train = {"method": "vla-rl", "steps": 14, "prompts_per_step": 16, "lr": 3e-4, "critic_warmup": 4}
    data = [corridor(max_actions=4) | {"train": {"generate": 50}}]
    rows = mmrl.train(
        tiny_config("tiny-qwen3-vl", data=data, train=train, rollout=ACTING | {"group_size": 1, "window": 1})
    ).metrics
    assert [bool(row["grad_norm"]) for row in rows[:5]] == [False] * 4 + [True]
    assert (
        rows[3]["explained_variance"] is not None
        and sum(column(rows[:4], "reward")) / 4 < 0.6 < 0.9 < rows[-1]["reward"]
    )


def test_a_new_critic_s_advantages_are_the_discounted_rewards():
    train = {"method": "vla-rl", "steps": 1, "prompts_per_step": 8, "critic_warmup": 0}
    mmrl.train(tiny_config(data=[corridor() | {"train": {"generate": 8}}], train=train, rollout=ACTING))
    rows = [row for row in read_lines("run/rollouts/step-000001.jsonl") if row["reward"]]
    for row in rows:
        ours = [row["advantage"] + own for own in row["step_advantages"]]
        assert ours[::-1] == pytest.approx([(0.99 * 0.95) ** n for n in range(len(ours))])
    assert rows


def test_dart_s_worked_examples():
    turns, tokens = entropies_to_rank(torch.tensor([1.0, 0.8, 0.1, 0.5, 0.0, 1.4, 0.3]), [2, 1, 1, 2, 1])
    assert (tokens >= entropy_floor(turns, 0.8)).tolist() == [True, True, False, True, True, True, True]
    own = bench({"turn_limit": True})
    own.score([["left", *["right"] * 3], ["left", "left", "left", *["right"] * 5]])
    assert [len(row["episode"]["turns"]) for row in own.score([["left"] * 9] * 2)] == [8, 8]


def test_a_demonstration_stands_in_until_there_is_a_success():
    rows = bench({"replay_successes": 1, "replay_demonstrations": True}, max_actions=3).score([["left"] * 3] * 2)
    assert column(rows, "origin") == [None, None, "replay"] and column(rows, "reward") == [0, 0, 1]
    assert rows[2]["advantage"] > 0 > rows[1]["advantage"]


def test_vlm_rl_s_worked_example():
    part, call = FrameReward(1, top_speed=25), {"info": {"speed": 20, "offset": 0.3}}
    assert (FrameReward(1).of_step(0.012, Exchange("")), part.of_step(0.012, Exchange("", call))) == pytest.approx(
        (0.6, 0.72)
    )
    assert part.of_step(0.012, Exchange("", call, reward=-10)) == -10


def test_each_frame_and_the_last_are_rated_as_transformers_clip_rates_them():
    model, processor = save_tiny_clip("clip")
    sentences = {"good_frame": "a red square", "bad_frame": "none"}
    row, _ = bench({"method": "vlm-rl", "frame_model": "clip", "frame_range": [-2, 2], **sentences}).score(
        [["right"] * 2] * 2
    )
    frames = [Image.open(turn["views"][0]["image"]) for turn in row["episode"]["turns"]]
    inputs = processor(text=list(sentences.values()), images=frames, padding="max_length", return_tensors="pt")
    good, bad = model(**inputs).logits_per_text / model.logit_scale.exp()
    assert row["terms"]["frame_reward"] == pytest.approx((1 - (bad - good + 2) / 4).sum().item() / 9, abs=1e-5)


def test_ppo_needs_labels():
    data = [{"task": "qa", "train": [{"question": "?", "answr": "a"}]}]
    with pytest.raises(mmrl.UserError, match="has no 'answer'"):
        mmrl.dry_run(tiny_config(data=data, train={"method": "ppo"}))
