"""Turning Ctrl-C and SIGTERM into a request to save and stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal_number: int = 0

    def __bool__(self) -> bool:
        return bool(self.signal_number)


@contextmanager
def stop_on_signal() -> Iterator[StopRequest]:
    request = StopRequest()

    def handle(number: int, _: object) -> None:
        # A launcher forwards the Ctrl-C that the terminal also sends, so only a lone process counts a second.
        if request and number == signal.SIGINT and "RANK" not in os.environ:
            raise KeyboardInterrupt
        request.signal_number = number
        os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
