"""Choosing among options, by letter or by text."""

import re
import string
from collections.abc import Sequence
from typing import Any

from mmrl.errors import brief
from mmrl.scoring.text import plain, unboxed, without_lead_in, word_pattern

LETTERS = string.ascii_uppercase
UNLISTED_LETTERS = "ABCDEFGH"  # where the options stand in the question's own text
# A capital on its own, but not the "A" of "A cat" nor the "I" of "I think".
_LETTER = re.compile(r"(?<![\w'’])(?![AI] (?!or\b|and\b|is\b)[a-z])([A-Z])(?![\w'’])")
_NEGATION = re.compile(r"\b(?:not|neither|nor|except)\b|n't\b")


def listing(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def read_choice(answer: Any, options: Sequence[str]) -> str:
    """A record's answer, which is a letter or an option's text, as a letter."""
    if len(options) > len(LETTERS):
        raise ValueError(f"has {len(options)} options, over the limit of {len(LETTERS)}")
    text, letters = str(answer).strip(), LETTERS[: len(options)] or UNLISTED_LETTERS
    by_text = [letter for letter, option in zip(letters, options, strict=False) if plain(option) == plain(text)]
    bare = text.strip("(). ").upper()
    if len(bare) == 1 and bare in letters and (text.isupper() or not by_text):
        return bare
    if not by_text:
        raise ValueError(f"answer {brief(answer)} is neither a letter from A to {letters[-1]} nor an option's text")
    return by_text[0]


def single_choice(text: str, options: Sequence[str]) -> str | None:
    """The letter of the one option that a text picks."""
    text, letters = (unboxed(text) or "").strip(), LETTERS[: len(options)] or UNLISTED_LETTERS
    bare = text.strip("()[].:* \n")
    named = [letter for letter, option in zip(letters, options, strict=False) if plain(option) == plain(text)]
    if len(bare) == 1 and bare.upper() in letters and (bare.isupper() or not named):
        return bare.upper()
    if named:
        return named[0]
    rest = text
    for option in sorted(options, key=len, reverse=True):  # so that "Vitamin C" names no letter
        rest = word_pattern(option).sub("option", rest) if len(option) > 1 else rest
    if picked := {letter for letter in _LETTER.findall(rest) if letter in letters}:
        denied = re.search(r"(?:\bnot|n't) \(?[A-Z]\b", rest)
        return picked.pop() if len(picked) == 1 and not denied else None
    mentioned = single_mention(text, options)
    return None if mentioned is None else letters[options.index(mentioned)]


def single_mention(text: str, names: Sequence[str]) -> str | None:
    """The one name that a text holds, and does not deny. A name within a longer one does not count."""
    rest, found = plain(without_lead_in(text)), []
    for name in sorted(names, key=len, reverse=True):
        if plain(name) and plain(name) in rest:
            rest, count = word_pattern(plain(name)).subn(" ", rest)
            found += [name] * bool(count)
    return found[0] if len(found) == 1 and not _NEGATION.search(rest) else None
