"""The parts of objectives that act on groups and batches, on real episodes."""

import math
import re
from pathlib import Path

import pytest
import torch
from helpers import ROOT, read_lines, save_config, tiny_config
from pydantic import TypeAdapter
from reference import assert_same_gradients, make_groups, make_policy, our_gradients, plain_distributions, plain_model
from scripted import ALL_WRONG, MIXED, Bench, column, question

import mmrl
from mmrl.config.presets import PRESETS
from mmrl.errors import UserError
from mmrl.parallel.world import World
from mmrl.training.learn.learner import Learner
from mmrl.training.method import build_parts, load_plan


def test_dynamic_sampling_fills_the_batch_with_groups_that_teach():
    bench = Bench("qa", question(), {"method": "dapo", "prompts_per_step": 2})
    rows = bench.score([*ALL_WRONG, *MIXED, *["yes"] * 4, *ALL_WRONG, *MIXED, *MIXED])
    assert column(rows[::4], "dropped") == [True, None, True, True, None, True]  # the last is one too many
    assert [len(group.episodes) for group in bench.groups] == [0, 4, 0, 0, 4, 0]
    assert (bench.summary(rows)["dropped_groups"], bench.summary(rows)["reward"]) == (4, 7 / 24)


def test_dynamic_sampling_gives_up_and_is_not_fooled_by_length():
    bench = Bench("qa", question(), {"method": "dapo", "resample": 2}, {"max_new_tokens": 10})
    rows = bench.score(["no", "no", "no", "no!!!!!!!", *ALL_WRONG])
    assert column(rows[:4], "reward") == [0, 0, 0, -0.5] and all(column(rows, "dropped"))


def test_the_accuracy_filter_takes_a_group_out_of_the_denominator():
    bench = Bench("qa", question(), {"accuracy_range": [0.1, 0.6], "prompts_per_step": 3})
    bench.score([*MIXED, "yes", "yes", "yes", "no", *ALL_WRONG])
    policy, config = make_policy("tiny-qwen3-vl")
    assert Learner(policy, config, World()).prepare(bench.groups)[1].episodes == 4


def test_the_accuracy_filter_keeps_a_group_that_got_a_replayed_success():
    bench = Bench("qa", question(), {"method": "arpo", "accuracy_range": [0.1, 0.9]})
    assert [any(column(bench.score(own), "dropped")) for own in (ALL_WRONG, MIXED, ALL_WRONG)] == [True, False, False]


def test_weights_multiply_the_advantage():
    rows = Bench("qa", question(), {"difficulty_weight": True}).score(MIXED)
    assert rows[0]["advantage"] == pytest.approx(1.5 * math.exp(0.75), abs=1e-3)
    bench = Bench("qa", question(), {"method": "apo", "verbosity_base": 2})
    rows = bench.score(["yes", "no!!!!", "no", "no"])  # "yes" has three tokens, and "no" one
    assert column(rows, "advantage") == pytest.approx([1.5, -0.5 * (2 - 2**-2), -0.5, -0.5], abs=1e-3)
    assert [e.kl_weight for e in bench.group.episodes] == pytest.approx([0.4932, 1, 1, 1], abs=1e-4)


def test_lite_ppo_sees_the_whole_step():
    rows = Bench("qa", question(), {"method": "lite-ppo", "prompts_per_step": 2}).score(MIXED + ALL_WRONG)
    assert rows[0]["advantage"] == pytest.approx(0.75 / 8**-0.5, abs=1e-3)


def test_luffy_s_teacher_is_in_the_baseline_and_chord_s_is_not():
    rows = Bench("qa", question(), {"method": "luffy"}, {"group_size": 8}).score(["no"] * 7)
    assert column(rows, "advantage") == [*[-1 / 8] * 7, 7 / 8] and rows[7]["origin"] == "reference"

    bench = Bench("qa", question(), {"method": "chord"})
    assert column(bench.score(ALL_WRONG), "advantage") == [0] * 4
    policy, config = make_policy("tiny-qwen3-vl", train={"method": "chord"})
    (one,), totals, _ = Learner(policy, config, World()).prepare(bench.groups)
    assert [bench.family.chat.decode(episode.ids) for episode in one.episodes] == ["yes"]
    assert (totals.episodes, totals.tokens, totals.imitated_tokens) == (4, 8, 4)


def test_a_stale_episode_s_ratio_is_against_the_policy_that_sampled_it(tmp_path):
    policy, config = make_policy("tiny-qwen3-vl")
    (group,), learner = make_groups(policy, tmp_path, [[]]), Learner(policy, config, World())
    (episode,) = group.episodes = group.episodes[:1]
    episode.is_stale, episode.advantage = True, -1.0
    episode.turns[0].logprobs = (learner.forward([group], learner.distribution)[0] - math.log(2)).tolist()
    measured = learner.learn([group], 0)
    assert (measured["loss"], measured["logprob_gap"]) == (pytest.approx(2), None)


