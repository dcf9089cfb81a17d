"""One action space for phone, desktop and web, and the many ways in which it is written."""

import re
from dataclasses import dataclass
from typing import Any

from mmrl.errors import brief, suggestion
from mmrl.media.geometry import Box, Point
from mmrl.scoring.locations import read_box, read_numbers

# Each action, with the name of its argument.
ACTIONS = {
    "click": "point",
    "long_press": "point",
    "type": "text",
    "scroll": "direction",
    "open_app": "app",
    **dict.fromkeys(("back", "home", "enter", "wait", "done")),
}
SYNONYMS = {
    "click": "tap left_click",
    "long_press": "longpress long_click",
    "type": "input_text input write select",
    "scroll": "swipe",
    "open_app": "open launch",
    "back": "navigate_back press_back go_back",
    "home": "navigate_home press_home go_home",
    "enter": "press_enter",
    "done": "complete finish finished terminate close/delete",
}
NAMES = {name: name for name in ACTIONS} | {word: name for name, words in SYNONYMS.items() for word in words.split()}
DIRECTIONS = ("up", "down", "left", "right")
KIND_KEYS = ("action", "action_type", "function", "name", "type")
PLACE_KEYS = ("bbox", "bbox_2d", "point", "point_2d", "coordinate", "coordinates", "position")
TEXT_KEYS = ("direction", "app", "app_name", "text", "input_text", "content")


@dataclass(frozen=True)
class Action:
    kind: str
    place: Point | Box | None = None
    text: str | None = None  # what is typed, the direction or the app

    @property
    def point(self) -> Point | None:
        return self.place.centre if isinstance(self.place, Box) else self.place

    def as_json(self) -> dict[str, Any]:
        argument = ACTIONS[self.kind]
        if argument == "point":
            return {"action": self.kind, "bbox" if isinstance(self.place, Box) else "point": self.place}
        return {"action": self.kind, **({argument: self.text} if argument else {})}


def action_kind(name: Any) -> str | None:
    return NAMES.get(re.sub(r"[ -]", "_", name.strip().lower())) if isinstance(name, str) else None


def read_action(fields: dict[str, Any]) -> Action:
    """From a label's or a model's JSON, with coordinates as they stand. Raises ValueError."""
    for wrapper in ("arguments", "Action"):  # a tool call
        if isinstance(fields.get(wrapper), dict):
            fields = {"name": fields.get("name"), **fields[wrapper]}
    name = next((fields[key] for key in KIND_KEYS if fields.get(key) is not None), None)
    name = fields.get("button") if name == "system_button" else name
    place = next((fields[key] for key in PLACE_KEYS if fields.get(key) is not None), None)
    if place is None and "x" in fields and "y" in fields:
        place = [fields["x"], fields["y"]]
    kind = "click" if name is None and place is not None else action_kind(name)
    if kind is None:
        raise ValueError(f"unknown action {brief(name)}. {suggestion(str(name)[:50], ACTIONS)}")
    if ACTIONS[kind] == "point":
        return Action(kind, None if place is None else read_place(place))
    text = (
        next((fields[key] for key in (str(ACTIONS[kind]), *TEXT_KEYS) if fields.get(key) not in (None, "")), None)
        if ACTIONS[kind]
        else None
    )
    if not isinstance(text, str | int | float | None):
        raise ValueError(f"the {ACTIONS[kind]} of action {kind} should be text, not {brief(text)}")
    return Action(kind, text=None if text is None else str(text))


def read_place(value: Any) -> Point | Box:
    try:
        return Point(*read_numbers(value, 2, "a point"))
    except ValueError:
        return read_box(value)
