"""The errors mmrl raises on purpose."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec

SHOWN_PROBLEMS = 10


class UserError(Exception):
    """A mistake in a config, a file or a command. The command line prints it without a traceback."""


class ScorerError(Exception):
    """A task's own code failed. It stops the run, because a zero reward would pass for a weak model."""


class RunError(Exception):
    """A run cannot go on, through no mistake in its input."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known spelling, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names) or 'nothing'}."


def require_extra(extra: str, module: str, user: str) -> ModuleSpec:
    if (found := importlib.util.find_spec(module)) is None:
        raise UserError(f'{user} needs the extra "{extra}". In the clone: pip install ".[{extra}]"')
    return found


def raise_problems(problems: Sequence[str]) -> None:
    """Report several mistakes at once, so that they can be fixed in one go."""
    if not problems:
        return
    lines = list(problems[:SHOWN_PROBLEMS])
    if len(problems) > SHOWN_PROBLEMS:
        lines.append(f"... and {len(problems) - SHOWN_PROBLEMS} more")
    raise UserError("\n".join(lines))


def brief(value: object, limit: int = 60) -> str:
    """A value as a message can quote it."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
