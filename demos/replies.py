"""The answers on Try, as far as they have come."""

import json

from markupsafe import Markup

from mmrl.report.answers import Illustrator, key_to
from mmrl.report.page import aside, element

from .answerer import BESIDE, OURS, Draft, Job

PICTURE_SIDE = 900
STOP = Markup('<button type="button" class="stop">Stop</button>')


def asking(text: str, kind: str = "", **how: str) -> Markup:
    """A button that asks the form's question."""
    button = Markup('<button type="button" class="{}" data-ask="{}">{}</button>')
    return button.format(kind, json.dumps({name: [value] for name, value in how.items()}), text)


def replies(job: Job, is_over: bool) -> Markup:
    progress, request, entry = dict(job.progress), job.request, job.request.entry
    titles = ({BESIDE: request.beside_name} if request.beside else {}) | {OURS: request.model.title}
    idle = "Stopped." if is_over else "Loading the model…" if job.work.running() and not progress else "Waiting…"
    cards = [_card(title, progress.get(place), idle, is_over) for place, title in titles.items()]
    label = Illustrator({}).label(request.labelled) if request.labelled else ""
    parts = [
        element("div", "key", key_to(cards), label, "" if is_over else STOP),
        element("div", "answers pair", *cards),
    ]
    if request.own_question and not (chosen := request.model.choices[entry]).is_free:
        is_free, samples = request.choice != chosen, str(request.samples)
        said = "Asked as you typed it, without the task's prompt." if is_free else "Asked within the task's prompt."
        other = f"Ask it as {chosen.dataset or entry}" if is_free else "Ask it as typed"
        parts.append(
            element("div", "key", aside(said), asking(other, freely="no" if is_free else "yes", samples=samples))
        )
    prompts = {own.prompt: place for place, own in sorted(progress.items())}
    for prompt, place in prompts.items():
        name = "Prompt" if len(prompts) == 1 and OURS in progress else f"Prompt of {titles[place]}"
        parts.append(element("div", "prompt", aside(name), element("div", "response", prompt)))
    return element("div", "replies" if is_over else "replies running", *parts)


def _card(title: str, progress: Draft | None, idle: str, is_over: bool) -> Markup:
    if progress is None:
        return _blank(title, aside(idle))
    illustrator = Illustrator({"": progress.task}, side=PICTURE_SIDE)
    if progress.is_done:
        first, *others = progress.rows
        return illustrator.together(progress.rows, title) if others else illustrator.answer(first, title)
    bar = Markup('<progress value="{}" max="{}"></progress>').format(progress.tokens, progress.most_tokens)
    count = f"{progress.tokens} tokens, of at most {progress.most_tokens}" if progress.tokens else "Reading the prompt…"
    note = aside("Stopped.") if is_over else bar + aside(count)
    return illustrator.answer(progress.rows[0], title, note) if progress.rows else _blank(title, note)


def _blank(title: str, note: Markup) -> Markup:
    return element("article", "answer", element("header", "", element("strong", "", title)), note)
