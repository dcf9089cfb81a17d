"""The program that runs simulators for `_simulators.py`. It talks only to the process that started it."""

import functools
import numbers
import os
import pickle
import sys
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmrl.plugins import users_class
from mmrl.scoring.task import Task

SOCKET = "socket"
MAX_DEMONSTRATED = 10_000  # actions


class Start(NamedTuple):
    frame: NDArray[np.uint8]
    mission: str
    space: Any
    names: list[str]  # of the actions, if the environment has any


class Moved(NamedTuple):
    frame: NDArray[np.uint8]
    rewards: list[float]  # one for each action that was taken
    has_ended: bool
    success: bool | None
    info: dict[str, float]


class Running:
    """One episode."""

    def __init__(self, packed: bytes, seed: int) -> None:
        self._task, name = _unpacked(packed)
        self._env = self._task.make(name)
        self._observation, _ = self._env.reset(seed=seed)

    def start(self) -> Start:
        mission = self._observation.get("mission", "") if isinstance(self._observation, dict) else ""
        return Start(self._frame(), str(mission), self._env.action_space, _own_names(self._env.unwrapped))

    def step(self, actions: Sequence[Any]) -> Moved:
        rewards = []
        for action in actions:
            self._observation, reward, terminated, truncated, info = self._env.step(action)
            rewards.append(float(reward))
            if terminated or truncated:
                break
        success = self._task.succeeded(self._env, rewards[-1], bool(terminated), info)
        figures = {key: float(own) for key, own in info.items() if isinstance(own, numbers.Real | np.bool_)}
        finite = {key: own for key, own in figures.items() if np.isfinite(own)}
        return Moved(self._frame(), rewards, bool(terminated or truncated), success, finite)

    def demonstrate(self, most: int | None) -> list[Any]:
        actions: list[Any] = []
        has_ended = False
        while not has_ended and len(actions) < (most or MAX_DEMONSTRATED):
            actions.append(self._task.expert(self._env, self._observation))
            self._observation, _, terminated, truncated, _ = self._env.step(actions[-1])
            has_ended = terminated or truncated
        return actions

    def close(self) -> None:
        self._env.close()

    def _frame(self) -> NDArray[np.uint8]:
        frame = self._env.render()
        if not (isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.shape[2:] in ((), (3,), (4,))):
            raise ValueError("render() should give an array of bytes, as it does under render_mode='rgb_array'")
        return frame


def blueprint(task_class: type, state: dict[str, Any], name: str) -> bytes:
    """What makes the task again in this program. A user's file is loaded there too, as it has no name to import."""
    import cloudpickle

    is_from_file = (module := task_class.__module__).startswith("mmrl_task_")
    source = f"{sys.modules[module].__file__}:{task_class.__name__}" if is_from_file else task_class
    return bytes(cloudpickle.dumps((source, cloudpickle.dumps(state), name)))


@functools.lru_cache(maxsize=64)
def _unpacked(packed: bytes) -> tuple[Any, str]:
    source, state, name = pickle.loads(packed)
    task: Any = object.__new__(users_class(source, Task, ()) if isinstance(source, str) else source)
    vars(task).update(pickle.loads(state))
    return task, name


def _own_names(env: Any) -> list[str]:
    """As Atari, MiniGrid and highway-env give them."""
    if hasattr(env, "get_action_meanings"):
        return list(env.get_action_meanings())
    if members := getattr(getattr(env, "actions", None), "__members__", None):
        return sorted(members, key=lambda name: members[name].value)
    by_number = getattr(getattr(env, "action_type", None), "actions", None)
    return [str(by_number[key]) for key in sorted(by_number)] if isinstance(by_number, dict) else []


def serve() -> None:
    running: dict[int, Running] = {}

    def answer(key: int, method: str, *arguments: Any) -> Any:
        if method == "open":
            running[key] = Running(*arguments)
            return running[key].start()
        return getattr(running.pop(key) if method == "close" else running[key], method)(*arguments)

    with Listener(str(Path(os.environ["TMPDIR"], SOCKET))) as listener, listener.accept() as connection:
        while True:
            request = connection.recv()
            try:
                connection.send((answer(*request), None))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                connection.send((None, f"{error!r}, at {place.filename}, line {place.lineno}"))
