"""From the form on Try to what the models are asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mmrl.errors import UserError
from mmrl.records.sample import Sample
from mmrl.scoring.choices import LETTERS
from mmrl.scoring.rollout_log import RolloutLog

from .answerer import Request
from .inputs import Example, known_questions, uploaded_sample
from .models import FREELY, Model

MAX_QUESTION_CHARACTERS = 4000
TEXT_TASKS = ("qa", "math")  # which a model that was not trained on them may be asked without a picture
OPEN_QUESTIONS = {"describe", "explain", "what", "why", "how", "who", "is", "are", "does"}  # which ask for no place
FEW_OPENINGS = 3  # first words, among questions that follow a formula


@dataclass(frozen=True)
class Question:
    model: Model
    beside_name: str
    beside: str | None  # the folder or id of a model to compare with
    entry: str
    files: Sequence[str]
    example: Example | None
    text: str
    options: str

    @property
    def listed_options(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.options.splitlines())))

    @property
    def labelled(self) -> RolloutLog | None:
        """The example's row. Its label belongs to its own task, question and options."""
        if not self.example or self.example.entry != self.entry:
            return None
        sample = self.example.sample
        is_unchanged = self.listed_options == sample.options and self.text.split() == sample.question.split()
        return self.example.row if is_unchanged else None

    def request(self, scratch: Path, freely: bool | None, samples: int) -> Request:
        """`freely` leaves out the task's prompt. By default it does so for a question that is unlike the task's."""
        if (length := len(self.text) + len(self.options)) > MAX_QUESTION_CHARACTERS:
            raise UserError(f"the question has {length} characters, over the limit of {MAX_QUESTION_CHARACTERS}")
        choice, text, options = self.model.choices[self.entry], self.text.strip(), self.listed_options
        sample, usual = self._media(scratch), self.model.usual_question(choice)
        if len(options) > len(LETTERS):
            raise UserError(f"{len(options)} options are over the limit of {len(LETTERS)}")
        request = partial(Request, self.model, self.beside_name, self.beside, self.entry, samples)
        if self.labelled:
            return request(choice, sample, labelled=self.labelled)
        if not (text or usual):
            raise UserError("type a question")
        sample = replace(sample, question=text, options=options, label_set=(), extra={})
        is_own = text not in ("", usual)
        is_free = is_own and (self._is_unlike_task(scratch) if freely is None else freely)
        return request(self.model.choices[FREELY] if is_free else choice, sample, is_own)

    def _media(self, scratch: Path) -> Sample:
        choice = self.model.choices[self.entry]
        task, trained = choice.load(), self.model.trained(choice)
        sample = self.example.sample if self.example else uploaded_sample(self.files, scratch, task.timed)
        if (task.spatial and not sample.images) or (task.timed and not sample.video):
            raise UserError(f"upload a {'clip' if task.timed else 'picture'} for this task")
        wording = trained and trained.wording
        has_media = bool(wording.images or wording.is_video) if wording else choice.task not in TEXT_TASKS
        if has_media and not (sample.files or self.example):
            raise UserError(f"upload a {'clip' if wording and wording.is_video else 'picture'} for this task")
        return sample

    def _is_unlike_task(self, scratch: Path) -> bool:
        """Whether the trained questions begin with a few words, and this one with none of them."""
        choice = self.model.choices[self.entry]
        if choice.dataset is None or self.options.strip():
            return False
        if ((task := choice.load()).spatial or task.timed) and _opening(self.text) not in OPEN_QUESTIONS:
            return False  # a phrase names what to find
        rows = known_questions(self.model, scratch).get(self.entry, ())
        known = {self.model.usual_question(choice), *(row.get("worded", row["question"]) for row in rows)}
        openings = set(map(_opening, known)) - {""}
        return 0 < len(openings) <= FEW_OPENINGS and _opening(self.text) not in openings


def _opening(question: str) -> str:
    return "".join(filter(str.isalnum, next(iter(question.casefold().split()), "")))
