"""The learner on a GPU: its gradient, and how it fits its passes to the memory."""

import sys

import pytest
import torch
from helpers import SHARED_FAMILIES, tiny_config
from reference import assert_same_gradients, make_groups, make_policy, make_prompt, our_gradients, plain_gradients

import mmrl
from mmrl.errors import RunError
from mmrl.models import cuda
from mmrl.parallel.world import World
from mmrl.rollout.sizing import USABLE_SHARE
from mmrl.sequences.episode import Episode, Group, Turn
from mmrl.training.learn.learner import Learner
from mmrl.training.memory import pass_cost

LORA = {"name": "tiny-qwen2.5-vl", "lora": {"rank": 4}, "dtype": "float32"}


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
@pytest.mark.parametrize("name", SHARED_FAMILIES)
def test_the_gradient_through_flash_attention_is_the_plain_one(name, lora, exact_flash, tmp_path):
    policy, config = make_policy(
        {"name": name, "train_vision": True, "lora": lora, "activation_checkpointing": bool(lora)}
    )
    tolerance, groups = exact_flash(policy), make_groups(policy, tmp_path)
    ours, expected = our_gradients(policy, Learner(policy, config, World()), groups), plain_gradients(policy, groups)
    ours, expected = (torch.cat([part.flatten() for part in whole.values()]) for whole in (ours, expected))
    assert (ours - expected).norm() < tolerance * expected.norm()


def test_a_width_that_is_padded_gives_the_plain_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr("mmrl.models.blocks.ALIGNMENT", 24)
    for lora in (None, {"rank": 4}):
        policy, config = make_policy(LORA | {"train_vision": True, "lora": lora})
        groups = make_groups(policy, tmp_path)
        ours = our_gradients(policy, Learner(policy, config, World()), groups)
        assert_same_gradients(ours, plain_gradients(policy, groups), 1e-3)


def test_a_pass_makes_the_host_wait_for_nothing(pretend, tmp_path):
    waits = []
    for budget in (10_000, 1):
        policy, config = make_policy(LORA | {"dtype": "auto"}, train={"micro_batch_tokens": budget})
        learner = Learner(policy, config, World())
        passes, totals, _ = learner.prepare(make_groups(policy, tmp_path))
        pretend.waits = 0
        learner.backward(passes, totals)
        waits.append((len(passes), pretend.waits))
    assert waits[0][0] == 1 and waits[1][0] > 3 and waits[1][1] <= waits[0][1] <= 8


def test_less_memory_gives_smaller_passes_and_then_checkpointing(tmp_path, monkeypatch):
    policy, config = make_policy(LORA)
    learner, groups = Learner(policy, config, World()), make_groups(policy, tmp_path)
    expected, cost, chosen = (
        plain_gradients(policy, groups),
        pass_cost(policy.model, config, policy.device, 1, False),
        [],
    )
    for tokens in (1000, 150, 70):
        free = (cost.fixed + cost.activations(tokens, 0)) / USABLE_SHARE + learner.optimizer.bytes_to_come
        monkeypatch.setattr(cuda, "free_bytes", lambda _, free=free: free)
        assert_same_gradients(our_gradients(policy, learner, groups), expected, 1e-3)
        chosen.append((len(learner.prepare(groups)[0]) > 1, policy.checkpointing))
    assert chosen == [(False, False), (True, False), (True, True)]


def test_with_almost_no_memory_a_pass_holds_one_response(tmp_path, monkeypatch):
    policy, config = make_policy(LORA)
    monkeypatch.setattr(cuda, "free_bytes", lambda _: 0)
    group = Group(
        make_prompt(policy, tmp_path, [(200, 200)]),
        [Episode(turns=[Turn([30 + i] * 5)], advantage=1) for i in range(4)],
    )
    assert len(Learner(policy, config, World()).prepare([group])[0]) == 4 and policy.checkpointing


def test_memory_that_a_sleeping_vllm_has_given_back_is_free(pretend, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (63, 80))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 75)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 73)
    assert cuda.free_bytes(torch.device("cuda")) == 65


def run_out_of_memory(policy, monkeypatch, over_tokens):
    """In the middle of a backward pass, when the later layers have added their gradients."""
    usual, first = policy.backbone.run_layer, policy.backbone.decoder.layers[0]

    def fail(_):
        raise torch.OutOfMemoryError

    def run_layer(layer, compute, hidden):
        output = usual(layer, compute, hidden)
        if layer is first and len(hidden) > over_tokens[0] and output.requires_grad:
            output.register_hook(fail)
        return output

    monkeypatch.setattr(policy.backbone, "run_layer", run_layer)


def test_a_pass_that_runs_out_of_memory_changes_nothing_but_the_passes(tmp_path, monkeypatch, capsys):
    results = []
    for over_tokens in ([10**6], [150]):
        policy, config = make_policy(LORA, train={"kl": 0.5, "top_entropy": 0.5})
        learner = Learner(policy, config, World())
        for weight in policy.trainable().values():  # away from the reference
            weight.data *= 1.5
        run_out_of_memory(policy, monkeypatch, over_tokens)
        results.append(our_gradients(policy, learner, make_groups(policy, tmp_path)))
    assert_same_gradients(*results, 1e-3)
    assert "ran out of memory" in capsys.readouterr().err
    our_gradients(policy, learner, make_groups(policy, tmp_path))
    assert "ran out of memory" not in capsys.readouterr().err  # the next step knows

    over_tokens[0] = 1
    with pytest.raises(RunError, match="smallest pass"):
        our_gradients(policy, learner, make_groups(policy, tmp_path))


def test_running_out_of_memory_elsewhere_is_explained(monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("mmrl.rollout.cache.GroupCache._empty", fail)
    with pytest.raises(RunError, match=r"Lower rollout\.batch_size"):
        mmrl.train(tiny_config(LORA))


def test_a_run_that_cannot_fit_is_refused_before_it_writes_anything(monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "free_bytes", lambda _: 10**8)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)  # weighing a 4-bit base as a remedy must not need it
    with pytest.raises(mmrl.UserError, match=r"needs at least \d\.\d GB on each GPU, and 0.1 GB are free"):
        mmrl.train(tiny_config())
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_a_card_without_bfloat16_trains_in_float32_and_refuses_bfloat16(pretend):
    pretend.has_bfloat16 = False
    assert all(row["logprob_gap"] < 1e-4 for row in mmrl.train(tiny_config(train={"steps": 1})).metrics[1:])
    with pytest.raises(mmrl.UserError, match="bfloat16, which this GPU lacks"):
        mmrl.train(tiny_config({"name": "tiny-smolvlm", "dtype": "bfloat16"}, output="other"))
