"""Records without an answer, for a method that needs none."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from mmrl.records.sample import Sample
from mmrl.scoring.task import Task


@dataclass(frozen=True)
class Unlabelled:
    """What such a record is asked with, where it does not say. A folder of pictures says nothing."""

    question: str = ""
    label_set: tuple[str, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def like(cls, samples: Sequence[Sample], task: Task[Any]) -> Self:
        """As all of these labelled samples are."""
        question, labels = constant(s.question for s in samples), constant(s.label_set for s in samples)
        return cls(question or "", labels or (), constant(map(task.prompt_fields, samples)) or {})

    def complete(self, sample: Sample) -> None:
        if sample.question in ("", self.question):
            sample.question, sample.label_set = self.question, sample.label_set or self.label_set
            sample.extra = {**self.fields, **sample.extra}


def constant(values: Iterator[Any]) -> Any:
    """The one value that all are, or None."""
    first = next(values, None)
    return first if all(value == first for value in values) else None
