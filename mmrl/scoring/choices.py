"""Choosing among options, by letter or by text."""

import re
import string
from collections.abc import Sequence
from typing import Any

from mmrl.errors import brief
from mmrl.scoring.text import plain, stated_answer, word_pattern

LETTERS = string.ascii_uppercase
UNLISTED_LETTERS = "ABCDEFGH"  # where the options stand in the question's own text
_LETTER = re.compile(r"(?<![A-Za-z0-9'’])(?!I [a-z])([A-Z])(?![A-Za-z0-9'’])|\(([a-z])\)")
_ARTICLE = re.compile(r"(^|[.!?] )A (?!(?:or|and|is|as|because|since)\b)(?=[a-z])")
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
    text, letters = (stated_answer(text) or "").strip(), LETTERS[: len(options)] or UNLISTED_LETTERS
    bare = text.strip("()[].:* \n")
    named = [letter for letter, option in zip(letters, options, strict=False) if plain(option) == plain(text)]
    if len(bare) == 1 and bare.upper() in letters and (bare.isupper() or not named):
        return bare.upper()
    if named:
        return named[0]
    rest = text
    for option in sorted(options, key=len, reverse=True):  # so that "Vitamin C" names no letter
        rest = word_pattern(option).sub("option", rest) if len(option) > 1 else rest
    hedged = re.search(r"\bor\b", rest)
    rest = rest if hedged and _LETTER.search(rest, 1) else _ARTICLE.sub(r"\1", rest)  # "A cat", but "A red or B blue"
    picked = {(capital or small).upper() for capital, small in _LETTER.findall(rest)} & set(letters)
    if not picked:
        mentioned = single_mention(text, options)
        return None if mentioned is None else letters[options.index(mentioned)]
    letter: str = picked.pop()
    rival = set(_mentions(text, options)) - set(options[letters.index(letter) :][:1])
    if picked or re.search(r"(?:\bnot|n't) \(?[A-Z]\b", rest) or (rival and (hedged or len(rest.split()) <= 2)):
        return None
    return letter


def single_mention(text: str, names: Sequence[str]) -> str | None:
    """The one name that a text holds, and does not deny. A name within a longer one does not count."""
    found = _mentions(text, names)
    denied = found and _NEGATION.search(plain(text).replace(plain(found[0]), " "))
    return found[0] if len(found) == 1 and not denied else None


def _mentions(text: str, names: Sequence[str]) -> list[str]:
    """At most two, which is enough to tell that there are several."""
    rest, found = plain(text), []
    for name in sorted(names, key=len, reverse=True):
        if plain(name) and plain(name) in rest:
            rest, count = word_pattern(plain(name)).subn(" ", rest)
            found += [name] * bool(count)
        if len(found) == 2:
            break
    return found
