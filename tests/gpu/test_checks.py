"""A fast path that computes something else is found, reported and not used."""

import pytest
import torch
from helpers import run_cli, tiny_config

import mmrl
from mmrl.models import cuda, fusion
from mmrl.models.verification import failures

MODEL = {"name": "tiny-qwen2.5-vl", "lora": {"rank": 4}}


def wrong_flash_backward(monkeypatch):
    right = cuda.flash_backward
    monkeypatch.setattr(cuda, "flash_backward", lambda *arguments: [1.2 * part for part in right(*arguments)])


def missing_flash(monkeypatch):
    monkeypatch.setattr(cuda, "flash", lambda *_: torch.ops.aten.no_such_kernel())


def idle_graph(monkeypatch):
    monkeypatch.setattr(cuda.Recorder, "capture", lambda *_: lambda: None)


def wrong_compiler(monkeypatch):
    monkeypatch.setattr(fusion, "_chosen", {})
    monkeypatch.setattr(fusion, "_compiled", lambda function: lambda *inputs: [2 * x for x in function(*inputs)])


@pytest.mark.parametrize("fault", [wrong_flash_backward, missing_flash, idle_graph, wrong_compiler])
def test_a_run_takes_the_reference_path(fault, monkeypatch, capsys):
    expected = mmrl.train(tiny_config(MODEL, output="sound", train={"steps": 1})).metrics[1]
    fault(monkeypatch)
    mmrl.models.gpu_checks._flash_agrees.cache_clear()
    step = mmrl.train(tiny_config(MODEL | {"compile": fault is wrong_compiler}, train={"steps": 1})).metrics[1]
    assert "failed its check on this device" in capsys.readouterr().err and len(failures) == 1
    assert step["logprob_gap"] < 0.02 and step["grad_norm"] == pytest.approx(expected["grad_norm"], rel=0.5)
    failures.clear()


@pytest.mark.real_gpus(1)
@pytest.mark.parametrize("name", ["tiny-qwen2.5-vl", "tiny-qwen3.5"])
def test_a_compiled_run(name):
    config = tiny_config(MODEL | {"name": name, "compile": True, "train_vision": True}, train={"kl": 0.05})
    steps = mmrl.train(config).metrics[1:]
    assert all(row["logprob_gap"] < 0.02 and row["grad_norm"] > 0 for row in steps)
    assert fusion._chosen and all(chosen is not key[0] for key, chosen in fusion._chosen.items())


@pytest.mark.real_gpus(1)
def test_the_doctor():
    result = run_cli("doctor")
    print(result.out)
    assert result.code == 0 and "+ torch.compile" in result.out
