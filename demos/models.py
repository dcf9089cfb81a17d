"""The models on show, and the tasks that they can be asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmrl.config.schema import class_name
from mmrl.errors import UserError
from mmrl.models.manifest import Manifest, TrainedTask, manifest_of, short_name
from mmrl.plugins import is_trusted
from mmrl.records.sample import Sample
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.registry import load_task, task_names
from mmrl.scoring.task import Task

FREELY = "Ask freely"


@dataclass(frozen=True)
class Choice:
    """An entry of the list of tasks."""

    task: str
    dataset: str | None = None  # the one that it is asked like
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    is_free: bool = False

    def load(self) -> Task[Any]:
        return load_task(self.task, self.options)

    @property
    def answers_alone(self) -> bool:
        """Whether the task loads here, and needs neither records nor a browser."""
        try:
            return not self.load().interactive
        except UserError:
            return False


class Model:
    def __init__(self, name: str, location: str, run: StoredRun | None, own_tasks: Sequence[str]) -> None:
        self.name = name
        self.location = location
        self.run = run
        self.manifest: Manifest = manifest_of(self.location)
        self.base = self.manifest.base or (run.stages[0].model.name if run else None)
        self.choices: dict[str, Choice] = {}
        self.untrusted: list[str] = []
        named = {class_name(task): task for task in own_tasks}
        for trained in self.manifest.tasks:
            task = named.get(class_name(trained.settings.task), trained.settings.task)
            if not is_trusted(task):
                self.untrusted.append(task)
            elif (choice := Choice(task, trained.dataset, trained.settings.task_options)).answers_alone:
                self.choices[f"{trained.dataset} (as trained)"] = choice
        learned = {choice.task for choice in self.choices.values()}
        self.choices[FREELY] = Choice("qa", options={"kind": "free"}, is_free=True)
        for task in (*own_tasks, *task_names()):
            if task not in learned and Choice(task).answers_alone:
                self.choices[class_name(task)] = Choice(task)

    @property
    def title(self) -> str:
        """With its checkpoint, as a run that is training moves on under an answer."""
        folder = Path(self.location)
        return f"{self.name} ({folder.name})" if self.run and folder.parent.name == "checkpoints" else self.name

    @property
    def base_name(self) -> str:
        return f"Base: {short_name(self.base)}" if self.base else ""

    def manifest_for(self, choice: Choice) -> Manifest:
        """The manifest, with only the dataset that the choice is asked like."""
        tasks = [task for task in self.manifest.tasks if task.dataset == choice.dataset]
        return self.manifest.model_copy(update={"tasks": tasks})

    def trained(self, choice: Choice) -> TrainedTask | None:
        return next(iter(self.manifest_for(choice).tasks), None)

    def usual_question(self, choice: Choice) -> str:
        """What is asked if nothing is typed."""
        trained = self.trained(choice)
        question, labels = (trained.question or "", tuple(trained.labels)) if trained else ("", ())
        return question or choice.load().question(Sample("", "", label_set=labels))
