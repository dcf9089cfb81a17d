"""What a task draws of a label or a prediction. Contact sheets, reports and the demo each show these marks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from mmrl.media.geometry import Box, Point, Span

MAX_TEXT = 60


@dataclass
class Canvas:
    """The marks to draw, in pixels and seconds of the original."""

    boxes: list[tuple[Box, str]] = field(default_factory=list)
    points: list[tuple[Point, str]] = field(default_factory=list)
    lines: list[tuple[Point, Point, str]] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    title: str = ""

    def box(self, box: Box, text: str = "") -> None:
        (x1, x2), (y1, y2) = sorted((box.x1, box.x2)), sorted((box.y1, box.y2))
        self.boxes.append((Box(x1, y1, x2, y2), _short(text)))

    def point(self, point: Point, text: str = "") -> None:
        self.points.append((point, _short(text)))

    def line(self, start: Point, end: Point, text: str = "") -> None:
        self.lines.append((start, end, _short(text)))

    def span(self, span: Span) -> None:
        self.spans.append(span)

    def caption(self, text: str) -> None:
        self.title = _short(text)

    @classmethod
    def overlaid(cls, canvases: Sequence[Self]) -> Self:
        """All their marks, without the texts, which would hide them."""
        return cls(
            [(box, "") for canvas in canvases for box, _ in canvas.boxes],
            [(point, "") for canvas in canvases for point, _ in canvas.points],
            [(start, end, "") for canvas in canvases for start, end, _ in canvas.lines],
            [span for canvas in canvases for span in canvas.spans],
        )

    @property
    def has_marks(self) -> bool:
        return bool(self.boxes or self.points or self.lines or self.spans)

    @property
    def tags(self) -> list[tuple[Point, str]]:
        """Each mark's text, and where it belongs."""
        corners = [(Point(box.x1, box.y1), text) for box, text in self.boxes]
        middles = [(Box(*start, *end).centre, text) for start, end, text in self.lines]
        return [(place, text) for place, text in (*corners, *self.points, *middles) if text]


def _short(text: str) -> str:
    return " ".join(text.split())[:MAX_TEXT]
