"""The runs and models on show, as they are now. A run may begin, save and resume under an open page."""

import functools
from collections.abc import Sequence
from pathlib import Path

from mmrl.config.schema import MediaSettings, ModelSettings
from mmrl.errors import UserError
from mmrl.evaluation.overrides import Overrides
from mmrl.files import distinct_names
from mmrl.models.loading import load_family
from mmrl.models.manifest import model_location, require_model
from mmrl.plugins import absolute_name, users_class
from mmrl.report.lines import palette
from mmrl.runs.run_folder import RunFolder
from mmrl.runs.stored_run import StoredRun
from mmrl.scoring.task import Task

from .models import Model


class Shelf:
    def __init__(self, sources: Sequence[str], own_tasks: Sequence[str], overrides: Overrides) -> None:
        for task in own_tasks:
            users_class(task, Task, ())
        paths = [Path(source).expanduser() for source in sources]
        self._own_tasks = tuple(map(absolute_name, own_tasks))
        self._sources = dict(zip(distinct_names(paths), sources, strict=True))
        named = zip(self._sources, map(RunFolder, paths), strict=True)
        self._folders = {name: folder for name, folder in named if folder.exists or folder.is_preparing}
        self.colours = palette(self._folders)
        self._run = functools.lru_cache(len(sources))(self._open_run)
        self._model = functools.lru_cache(len(sources))(Model)
        for name, source in self._sources.items():
            if name not in self._folders:  # a mistyped name should not wait for the first question
                require_model(source)
                load_family(ModelSettings(name=source, **overrides.given("trust_remote_code")), MediaSettings())
        self.models()

    def runs(self) -> dict[str, StoredRun]:
        return {name: self._run(name, own.record_stamp) for name, own in self._folders.items() if own.exists}

    def models(self) -> dict[str, Model]:
        runs, found = self.runs(), self._locations()
        return {name: self._model(name, found[name], runs.get(name), self._own_tasks) for name in found}

    @property
    def absence(self) -> str:
        """Why there is no run to look at."""
        if self._folders:
            return "The run is checking its data and its model. It appears here when it begins."
        return "To look into a run, start the demo with its folder: mmrl demo runs/NAME"

    def runs_stamp(self) -> str:
        return repr([(run.folder.record_stamp, run.stamp) for run in self.runs().values()])

    def models_stamp(self) -> str:
        return repr(self._locations())

    def _open_run(self, name: str, _stamp: str) -> StoredRun:
        return StoredRun(self._folders[name].path, name)

    def _locations(self) -> dict[str, str]:
        return {name: location for name in self._sources if (location := self._location(name))}

    def _location(self, name: str) -> str | None:
        """A folder or a hub id; for a run that is still training, its latest checkpoint."""
        if (folder := self._folders.get(name)) is None:
            return model_location(self._sources[name])
        try:
            return model_location(folder.path) if folder.exists else None
        except UserError:
            return str(latest.path) if (latest := folder.checkpoints.latest()) else None
