"""Rules about how an episode used its tools."""

import math
import re
from typing import Any

from mmrl.media.geometry import Span
from mmrl.scoring.text import NUMBER
from mmrl.scoring.transcript import Exchange, Transcript

DISTINCT_PIXELS = 10
TIMESTAMP = re.compile(r"\d:[0-5]\d")


def valid_calls(transcript: Transcript) -> list[dict[str, Any]]:
    """The tool calls that were carried out, and whose results the model saw."""
    answered = (e.call for e in transcript.exchanges if e.observation is not None and not e.error)
    return [call for call in answered if call and "tool" in call]


def distinct_looks(transcript: Transcript) -> int:
    """How many places it zoomed into, counting those close to an earlier one once."""
    points: list[Any] = []
    for exchange in transcript.exchanges:
        point = (exchange.call or {}).get("point") if exchange.views else None
        if point and all(math.dist(point, earlier) >= DISTINCT_PIXELS for earlier in points):
            points.append(point)
    return len(points)


def has_void_turn(transcript: Transcript, answered: bool) -> bool:
    """Whether some turn held neither a whole call nor an answer."""
    broken_call = any(exchange.error and exchange.call is None for exchange in transcript.exchanges)
    return broken_call or (transcript.ending == "done" and not answered)


def frame_search_factor(transcript: Transcript, question: str, clip: Span) -> float:
    """FrameThinker's multiplier: a little above 1 for using the tool, and 0 where calls and reasoning do not add up."""
    ranges, lookups = [clip], []  # the whole video has been shown already
    looked_up = None
    for exchange in transcript.exchanges:
        call = exchange.call or {}
        if exchange.error or (looked_up is not None and not call):
            return 0.0
        if "time" in call:
            if call["time"] in lookups:
                return 0.0
            lookups.append(looked_up := call["time"])
        elif "start" in call:
            span = Span(call["start"], call["end"])
            repeated = any(span.intersection(clip).iou(earlier) > 0.99 for earlier in ranges)
            skips_lookup = looked_up is not None and not span.start <= looked_up <= span.end
            if repeated or skips_lookup or _contradicts_reasoning(exchange, span, clip.start):
                return 0.0
            ranges.append(span.intersection(clip))
            looked_up = None
    return 1 + 0.02 * (len(ranges) > 1) + 0.5 * bool(lookups and TIMESTAMP.search(question))


def _contradicts_reasoning(exchange: Exchange, span: Span, origin: float) -> bool:
    reasoning = re.sub(r"(?<=\d)-", " ", exchange.response.rpartition("</think>")[0])
    numbers = [float(number) + origin for number in re.findall(NUMBER, reasoning)[-2:]]
    return len(numbers) == 2 and math.dist(numbers, span) > 0.01
