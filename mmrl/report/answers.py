"""Questions and answers within a page, from the rows that runs store."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from markupsafe import Markup

from mmrl.console import say_once
from mmrl.errors import UserError
from mmrl.media.drawing import Canvas
from mmrl.media.geometry import Box, Point, Span
from mmrl.media.video import Clip
from mmrl.records.sample import IMAGE_MARK
from mmrl.report.page import aside, element, legend, notice
from mmrl.report.pictures import Layers, film, picture
from mmrl.report.playback import player
from mmrl.report.rollouts import commonest
from mmrl.runs.logged_answers import asked_sample
from mmrl.scoring.choices import with_options
from mmrl.scoring.rollout_log import RolloutLog, clip_of, is_right, is_unparsed
from mmrl.scoring.task import Task
from mmrl.scoring.transcript import Exchange, Transcript

LAYERS = {"label": "Label", "prediction": "Prediction", "step": "Tool call"}
ORIGINS = {
    "reference": "Reference",
    "replay": "Replayed",
    "buffer": "From the buffer",
    "shuffled": "Shuffled frames",
    "top-up": "Top-up",
    "clue": "Clue",
}
FLAGS = {"truncated": "cut off", "masked": "not trained", "dropped": "filtered out"}
ENDINGS = {"over_turn": "ran out of turns", "failed": "its environment failed"}
NEARLY_WHOLE = 0.995  # a reward that is written as 1
MOST_LISTED, MOST_STILLS, STILL_SIDE = 3, 32, 280
LONG_TEXT, MAX_VALUE_CHARACTERS, MAX_RESPONSE_CHARACTERS = 80, 300, 20_000


@dataclass(frozen=True)
class Illustrator:
    tasks: Mapping[str, Task[Any] | None]  # by dataset; without its task, a row is shown but not drawn
    locate: Callable[[str], str] = str
    side: int = 420

    def case(self, rows: Sequence[RolloutLog], titles: Sequence[str] = (), *notes: str) -> Markup:
        """One question, and some answers to it."""
        titles = titles or [ORIGINS.get(row.get("origin", ""), f"#{n}") for n, row in enumerate(rows, 1)]
        answers = element("div", "answers pair" if len(rows) <= 2 else "answers", *map(self.answer, rows, titles))
        return element("section", "case", self.asked(rows[0], *notes), answers)

    def asked(self, row: RolloutLog, *notes: str) -> Markup:
        return element("div", "", self.media(row), self.question(row), *notes)

    def question(self, row: RolloutLog) -> Markup:
        text = str(row.get("worded", row["question"])).replace(IMAGE_MARK, "")
        listed = [] if all(option in text for option in row.get("options", ())) else row["options"]
        question = element("p", "question", with_options(text, listed))
        return question + self.label(row) + aside(f"{row['dataset']}, {row['id']}")

    def label(self, row: RolloutLog) -> Markup:
        return aside(f"Label: {_written(row['answer'])}")

    def media(self, row: RolloutLog, exchanges: Sequence[Exchange] = (), predicted: Canvas | None = None) -> Markup:
        """The row's pictures or clip, with its label, the tool calls and a prediction drawn.

        Where nothing is predicted the label is left out, as it would pass for a perfect answer.
        """
        layers = {"label": self._drawn(row, "answer")} if predicted is None or predicted.has_marks else {}
        layers["prediction"] = predicted or Canvas()
        # Of several pictures, a row may not say which one its coordinates refer to.
        marked = row.get("image_index", None if row["images"][1:] else 0)
        try:
            if "video" in row:
                return film(self._clip(row), {"step": _looks(exchanges), **layers})
            pictures = []
            for index, path in enumerate(row["images"]):
                marks = {"step": _looks(exchanges, path), **(layers if index == marked else {})}
                pictures.append(picture(self.locate(path), self.side, marks))
            return element("div", "pictures", *pictures)
        except UserError as error:
            return notice(f"Not shown: {error}.")

    def answer(self, row: RolloutLog, title: str, *notes: str) -> Markup:
        """One answer's card. A row without `prediction` is still being written; one without `terms` has no label."""
        header = element("header", "", element("strong", "", title), _verdict(row))
        facts = map(aside, _facts(row, self._is_interactive(row)))
        return element("article", "answer", header, *self._episode(row), *facts, _rewards(row), *notes)

    def together(self, rows: Sequence[RolloutLog], title: str, *notes: str) -> Markup:
        """One card for a group's answers: all their predictions on one picture, and how often each was given."""
        canvases, parts = [self._drawn(row, "prediction") for row in rows], []
        if self._has_places(rows[0]):
            parts.append(element("div", "together", self.media(rows[0], predicted=Canvas.overlaid(canvases))))
        for row, count in zip(*commonest(rows, len(rows)), strict=True):
            said = "No answer could be read" if row["prediction"] is None else _written(row["prediction"])
            parts.append(element("div", "vote", aside(count), _verdict(row), element("div", "response", said)))
        right = f"{sum(map(is_right, rows))} of {len(rows)} right" if "terms" in rows[0] else ""
        return element("article", "answer", element("header", "", element("strong", "", title), right), *parts, *notes)

    def imitation(self, rows: Sequence[RolloutLog]) -> Markup:
        """A question of a supervised step. Its rows hold what the model was shown, and nothing that it said."""
        cards = []
        for row in rows:
            title = row.get("origin", "chosen" if rows[1:] else "imitated").capitalize()
            episode = self._episode(row | {"prediction": None}, is_own=False)
            cards.append(element("article", "answer", element("header", "", element("strong", "", title)), *episode))
        return element("section", "case", self.asked(rows[0]), element("div", "answers pair", *cards))

    def _is_interactive(self, row: RolloutLog) -> bool:
        return bool((task := self.tasks.get(row["dataset"])) and task.interactive)

    def _has_places(self, row: RolloutLog) -> bool:
        return bool((task := self.tasks.get(row["dataset"])) and (task.spatial or task.timed) and not task.interactive)

    def _episode(self, row: RolloutLog, is_own: bool = True) -> Iterator[Markup]:
        exchanges = Transcript.from_row(row).exchanges
        if self._is_interactive(row):
            screens = [row["images"][-1:], *([v["image"] for v in e.views if "image" in v] for e in exchanges)]
            yield from self._actions("prediction" if is_own else "label", exchanges, screens)
            return
        predicts, predicted = is_own and self._has_places(row), self._drawn(row, "prediction")
        if predicts or any(exchange.views for exchange in exchanges):
            media = self.media(row, exchanges, predicted)
            is_blank = predicts and "prediction" in row and not (predicted.has_marks or predicted.title)
            yield element("div", "blank", media, element("strong", "", "Nothing predicted")) if is_blank else media
        yield from (self._tool_call(row, number, exchange) for number, exchange in enumerate(exchanges[:-1], 1))
        if exchanges[1:]:
            is_final = "prediction" in row and row.get("episode", {}).get("ending", "done") == "done"
            yield element("p", "quiet last", "Answer" if is_final else f"Step {len(exchanges)}")
        yield _response(exchanges[-1])

    def _drawn(self, row: RolloutLog, key: Literal["answer", "prediction"]) -> Canvas:
        canvas, task = Canvas(), self.tasks.get(row["dataset"])
        if task and self._has_places(row) and row.get(key) is not None:
            try:
                task.draw(canvas, task.read_logged(replace(asked_sample(row, self.locate), answer=row[key])))
            except Exception:  # a task's slip in drawing must not cost a finished run its report
                say_once(f"Warning: {type(task).__name__} cannot draw a stored {key}. See its read_logged and draw.")
        return canvas

    def _tool_call(self, row: RolloutLog, number: int, exchange: Exchange) -> Markup:
        title = f"Step {number}: {(exchange.call or {}).get('tool', 'no call')}"
        seen = [self._view(row, view) for view in exchange.views]
        said = exchange.observation if exchange.error or not seen else None
        return element("div", "turn", aside(title), _response(exchange), *seen, aside(said) if said else "")

    def _actions(self, style: str, exchanges: Sequence[Exchange], screens: Sequence[Sequence[str]]) -> list[Markup]:
        """Each on the screen that it was taken on. A longer episode, or one with a last screen, plays as a film."""
        if not (screens[0] and (screens[-1] or exchanges[MOST_LISTED:])):
            return list(map(partial(self._action, style), exchanges, screens))
        small, count = replace(self, side=min(self.side, STILL_SIDE)), len(exchanges)
        shown = sorted({round(place * (count - 1) / (MOST_STILLS - 1)) for place in range(MOST_STILLS)})
        stills = [aside(f"Turn {n + 1} of {count}") + small._action(style, exchanges[n], screens[n]) for n in shown]
        stills += [aside("The end") + small._view({}, {"image": path}) for path in screens[-1][-1:]]
        said = "\n".join(f"{n}. {own.response.strip()}" for n, own in enumerate(exchanges, 1))
        return [
            player(stills),
            element("details", "", element("summary", "quiet", "All turns"), _response(Exchange(said))),
        ]

    def _action(self, style: str, exchange: Exchange, screens: Sequence[str]) -> Markup:
        canvas, point = Canvas(), (exchange.call or {}).get("point")
        if isinstance(point, list) and len(point) == 2 and all(isinstance(value, int | float) for value in point):
            canvas.point(Point(*point))
        shown = [self._view({}, {"image": path}, {style: canvas}) for path in screens[-1:]]
        error = aside(exchange.error) if exchange.error else ""
        return element("div", "turn action", *shown, _response(exchange), error)

    def _view(self, row: RolloutLog, view: Mapping[str, Any], layers: Layers | None = None) -> Markup:
        try:
            if "image" in view:
                region = Box(*view["region"]) if "region" in view else None
                return picture(self.locate(view["image"]), self.side, layers, region)
            return film(self._clip(row, view["span"]), count=len(view["times"])) if "video" in row else Markup()
        except UserError as error:
            return notice(f"Not shown: {error}.")

    def _clip(self, row: RolloutLog, span: Sequence[float] | None = None) -> Clip:
        return clip_of(row, span)._replace(path=self.locate(row["video"]["path"]))


