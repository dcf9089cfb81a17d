import pytest
import torch
from helpers import SHARED_FAMILIES, tiny_config

import mmrl

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 1e-3), ("bfloat16", 0.02)])
@pytest.mark.parametrize("lora", [None, {"rank": 4}])
@pytest.mark.parametrize("name", [*SHARED_FAMILIES, "tiny-llava"])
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
