"""Spans of time, in a model's text and in a record's answer."""

import re
from typing import Any

from mmrl.datasets.records import seconds
from mmrl.datasets.tables import structured
from mmrl.errors import brief
from mmrl.media.geometry import Span

MAX_SPANS = 100
_TIME = r"(?<![\w.:])(?:(?:\d{1,3}:)?\d{1,4}:[0-5]\d|\d{1,6})(?:\.\d{1,9})?(?!\d|:\d)"
_UNIT = r"(?:\s?(?:seconds?|secs?|s)\b)?"
# What stands between a start and its end: "to", a dash, a comma, or words such as `, "end":` and "and ends at".
_LINK = (
    r"""["'>]?(?:\s{0,9}(?:[-–—~,]|-{1,2}>)\s{0,20}|\s{1,9}(?:to|until|till|through|and)\s{1,9}|\s{1,9}"""
    r"""|[\s,;."']{0,40}(?:and\s)?(?:it\s)?end(?:s|ed|ing)?(?:[ _]time)?(?:\s(?:at|is))?["']?\s?[:=]?\s{0,9})["'<]?"""
)
_SPAN = re.compile(rf"({_TIME}){_UNIT}{_LINK}({_TIME})", re.IGNORECASE)
_NOT_SECONDS = re.compile(r"\d\s?(?:min(?:ute)?s?|hours?|ms|milliseconds?)\b|(?<![\w\s.>])\s?-\d|^-\d", re.IGNORECASE)


def spans_in(text: str) -> list[Span] | None:
    """The distinct spans that a text states, in its order. None if it has none, or one that ends before it starts."""
    pairs = _SPAN.findall(re.sub(r'(?<=["\'a-z]):(?=\d)', ": ", text))
    if not pairs or len(pairs) > MAX_SPANS or _NOT_SECONDS.search(text):
        return None
    spans = list(dict.fromkeys(Span(seconds(start, "a time"), seconds(end, "a time")) for start, end in pairs))
    return None if any(span.end < span.start for span in spans) else spans


def read_spans(value: Any) -> list[Span]:
    """A record's [start, end] or list of them, also as a spreadsheet cell holds it."""
    items = structured(value)
    if isinstance(items, str):
        # "2,5 - 8,5" has decimal commas, and would read as two spans.
        if not re.search(r"\d,\d+\s*(?:[-–—;]|to)\s*\d|\d\s*(?:[-–—]|to)\s*\d+,\d", items) and (
            spans := spans_in(items)
        ):
            return spans
    elif isinstance(items, list) and 0 < len(items) <= MAX_SPANS:
        pairs = items if all(isinstance(item, list) for item in items) else [items]
        if all(len(pair) == 2 for pair in pairs):
            return [Span(seconds(start, "a start"), seconds(end, "an end")) for start, end in pairs]
    raise ValueError(f"expected [start, end] in seconds, such as [2.5, 8], or a list of them, not {brief(value)}")


def write_time(time: float, clock: bool = False) -> str:
    minutes, rest = divmod(round(time, 2), 60)
    return (f"{minutes:02.0f}:{rest:05.2f}" if clock else f"{time:.2f}").rstrip("0").rstrip(".")
