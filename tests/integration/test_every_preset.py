"""However a batch is split, and wherever a run is stopped, each preset learns the same."""

import shutil

import pytest
import torch
from every_preset import NAMES, cold_start, config_of
from helpers import ROOT, outcome, read_lines, run_two_processes
from reference import assert_same_gradients
from safetensors.torch import load_file

import mmrl
from mmrl.datasets.generation import generate_dataset
from mmrl.runs.run_folder import RunFolder
from mmrl.scoring.registry import load_task


@pytest.fixture(scope="session")
def folder(made_once):
    """With the cold start, and the runs on two processes."""

    def make(folder):
        cold_start(folder)
        generate_dataset(load_task("qa", {"scene": "order"}), 3, folder / "clips", 0)
        generate_dataset(load_task("classification", {"asks": "colour"}), 10, folder / "colours", 0)
        run_two_processes(ROOT / "tests/every_preset.py", folder)

    return made_once("presets", make)


def gradients(run, step):
    """Adam's first moment is a weighted sum of every update's gradient."""
    state = load_file(run / f"checkpoints/step-{step:06}/optimiser.safetensors")
    return {"all": torch.cat([value.flatten() for name, value in sorted(state.items()) if name.endswith(":exp_avg")])}


def steps_sampled_alike(*runs):
    """Rounding in an update can tip one later draw over to the next token, and the runs then part."""
    for step in (1, 2, 3):
        ours, theirs = (read_lines(RunFolder(run).rollouts_file("step", step)) for run in runs)
        if differing := sum(a["response"] != b["response"] for a, b in zip(ours, theirs, strict=True)):
            assert differing == 1 and step > 1
            return step - 1
    return 3


@pytest.mark.parametrize("name", NAMES)
def test_a_preset_is_the_same_split_on_two_processes_and_resumed(name, folder):
    whole = mmrl.train(config_of(name, folder, "whole")).output
    split = mmrl.train(config_of(name, folder, "split"), "train.micro_batch_tokens=1", "rollout.batch_size=1").output
    for other in (split, folder / "two" / name):
        steps = steps_sampled_alike(other, whole)
        assert_same_gradients(gradients(other, steps), gradients(whole, steps), tolerance=1e-3)
        for key in ("reward", "grad_norm"):
            ours, theirs = ([row[key] for row in read_lines(run / "metrics.jsonl")[-3:]] for run in (other, whole))
            assert ours[:steps] == pytest.approx(theirs[:steps], rel=1e-3)

    resumed = shutil.copytree(
        whole, folder / "resumed" / name, ignore=shutil.ignore_patterns("final", "step-00000[23]")
    )
    mmrl.train(config_of(name, folder, "resumed"))
    assert outcome(resumed) == outcome(whole)
