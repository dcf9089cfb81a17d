"""Drawing labels and predictions on a scaled copy of an image."""

from collections.abc import Mapping

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmrl.media.geometry import Box, Point, Span

LABEL_COLOUR = "#00c853"
FONT_SIZE = 12


class Canvas:
    """Takes pixels of the original, and draws at a size where lines and text stay readable."""

    def __init__(self, original: Image.Image, longest_side: int, frames: Mapping[float, Box] | None = None) -> None:
        """`frames` says where the frame of each time lies, if the image is a montage of a video."""
        self._frames = frames or {}
        self.image = ImageOps.contain(original, (longest_side, longest_side))
        self.colour = LABEL_COLOUR
        self._scale = (self.image.width / original.width, self.image.height / original.height)
        self._draw = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(FONT_SIZE)

    def box(self, box: Box, text: str = "") -> None:
        (x1, y1), (x2, y2) = self._scaled(Point(box.x1, box.y1)), self._scaled(Point(box.x2, box.y2))
        self._draw.rectangle((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), outline=self.colour, width=2)
        self._tag(Point(x1, max(y1 - FONT_SIZE - 4, 0)), text)

    def point(self, point: Point, text: str = "") -> None:
        x, y = self._scaled(point)
        self._draw.circle((x, y), 4, fill=self.colour, outline="black")
        self._tag(Point(x + 6, y), text)

    def line(self, start: Point, end: Point, text: str = "") -> None:
        (x1, y1), (x2, y2) = self._scaled(start), self._scaled(end)
        self._draw.line((x1, y1, x2, y2), fill=self.colour, width=1)
        self._tag(Point((x1 + x2) / 2, (y1 + y2) / 2), text)

    def span(self, span: Span) -> None:
        for time, place in self._frames.items():
            if span.start <= time < span.end:
                self.box(place)

    def caption(self, text: str) -> None:
        self._tag(Point(0, 0), text)

    def _scaled(self, point: Point) -> Point:
        return Point(point.x * self._scale[0], point.y * self._scale[1])

    def _tag(self, corner: Point, text: str) -> None:
        if text := " ".join(text.split())[:60]:
            width = self._draw.textlength(text, self._font)
            self._draw.rectangle((*corner, corner.x + width + 4, corner.y + FONT_SIZE + 3), fill=self.colour)
            self._draw.text((corner.x + 2, corner.y), text, fill="black", font=self._font)
