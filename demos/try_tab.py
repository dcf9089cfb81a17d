"""The tab for asking a model, beside its base."""

import json
import re
from collections.abc import Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

from markupsafe import Markup

from mmrl.datasets.attaching import attach_media
from mmrl.datasets.dataset import Dataset
from mmrl.errors import RunError, ScorerError, UserError, raise_problems
from mmrl.records.sample import IMAGE_MARK
from mmrl.report.answers import Illustrator
from mmrl.report.page import aside, element, notice
from mmrl.report.pictures import film, picture
from mmrl.scoring.registry import load_task
from mmrl.scoring.rollout_log import clip_of, question_row

from .answerer import Answerer
from .form import Form, Sent, setting
from .inputs import MAX_UPLOAD_MB, Example, examples_of, uploaded_sample
from .models import FREELY, Model
from .panel import Reply, empty
from .question import Question
from .replies import asking, replies
from .shelf import Shelf

NOTHING = "Nothing"
GROUP = 8
FRAME_SECONDS = 0.15  # between two showings of a growing answer
NO_MODEL = "No checkpoint has been saved yet. The model appears here once there is one."
WELCOME = "Upload a picture or choose an example, and the answers appear here."
UPLOAD = Markup(
    '<label class="upload">Drop pictures or one clip here, or choose them'
    '<input type="file" multiple data-limit="{}"></label>'
).format(MAX_UPLOAD_MB * 2**20)


class TryTab:
    def __init__(self, shelf: Shelf, answerer: Answerer, scratch: Path) -> None:
        self._shelf = shelf
        self._answerer = answerer
        self._scratch = scratch

    def view(self, form: Form) -> Iterator[str]:
        if not (models := self._shelf.models()):
            yield empty(NO_MODEL)
            return
        question = self._read(form, models)
        model, example, choices = question.model, question.example, form.controls()
        usual = (example and example.row.get("worded")) or model.usual_question(model.choices[question.entry])
        form.text("question", "Question", question.text, usual.partition("\n")[0] or "What do you want to know?")
        form.text("options", "Options, if any", question.options, "One on each line")
        buttons = element(
            "div", "buttons", asking("Ask", "ask"), asking(f"Sample {GROUP}", "sample", samples=str(GROUP))
        )
        examples = [_thumbnail(*numbered) for numbered in enumerate(examples_of(model, self._scratch).values(), 1)]
        parts = [UPLOAD, element("div", "preview", *self._preview(question, form)), form.controls(), buttons]
        parts += [aside("Examples"), element("div", "examples", *examples)] if examples else []
        parts += (notice(f"To ask it as it was trained, start the demo with --task {task}") for task in model.untrusted)
        yield from (choices, element("div", "inputs", *parts), empty(WELCOME))

    def ask(self, data: Any) -> Reply:
        form = Form(Sent.model_validate(data))
        try:
            if not (models := self._shelf.models()):
                raise UserError(NO_MODEL)
            question = self._read(form, models)
            # A page that has outlived a restart may show what this demo does not have.
            held = {"model": question.model.name, "task": question.entry, "beside": question.beside_name}
            held["example"] = question.example.key if question.example else ""
            if any(form.get(name) != value for name, value in held.items()):
                raise UserError("the demo no longer has this model, task or example. Choose again")
            freely = {"yes": True, "no": False}.get(form.get("freely"))
            samples = GROUP if form.get("samples") == str(GROUP) else 1
            return self.follow(self._answerer.submit(question.request(self._scratch, freely, samples)))
        except UserError as error:
            return {"html": element("div", "replies", self._trouble(error))}

    def follow(self, ticket: str) -> Reply:
        """The answers so far, and the ticket again unless they are whole."""
        if (job := self._answerer.follow(ticket)) is None:
            return {"html": element("div", "replies", notice("Stopped."))}
        is_over = bool(futures.wait([job.work], FRAME_SECONDS).done) or not job.is_wanted
        try:
            if job.is_wanted and is_over:
                job.work.result()
        except (UserError, RunError, ScorerError) as error:
            return {"html": element("div", "replies", self._trouble(error))}
        return {"html": replies(job, is_over), "ticket": None if is_over else ticket}

    def stop(self, ticket: str) -> Reply:
        if job := self._answerer.follow(ticket):
            job.is_stopped = True
        return {}

    def _read(self, form: Form, models: Mapping[str, Model]) -> Question:
        model = models[form.choice("model", "Model", list(models))]
        if form.changed("model"):  # its own base and tasks come first, unless the user has declined them
            form.forget(*(name for name in ("beside", "task") if form.get(name) not in (NOTHING, FREELY)))
        others = {name: other.location for name, other in models.items() if other is not model}
        besides = ({model.base_name: model.base} if model.base else {}) | others
        beside = form.choice("beside", "Beside it", [*besides, NOTHING])
        example = None if form.changed("files") else examples_of(model, self._scratch).get(form.get("example"))
        text, options, files = form.get("question"), form.get("options"), list(filter(None, form.all("files")))
        if example and form.changed("example"):
            text, options, files = example.row["question"], "\n".join(example.row.get("options", ())), []
        elif form.get("example") and not example:  # its question goes with it, unless that has been edited
            text, options = "" if text.split() == json.loads(form.get("example"))[-1].split() else text, ""
        if example and form.changed("example", "model"):
            form.set("task", example.entry)
        entry = form.choice("task", "Task", list(model.choices))
        form.keep("example", example.key if example else "")
        form.keep("files", *files)
        return Question(model, beside, besides.get(beside), entry, files, example, text, options)

    def _preview(self, question: Question, form: Form) -> Iterator[str]:
        for name in form.all("refused"):
            yield notice(f"{name} could not be uploaded. The limit is {MAX_UPLOAD_MB} MB.")
        if question.example:
            row, task = question.example.row, question.model.choices[question.example.entry].load()
            yield Illustrator({row["dataset"]: task} if question.labelled else {}).media(row)
        elif question.files:
            try:
                dataset = Dataset([sample := uploaded_sample(question.files, self._scratch)])
                attach_media(dataset, task := load_task("qa"), "all")
                raise_problems(dataset.problems)
                yield Illustrator({}).media(question_row("", task, sample))
            except UserError as error:
                yield self._trouble(error)
        if question.example or question.files:
            yield setting("Remove", {"files": ""}, "link")

    def _trouble(self, error: Exception) -> Markup:
        """The error as a notice, with uploads named as their user knows them."""
        text = re.sub(rf"{re.escape(str(self._scratch))}/\S*/|^upload, : ", "", str(error), flags=re.MULTILINE)
        return notice(text[:1].upper() + text[1:].rstrip(".") + ".")


def _thumbnail(number: int, example: Example) -> Markup:
    row = example.row
    try:
        if "video" in row:
            face = film(clip_of(row), count=4)
        else:
            face = picture(row["images"][-1], 160) if row["images"] else aside(row["question"][:40])
    except UserError:  # the run's data is not here
        return Markup()
    question = row.get("worded", row["question"]).replace(IMAGE_MARK, "").partition("\n")[0]
    return setting(face, {"example": example.key}, "example", f"Example {number}: {question}")
