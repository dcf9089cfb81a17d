"""What a record says of worse and better responses than its answer."""

from typing import NamedTuple

from mmrl.errors import brief
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.records.values import whole_number

MOST_SEVERE = 3
SENTENCE_KEYS = {"text", "was", "severity", "misperceived"}


class Sentence(NamedTuple):
    """One of the rejected response's, and its correction."""

    text: str
    was: str
    severity: int = 0
    misperceived: bool = False


def corrections(sample: Sample) -> list[Sentence]:
    """The field `corrected`: the rejected response put right, as a text or by sentence."""
    if not (given := sample.extra.get("corrected")):
        return []
    sentences = structured(given)
    if not (isinstance(sentences, list) and sentences and all(isinstance(own, dict) for own in sentences)):
        if not (isinstance(given, str) and isinstance(was := sample.extra.get("rejected"), str)):
            raise ValueError(f"'corrected' should be a text beside a rejected one, or sentences, not {brief(given)}")
        return [Sentence(given.strip(), was.strip())]
    return [_sentence({key: value for key, value in own.items() if value is not None}) for own in sentences]


def _sentence(given: dict[str, object]) -> Sentence:
    text, misperceived = given.get("text"), given.get("misperceived", False)
    was, severity = given.get("was", text), whole_number(given.get("severity", 0), "a sentence's 'severity'")
    if given.keys() - SENTENCE_KEYS or not (isinstance(text, str) and isinstance(was, str)):
        raise ValueError(f"a sentence has 'text', and may have 'was', 'severity' and 'misperceived': {brief(given)}")
    if not (0 <= severity <= MOST_SEVERE and isinstance(misperceived, bool)):
        raise ValueError(f"'severity' runs from 0 to {MOST_SEVERE}, and 'misperceived' is true or false")
    return Sentence(text.strip(), was.strip(), severity, misperceived)
