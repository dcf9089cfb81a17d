"""A panel's controls. They are all the state that there is: the page sends their values, and gets them back drawn."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from markupsafe import Markup
from pydantic import BaseModel

from mmrl.report.answers import key_to
from mmrl.report.page import aside, element

PER_PAGE = 4
Case = TypeVar("Case")


class Sent(BaseModel):
    values: dict[str, list[str]] = {}
    changed: list[str] = []  # the names that the user has just set
    stamp: str | None = None  # of what the page shows, if it only asks whether that is still current


class Form:
    """Each method returns the value that holds now, and adds the control that shows it, so the two cannot differ."""

    def __init__(self, sent: Sent) -> None:
        self._values = dict(sent.values)
        self._changed = frozenset(sent.changed)
        self._controls: list[Markup] = []

    def changed(self, *names: str) -> bool:
        return not self._changed.isdisjoint(names)

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def set(self, name: str, value: str) -> None:
        self._values[name] = [value]

    def forget(self, *names: str) -> None:
        """Return these to their defaults, unless the user has just set them."""
        for name in {*names} - self._changed:
            self._values.pop(name, None)

    def controls(self) -> Markup:
        """Those added since the last call."""
        added, self._controls = self._controls, []
        return element("div", "controls", *added)

    def keep(self, name: str, *values: str) -> None:
        self._controls += (Markup('<input type="hidden" name="{}" value="{}">').format(name, own) for own in values)

    def choice(self, name: str, label: str, options: Mapping[str, str] | Sequence[str], always: bool = True) -> str:
        """`options` may map values to their texts. The first is the default, and may be hidden if it is alone."""
        texts = options if isinstance(options, Mapping) else {value: value for value in options}
        chosen = self.get(name) if self.get(name) in texts else next(iter(texts))
        if len(texts) == 1 and not always:
            self.keep(name, chosen)
            return chosen
        option = Markup('<option value="{}"{}>{}</option>')
        listed = (option.format(value, " selected" * (value == chosen), text) for value, text in texts.items())
        self._add(label, Markup('<select name="{}">{}</select>').format(name, Markup().join(listed)))
        return chosen

    def ticks(self, name: str, options: Sequence[str]) -> list[str]:
        """Any that the page did not offer before is ticked."""
        chosen = [own for own in options if own in self.all(name) or own not in self.all(f"{name}-offered")]
        box = Markup('<label class="tick"><input type="checkbox" name="{0}" value="{1}"{2}>{1}</label>')
        self._controls += (box.format(name, own, " checked" * (own in chosen)) for own in options)
        self.keep(f"{name}-offered", *options)
        return chosen

    def number(self, name: str, label: str, last: int, usual: int, slider: bool = False) -> int:
        """From 1 to `last`. One outside of that becomes the nearest within, and an empty box the usual one."""
        try:
            value = min(max(round(float(self.get(name))), 1), last)
        except (ValueError, OverflowError):
            value = usual
        field = Markup('<input type="{}" name="{}" min="1" max="{}" value="{}" aria-label="{}">')
        fields = (field.format(kind, name, last, value, label) for kind in ("number", *["range"] * slider))
        self._add(label, element("span", "number", *fields))
        return value

    def text(self, name: str, label: str, value: str, placeholder: str) -> None:
        # A browser drops the first line break, which must not be the value's own.
        area = Markup('<textarea name="{}" rows="1" placeholder="{}">\n{}</textarea>')
        self._add(label, area.format(name, placeholder, value))

    def paged(self, cases: Sequence[Case], draw: Callable[[Case], str], noun: str) -> Markup:
        """One page of the cases. Any other change of the form leads back to the first."""
        if self._changed:
            self.forget("page")
        last = max(math.ceil(len(cases) / PER_PAGE), 1)
        page = self.number("page", f"Page (of {last})", last, 1)
        jump, start = self.controls(), (page - 1) * PER_PAGE
        drawn = list(map(draw, cases[start : start + PER_PAGE]))
        if not drawn:
            return element("div", "listing", aside(f"No such {noun}."))
        button = Markup('<button type="button" data-move="{}"{}>{}</button>')
        steps = {"Previous": -1, "Next": 1} if last > 1 else {}
        moves = [button.format(by, "" if 1 <= page + by <= last else " disabled", text) for text, by in steps.items()]
        count = aside(f"{noun.capitalize()} {start + 1} to {start + len(drawn)} of {len(cases)}")
        top = element("div", "pager", count, key_to(drawn), *[jump] * (last > 1), *moves)
        return element("div", "listing", top, *drawn, element("div", "pager", *moves))

    def _add(self, label: str, field: Markup) -> None:
        self._controls.append(element("label", "", element("span", "quiet", label), field))


def setting(content: str, values: Mapping[str, str], kind: str = "", name: str = "") -> Markup:
    """A button that sets some of the form's values. `name` is what a screen reader calls it."""
    named = Markup(' aria-label="{0}" title="{0}"').format(name) if name else ""
    button = Markup('<button type="button" class="{}" data-set="{}"{}>{}</button>')
    return button.format(kind, json.dumps(values), named, content)
