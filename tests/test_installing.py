"""Outside the checkout, a built wheel has everything that the quickstart needs."""

import os
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT

SOURCES = ("mmrl", "tasks", "configs", "data", "demos")


def test_the_wheel_is_whole_and_trains(tmp_path):
    for name in SOURCES:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    files = [path for name in SOURCES for path in (tmp_path / "source" / name).rglob("*.*")]
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "source"], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((tmp_path / "source/dist").glob("*.whl"))) as wheel:
        assert sum(name.startswith("mmrl/") for name in wheel.namelist()) == len(files)
        wheel.extractall("site")

    program = "import mmrl.cli, mmrl.tasks; print(mmrl.tasks.__file__); mmrl.cli.main()"
    small = "model.name=tiny-smolvlm train.steps=1 data.0.train.generate=2 data.0.eval.generate=2"
    command = [sys.executable, "-c", program, "train", "quickstart", *small.split()]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout
    assert printed.startswith(str(tmp_path / "site"))
    assert "before 0." in printed and "Next: mmrl eval runs/quickstart --task counting" in printed
