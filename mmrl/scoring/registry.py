"""Finding a task by its name, or in a user's file."""

import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
import typing
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import create_model

from mmrl.config.schema import Section
from mmrl.config.validation import validate
from mmrl.errors import UserError, suggestion
from mmrl.files import cache_folder
from mmrl.scoring.task import Task

PACKAGE = "mmrl.tasks"


def task_names() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module(PACKAGE).__path__)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load_task(name: str, options: Mapping[str, Any] | None = None) -> Task[Any]:
    """`name` is a built-in task's, or `file.py:ClassName`."""
    file, _, class_name = name.rpartition(":")
    if file:
        tasks = _tasks_in(_import_file(Path(file)))
        if class_name not in tasks:
            raise UserError(
                f"{file}: has no subclass of mmrl.Task named '{class_name}'. {suggestion(class_name, tasks)}"
            )
        task_class = tasks[class_name]
    elif name in task_names():
        (task_class,) = _tasks_in(importlib.import_module(f"{PACKAGE}.{name}")).values()
    else:
        raise UserError(f"unknown task '{name}'. {suggestion(name, task_names())} Your own is given as file.py:Class.")
    if inspect.isabstract(task_class):
        raise UserError(f"task {name} must define {' and '.join(sorted(task_class.__abstractmethods__))}")
    return task_class(**_checked_options(task_class, options or {}, f"options of task {name}"))


def absolute_task_name(name: str) -> str:
    file, _, class_name = name.rpartition(":")
    return f"{Path(file).resolve()}:{class_name}" if file else name


def is_trusted(name: str) -> bool:
    """Whether a saved model may ask for this task: a built-in one, or a file that the user has named before."""
    file = name.rpartition(":")[0]
    return not file or (Path(file).is_absolute() and _trust_mark(Path(file)).exists())


def _trust_mark(path: Path) -> Path:
    return cache_folder() / "named-tasks" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]


def _import_file(path: Path) -> ModuleType:
    mark = _trust_mark(path)
    spec = importlib.util.spec_from_file_location(f"mmrl_task_{mark.name}", path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise UserError(f"{path}: the task's Python file does not exist")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (SyntaxError, ImportError) as error:
        raise UserError(f"{path}: cannot be imported ({error})") from None
    mark.parent.mkdir(exist_ok=True)
    mark.touch()
    return module


def _tasks_in(module: ModuleType) -> dict[str, type[Task[Any]]]:
    classes = inspect.getmembers(module, inspect.isclass)
    return {name: cls for name, cls in classes if issubclass(cls, Task) and cls.__module__ == module.__name__}


def _checked_options(task_class: type[Task[Any]], options: Mapping[str, Any], where: str) -> dict[str, Any]:
    types = typing.get_type_hints(task_class, include_extras=True)
    fields: dict[str, Any] = {field.name: (types[field.name], field) for field in dataclasses.fields(task_class)}
    return dict(validate(create_model("Options", __base__=Section, **fields), options, where))