def key_to(parts: Sequence[str]) -> Markup:
    """A legend of the colours that are drawn in these."""
    opening = '<(svg class="|div class="track )'
    drawn = [style for style in LAYERS if any(re.search(opening + style, part) for part in parts)]
    return legend({LAYERS[style]: f"var(--{style})" for style in drawn}) if drawn else Markup()


def _looks(exchanges: Sequence[Exchange], image: str | None = None) -> Canvas:
    """Where each step looked, in this image or else in the clip."""
    canvas = Canvas()
    for number, view in ((number, view) for number, e in enumerate(exchanges, 1) for view in e.views):
        if "region" in view and view["image"] == image:
            canvas.box(Box(*view["region"]), str(number))
        elif "span" in view:
            canvas.span(Span(*view["span"]))
    return canvas


def _response(exchange: Exchange) -> Markup:
    text = exchange.response.strip()
    return element("div", "response", text[:MAX_RESPONSE_CHARACTERS], " …" if text[MAX_RESPONSE_CHARACTERS:] else "")


def _verdict(row: RolloutLog) -> str:
    if "terms" not in row:
        return ""
    if row["terms"]["accuracy"] is None:
        return element("span", "verdict", "not judged")
    said = "wrong" if not is_right(row) else "mostly right" if row["terms"]["accuracy"] < NEARLY_WHOLE else "right"
    return element("span", f"verdict {said.split()[0]}", said)


