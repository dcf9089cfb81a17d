"""mmrl.json: what a saved model needs beside its weights to be asked as it was in training."""

from pathlib import Path

from mmrl.config.schema import MediaSettings, Section, TaskSettings
from mmrl.config.validation import validate
from mmrl.errors import UserError
from mmrl.files import read_versioned, write_versioned
from mmrl.media.view import Coords

FILE_NAME = "mmrl.json"


class TrainedTask(Section):
    dataset: str
    settings: TaskSettings
    # These are kept where every training sample had the same.
    question: str | None = None
    options: list[str] = []
    labels: list[str] = []


class Manifest(Section):
    base: str | None = None  # the model under a LoRA adapter
    coords: Coords | None = None
    media: MediaSettings = MediaSettings()
    max_new_tokens: int = 512
    tasks: list[TrainedTask] = []

    def save(self, folder: Path) -> None:
        write_versioned(folder / FILE_NAME, self.model_dump(mode="json"))


def read_manifest(model: str) -> Manifest | None:
    path = Path(model) / FILE_NAME
    return validate(Manifest, read_versioned(path), path) if path.is_file() else None


def model_location(name: str | Path) -> str:
    """A run's folder stands for its final model."""
    folder = Path(name)
    if (folder / "final").is_dir():
        return str(folder / "final")
    if (folder / "run.json").is_file():
        raise UserError(f"{name}: the run has not finished. Resume it, or name a folder in {folder / 'checkpoints'}.")
    return str(name)
