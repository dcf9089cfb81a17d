"""Outside the checkout, a built wheel has everything that the quickstart, the tutorial and the demo need."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import REAL_MODEL, ROOT, read_lines, run_to_end
from packaging.requirements import Requirement
from visiting import User, responses

SOURCES = ("mmrl", "tasks", "configs", "data", "demos")


@pytest.fixture(scope="session")
def installed(made_once):
    """The environment of a shell whose `mmrl` is the wheel's."""

    def make(folder):
        for name in SOURCES:
            shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, folder / "source")
        files = [path for name in SOURCES for path in (folder / "source" / name).rglob("*.*")]
        run_to_end(sys.executable, "-m", "build", "--wheel", "--no-isolation", folder / "source")
        (wheel,) = (folder / "source/dist").glob("*.whl")
        run_to_end(
            sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel
        )
        with zipfile.ZipFile(wheel) as content:
            assert sum(name.startswith("mmrl/") for name in content.namelist()) == len(files)

    site = made_once("wheel", make) / "site"
    path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(site), "PATH": path}
    program = "import mmrl.demos, mmrl.tasks; print(mmrl.__file__, mmrl.demos.__file__, mmrl.tasks.__file__)"
    assert all(
        file.startswith(str(site)) for file in run_to_end("python", "-P", "-c", program, env=environment).split()
    )
    return environment


def test_the_quickstart_trains(installed):
    small = "model.name=tiny-smolvlm train.steps=1 data.0.train.generate=2 data.0.eval.generate=2"
    printed = run_to_end("mmrl", "train", "quickstart", *small.split(), env=installed)
    assert "before 0." in printed and "Next: mmrl eval runs/quickstart --task counting" in printed


def test_the_tutorial_s_commands_end_in_a_working_demo(installed):
    """As they are written, but for a tiny model, smaller pictures and two steps a stage."""
    text = (ROOT / "docs/tutorial.md").read_text().replace(REAL_MODEL, "tiny-smolvlm")
    (config,) = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    Path("parts.yaml").write_text(re.sub(r"steps: \d+", "steps: 2", config).replace("262144", "16384"))
    script, _, demo = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).rstrip().rpartition("\n")
    printed = run_to_end("bash", "-ec", script, env=installed)
    assert (
        "faulty (30), good (30)" in printed and "difference" in printed and len(read_lines("predictions.jsonl")) == 20
    )
    assert all(Path(name).exists() for name in ("sheet.png", "runs/parts/report.html", "evals/report.html"))

    with subprocess.Popen(demo.split(), env=installed, stdout=subprocess.PIPE, text=True) as server:
        try:
            user = User(re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0])
            answer = user.ask("parts/val/faulty/1.png", model="sorter", task="classification (as trained)")
        finally:
            server.terminate()
    assert server.returncode == 0
    assert responses(answer) == [read_lines("predictions.jsonl")[0]["response"].strip()]


def test_torch_has_an_upper_bound_that_admits_the_tested_release():
    """The CPU's fast paths call its private operators."""
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (torch,) = (requirement.specifier for requirement in listed if requirement.name == "torch")
    assert version("torch") in torch and "3.0" not in torch
