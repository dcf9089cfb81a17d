import pytest
import torch
from helpers import SHARED_FAMILIES, run_two_processes, save_config, tiny_config
from reference import make_groups, make_policy, our_gradients, plain_gradients

import mmrl
from mmrl.models.fsdp import shard
from mmrl.parallel.world import World
from mmrl.training.learn.learner import Learner


@pytest.mark.parametrize(
    ("name", "lora", "dtype", "gap"),
    [
        *((name, {"rank": 4}, "bfloat16", 0.02) for name in (*SHARED_FAMILIES[:5], "tiny-llava", "tiny-gemma4")),
        ("tiny-qwen3.5-moe", {"rank": 4, "experts": True}, "bfloat16", 0.05),  # rounding may choose another expert
        ("tiny-qwen3.5-moe", None, "bfloat16", 0.05),
        ("tiny-qwen3-vl", None, "bfloat16", 0.02),
        ("tiny-qwen2.5-vl", None, "float32", 1e-3),
    ],
)
def test_a_run_on_cuda_resumes_and_sampler_and_learner_agree(name, lora, dtype, gap):
    model = {
        "name": name,
        "device": "cuda",
        "dtype": dtype,
        "lora": lora,
        "train_vision": True,
        "activation_checkpointing": True,
    }
    config = tiny_config(model, train={"steps": 2, "kl": 0.05})
    mmrl.train(config)
    steps = mmrl.train(config, "train.steps=4").metrics[1:]
    assert len(steps) == 4 and all(row["logprob_gap"] < gap and row["grad_norm"] > 0 for row in steps)


@pytest.mark.parametrize("name", SHARED_FAMILIES)
def test_the_gradient_in_bfloat16_is_near_the_plain_one_on_a_cpu(name, tmp_path):
    plain, _ = make_policy({"name": name, "train_vision": True, "device": "cpu"})
    expected = plain_gradients(plain, make_groups(plain, tmp_path))
    policy, config = make_policy({"name": name, "train_vision": True, "device": "cuda", "dtype": "bfloat16"})
    ours = our_gradients(policy, Learner(policy, config, World()), make_groups(policy, tmp_path))
    ours, expected = (torch.cat([part.cpu().flatten() for part in whole.values()]) for whole in (ours, expected))
    assert (ours - expected).norm() < 0.1 * expected.norm()


@pytest.mark.real_gpus(1)
@pytest.mark.parametrize(
    "changes", ["rollout.max_staleness=1", "rollout.max_staleness=1 model.compile=true", "model.load_in_4bit=true"]
)
def test_overlapped_sampling_and_a_4bit_base_on_cuda(changes):
    if "4bit" in changes:
        pytest.importorskip("bitsandbytes")
    config = tiny_config({"name": "tiny-qwen2.5-vl", "device": "cuda", "lora": {"rank": 4}})
    steps = mmrl.train(config, changes.split()).metrics[1:]
    assert len(steps) == 3 and all(row["logprob_gap"] < 0.05 and row["grad_norm"] > 0 for row in steps)


@pytest.mark.real_gpus(2)
@pytest.mark.parametrize("lora", [None, {"rank": 4}])
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_gpus_train_and_one_resumes(parallel, lora):
    model = {"name": "tiny-qwen2.5-vl", "device": "cuda", "lora": lora, "train_vision": True}
    config = tiny_config(model, parallel=parallel, train={"prompts_per_step": 3, "kl": 0.05})
    run_two_processes("-m", "mmrl", "train", save_config(config))
    steps = mmrl.train(config, "train.steps=4").metrics[1:]
    assert len(steps) == 4 and all(row["logprob_gap"] < 0.02 and row["grad_norm"] > 0 for row in steps)


@pytest.mark.real_gpus(1)
@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_sharding_over_one_gpu_gives_the_plain_gradient(lora, tmp_path):
    """FSDP's own streams, casts and hooks around the GPU's kernels, for a machine that cannot run the test above."""
    model = {"name": "tiny-qwen2.5-vl", "lora": lora, "train_vision": True}
    policy, config = make_policy(model, train={"micro_batch_tokens": 100})
    expected = plain_gradients(policy, make_groups(policy, tmp_path))
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        shard(policy)
        policy.begin_stage(config)
        learner = Learner(policy, config, World())
        ours = our_gradients(policy, learner, make_groups(policy, tmp_path))
    finally:
        torch.distributed.destroy_process_group()
    ours, expected = (torch.cat([part.flatten() for part in whole.values()]) for whole in (ours, expected))
    assert learner._planner.keeps_weights_whole and (ours - expected).norm() < 0.1 * expected.norm()
