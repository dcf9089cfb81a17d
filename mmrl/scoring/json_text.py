"""The one JSON value in a model's text. Python-style quotes are rewritten as text; nothing is evaluated."""

import json
import re
from typing import Any

MAX_VALUES = 20
# What opens a list of objects or of points, an empty list, or an object.
_OPENING = re.compile(r"""\[\s{0,80}[\[{\]]|\{\s{0,80}["'}]""")
_PYTHON = re.compile(
    r"""("(?:[^"\\]|\\.)*+"?)|'((?:[^'\\]|\\.)*+)'?|(,\s{0,80}(?=[\]})]))|([()]|\b(?:None|True|False)\b)"""
)
_SPELLINGS = {"(": "[", ")": "]", "None": "null", "True": "true", "False": "false"}
_DECODER = json.JSONDecoder(strict=False)


def single_json(text: str) -> Any:
    """A list or an object, bare or in a code fence. None if there is none, a broken one, or two that differ."""
    values: list[Any] = []
    while match := _OPENING.search(text):
        if len(values) == MAX_VALUES or (decoded := _decode(text[match.start() :])) is None:
            return None
        value, text = decoded
        values.append(value)
    return values[0] if values and all(value == values[0] for value in values[1:]) else None


def _decode(text: str) -> tuple[Any, str] | None:
    """The value that `text` starts with, and what follows it."""
    for rewritten in (False, True):
        text = _PYTHON.sub(_as_json, text) if rewritten else text
        try:
            value, end = _DECODER.raw_decode(text)
        except (ValueError, RecursionError):
            continue
        return value, text[end:]
    return None


def _as_json(match: re.Match[str]) -> str:
    double_quoted, single_quoted, _, word = match.groups()
    if single_quoted is not None:
        return json.dumps(single_quoted.replace("\\'", "'"))
    return double_quoted or _SPELLINGS.get(word, "")