@pytest.mark.parametrize("model", [{"name": "tiny-qwen3-vl", "lora": {"rank": 2}}, {"name": "tiny-smolvlm"}])
@pytest.mark.parametrize("shared", [True, False])
def test_the_entropy_parts_against_plain_transformers(model, shared, tmp_path):
    parts = {"top_entropy": 0.3, "entropy_bonus": 0.5, "micro_batch_tokens": 60}
    policy, config = make_policy(model | {"share_prompt": shared}, train=parts)
    groups, plain = make_groups(policy, tmp_path, [[(90, 60)], []]), plain_model(policy)
    groups[1].episodes[0].advantage = 0  # its tokens count towards the threshold all the same
    episodes = [(group.prompt, episode) for group in groups for episode in group.episodes]
    scored = [plain_distributions(plain, policy.family.processor, *own, policy.banned_ids)[0] for own in episodes]
    entropies = [torch.distributions.Categorical(logits=own).entropy() for own in scored]
    floor = torch.cat(entropies).quantile(0.7) - 1e-5
    for (_, episode), log_probs, entropy in zip(episodes, scored, entropies, strict=True):
        own = log_probs[range(len(episode.ids)), episode.ids]
        ((-episode.advantage * own * (entropy >= floor) - 0.5 * entropy).mean() / len(episodes)).backward()
    expected = {name: weight.grad for name, weight in plain.named_parameters() if weight.requires_grad}
    assert_same_gradients(our_gradients(policy, Learner(policy, config, World()), groups), expected)


def test_the_documented_advantage_and_loss_train_from_beside_their_config():
    code = re.search(r"```python\n(# mine\.py\n.*?)```", (ROOT / "docs" / "methods.md").read_text(), re.DOTALL)
    Path("project").mkdir()
    Path("project/mine.py").write_text(code[1])
    train = {"advantage": "mine.py:above_median", "loss": "mine.py:soft_gate", "steps": 1}
    own = mmrl.train(save_config(tiny_config(train=train), "project/c.yaml")).metrics[1]
    assert sorted(column(read_lines("run/rollouts/step-000001.jsonl")[:4], "advantage")) == [-1, 0, 1, 1]
    # At a ratio of 1, the gate has the slope of the clipped loss.
    usual = mmrl.train("project/c.yaml", "output=usual", "train.loss=clipped").metrics[1]
    assert own["grad_norm"] == pytest.approx(usual["grad_norm"], rel=1e-4) and own["loss"] != usual["loss"]


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        ("advantage", "def f(rewards): return rewards.mean()", r"shape \[4\], not one of shape \[\]"),
        ("advantage", "def f(rewards): return rewards / 0", "for the rewards"),
        ("advantage", "def g(rewards): return rewards", "no function named 'f'"),
        ("loss", "def f(tokens, ratio): return -tokens.advantages", "no gradient"),
    ],
)
def test_a_mistake_in_an_own_part_is_named(key, body, message):
    Path("mine.py").write_text(body)
    with pytest.raises(UserError, match=rf"mine\.py.*{message}"):
        mmrl.train(tiny_config(train={key: "mine.py:f"}))


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"method": "cispo", "clip_high": 0.3}, "clip_high goes with loss: clipped"),
        ({"method": "cispo", "dual_clip": 3}, "dual_clip goes with"),
        ({"weight_cap": 3}, "weight_cap goes with loss: weighted"),
        ({"batch_scale": "rewards"}, "twice"),
        ({"method": "rloo", "aggregation": "token"}, "aggregation: sequence"),
        ({"method": "luffy", "imitation": 0.1}, "Choose one"),
        ({"step_discount": 0}, "no effect without step_advantage"),
        ({"kl_by_difficulty": True}, "no effect without kl"),
        ({"accuracy_range": [0.9, 0.1]}, "lowest, highest"),
        ({"accuracy_range": [10, 90]}, "less than or equal to 1"),
        ({"method": "rloo", "loss": "weighted"}, "no gradient through the ratio"),
        ({"dual_clip": 0.5}, "above 1, or 0"),
        ({"advantage": "centered"}, "Did you mean 'centred'"),
        ({"method": "sft", "top_entropy": 0.2}, "no meaning"),
        ({"method": "stable-reinforce"}, "needs a judge"),
    ],
)
def test_a_combination_without_sense_is_refused(train, message):
    with pytest.raises(UserError, match=message):
        mmrl.dry_run(tiny_config(train=train))


@pytest.mark.parametrize("method", PRESETS)
def test_every_method_takes_kl_and_is_documented(method):
    needed = {"vlm-rl": {"good_frame": "clear", "bad_frame": "crashed"}, "dart-gui": {"turn_limit": False}}
    models = {"judge": {"model": "tiny-smolvlm"}, "teacher": {"model": "tiny-smolvlm"}}
    configs = {
        kl: tiny_config(train={"method": method, "kl": kl} | needed.get(method, {}), **models) for kl in (0, 0.1)
    }
    if "preference" in PRESETS[method].train:  # it has its own beta
        with pytest.raises(UserError, match=f"kl has no meaning for method {method}"):
            load_plan(configs[0.1])
    else:
        assert all(load_plan(config).stages[0].train.objective.kl == kl for kl, config in configs.items())
    assert f"| `{method}`" in (ROOT / "docs" / "methods.md").read_text()


def test_the_training_loop_knows_no_method_by_name():
    source = "".join(
        path.read_text() for name in ("training", "objectives") for path in (ROOT / "mmrl" / name).rglob("*.py")
    )
    named = [method for method in PRESETS for _ in range(source.count(f'"{method}"'))]
    assert named == ["distill"]  # as the key train.distill, which self-play refuses


@pytest.mark.parametrize("method", PRESETS)
def test_every_key_of_a_preset_is_a_valid_setting(method):
    fields = type(load_plan(tiny_config()).stages[0].train).model_fields
    for key, value in PRESETS[method].train.items():
        assert TypeAdapter(fields[key].rebuild_annotation()).validate_python(value) is not None


def test_no_built_in_part_is_on_by_default():
    assert build_parts(load_plan(tiny_config()).stages[0]) == []
