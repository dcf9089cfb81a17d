"""Simulators in processes of their own, so that one which hangs or crashes costs only its episode.

A process hosts many episodes. After its loss, the others are played again from their seeds, up to where they were.
"""

import itertools
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from typing import Any

import numpy as np
from PIL import Image

from mmrl.errors import RunError
from mmrl.guarded import Guarded, child_environment
from mmrl.scoring.environment import EnvironmentFault

from ._simulator_worker import SOCKET, Moved, Start

START_SECONDS = 120  # for a process's imports
SERVE = f"from {__package__}._simulator_worker import serve; serve()"


class Host:
    """One process, which starts when it is first needed. Only the holder of `lock` may use it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.episodes: set[int] = set()  # that it holds now
        self.load = 0
        self._running: tuple[Guarded, Connection] | None = None
        self._is_warm = False

    def call(self, seconds: float, *request: Any) -> Any:
        _, connection = self._running = self._running or _started()
        try:
            connection.send(request)
            if not connection.poll(seconds if self._is_warm else max(seconds, START_SECONDS)):
                raise EnvironmentFault(f"the simulator took over its deadline of {seconds:g} seconds")
            result, problem = connection.recv()
        except BaseException as error:  # after an interrupt too, as its reply would go to the next caller
            self.close()
            if isinstance(error, EOFError | OSError):
                raise EnvironmentFault("the simulator's process has crashed") from None
            raise
        self._is_warm = True
        if problem:
            raise EnvironmentFault(f"the simulator raised {problem}")
        return result

    def close(self) -> None:
        for part in self._running or ():
            part.close()
        self._running, self.episodes, self._is_warm = None, set(), False


def _started() -> tuple[Guarded, Connection]:
    process = Guarded([sys.executable, "-c", SERVE], child_environment() | {"OMP_NUM_THREADS": "1"})
    deadline = time.monotonic() + START_SECONDS
    while process.running and time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return process, Client(str(process.folder / SOCKET))
        time.sleep(0.01)
    process.close()
    raise RunError("a process for simulators did not start")


class Simulators:
    def __init__(self, processes: int, deadline: float) -> None:
        self.deadline = deadline
        self._hosts = [Host() for _ in range(processes)]
        self._keys = itertools.count()
        self._lock = threading.Lock()

    def place(self) -> tuple[Host, int]:
        """The host with the fewest episodes, and a key for one more."""
        with self._lock:
            host = min(self._hosts, key=lambda own: own.load)
            host.load += 1
            return host, next(self._keys)

    def release(self, host: Host) -> None:
        with self._lock:
            host.load -= 1

    def close(self) -> None:
        for host in self._hosts:
            with host.lock:
                host.close()


class Simulation:
    """One episode's simulator. Its methods raise EnvironmentFault."""

    def __init__(self, simulators: Simulators, blueprint: bytes, seed: int) -> None:
        self._simulators, self._opening = simulators, (blueprint, seed)
        self._host, self._key = simulators.place()
        self._actions: list[Any] = []
        self._last: Start | Moved | None = None
        self._is_closed = False

    @property
    def picture(self) -> Image.Image:
        assert self._last is not None
        return Image.fromarray(self._last.frame)

    def start(self) -> Start:
        with self._host.lock:
            self._last = start = self._open()
        return start

    def step(self, actions: Sequence[Any]) -> Moved:
        with self._host.lock:
            self._restore()
            moved: Moved = self._call("step", actions, count=len(actions))
        self._last, self._actions = moved, [*self._actions, *actions]
        return moved

    def demonstrate(self, most: int | None) -> list[Any]:
        with self._host.lock:
            self._restore()
            return list(self._call("demonstrate", most, count=10))

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._simulators.release(self._host)
            with self._host.lock, suppress(EnvironmentFault):  # its episode is whole by now
                if self._key in self._host.episodes:
                    self._host.episodes.remove(self._key)
                    self._call("close")

    def _open(self) -> Start:
        start: Start = self._call("open", *self._opening)
        self._host.episodes.add(self._key)
        return start

    def _restore(self) -> None:
        if self._key not in self._host.episodes:
            again: Start | Moved = self._open()
            if self._actions:
                again = self._call("step", self._actions, count=len(self._actions))
            if self._last and not np.array_equal(again.frame, self._last.frame):
                raise EnvironmentFault("another episode took down its process, and it did not play alike again")

    def _call(self, method: str, *arguments: Any, count: int = 1) -> Any:
        return self._host.call(self._simulators.deadline * count, self._key, method, *arguments)