def _facts(row: RolloutLog, interactive: bool) -> Iterator[str]:
    if "prediction" not in row:
        return
    if is_unparsed(row):
        yield "An action could not be read" if interactive else "No answer could be read"
    elif not (interactive or _repeats(row["prediction"], row["response"])):
        yield f"Read as {_written(row['prediction'])}"
    flags = [text for key, text in FLAGS.items() if row.get(key)]
    if flags := flags + [text for key, text in ENDINGS.items() if row.get("episode", {}).get("ending") == key]:
        yield ", ".join(flags).capitalize()


def _repeats(prediction: Any, response: str) -> bool:
    """Whether the prediction is the whole response, or a long text within it."""
    said, read = (" ".join(text.split()) for text in (response, prediction if isinstance(prediction, str) else ""))
    return said in (read, _written(prediction)) or (len(read) > LONG_TEXT and read in said)


def _rewards(row: RolloutLog) -> Markup:
    if "terms" not in row:
        return Markup()
    advantage = element("p", "credit", f"Advantage {row['advantage']:+.2f}") if "advantage" in row else ""
    terms = ", ".join(f"{name} {_number(value)}" for name, value in row["terms"].items())
    return element("p", "credit", f"Reward {_number(row['reward'])}") + aside(terms) + advantage


def _number(value: float | None) -> str:
    return "missing" if value is None else f"{round(value, 2):g}"


def _rounded(value: float) -> float:
    return round(value) if abs(value) >= 100 or value.is_integer() else float(f"{value:.3g}")


def _written(value: Any) -> str:
    if isinstance(value, list | dict):  # coordinates need few digits, but a number's may decide its reward
        rounded = json.loads(json.dumps(value), parse_float=lambda text: _rounded(float(text)))
        value = json.dumps(rounded, ensure_ascii=False)
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return text if len(text) <= MAX_VALUE_CHARACTERS else f"{text[:MAX_VALUE_CHARACTERS]} …"
