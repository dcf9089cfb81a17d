import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from mmrl.errors import UserError
from mmrl.tasks._browser import find_programs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMRL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MMRL_FEATURE_CACHE_MB", "0")  # else what a test encodes would depend on those before it
        patch.setenv("HF_DATASETS_CACHE", str(tmp_path_factory.mktemp("datasets")))
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    """Public annotations, model outputs and images. They are not part of the project."""
    folder = Path(os.environ.get("MMRL_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"no test data in {folder}; set MMRL_TEST_DATA"
        )
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a named folder that `make` has filled, once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()

    def folder_of(name, make):
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
        with FileLock(f"{folder}.lock"):
            if not (folder / "made").exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                (folder / "made").touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def showcase(made_once):
    from showcase import make_showcase

    return made_once("showcase", make_showcase)


@pytest.fixture(scope="session")
def colour_run(made_once):
    """A model whose answer depends on the picture: it names its colour."""

    def train(folder):
        from trl_style import colour_dataset

        import mmrl

        rows = [{"question": "What colour?", "image": r["image"], "answer": r["solution"]} for r in colour_dataset(60)]
        steps = {"method": "sft", "steps": 40, "prompts_per_step": 6, "lr": 1e-3}
        model = {"name": "tiny-qwen2.5-vl", "train_vision": True}
        mmrl.train(model=model, task="qa", data=rows, train=steps, rollout={"max_new_tokens": 6}, output=folder / "run")

    return made_once("colours", train) / "run"


@pytest.fixture(scope="session")
def chromium():
    try:
        find_programs()
    except UserError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="module")
def page(chromium):
    from visiting import browser

    with browser() as page:
        yield page
