"""Images and clips within a page, with marks drawn over them. Nothing refers to a file."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from markupsafe import Markup

from mmrl.media.drawing import Canvas
from mmrl.media.frame_store import FrameStore
from mmrl.media.geometry import Box, Size
from mmrl.media.images import jpeg_address, load_image
from mmrl.media.probe import file_stamp
from mmrl.media.video import Clip
from mmrl.report.page import element

Layers = Mapping[str, Canvas]  # by their style: label, prediction or step
FILM_FRAMES, FRAME_SIDE = 8, 200
QUALITY = 85
_frame_store = functools.cache(FrameStore)


def picture(path: str, side: int, layers: Layers | None = None, region: Box | None = None) -> Markup:
    """An image with its marks, which stay in pixels of the original: the browser scales them with it."""
    source, size = _thumbnail(path, file_stamp(path), side, region)
    parts: list[str] = [Markup('<img alt="" src="{}">').format(source)]
    for style, canvas in (layers or {}).items():
        frame = Markup('<svg class="{}" viewBox="0 0 {:d} {:d}" preserveAspectRatio="none">{}</svg>')
        parts += [frame.format(style, *size, shapes)] if (shapes := Markup().join(_shapes(canvas))) else []
        parts += _tags(style, canvas, size)
    container = Markup('<div class="picture" style="--aspect: {:.4f}">{}</div>')
    return container.format(size.width / size.height, Markup().join(parts))


def film(clip: Clip, layers: Layers | None = None, count: int = FILM_FRAMES) -> Markup:
    """Some frames, and a timeline for each layer that has spans."""
    store = _frame_store()
    clip = store.probe(clip)
    assert clip.size is not None
    size = clip.size.fitted(FRAME_SIDE)
    frames, whole = store.frames(clip, min(count, FILM_FRAMES), size), clip.span
    still = Markup('<div><img alt="" src="{}"><time>{:.1f} s</time></div>')
    stills = (
        still.format(jpeg_address(file.load(), FRAME_SIDE, QUALITY), time)
        for file, time in zip(frames.files, frames.times, strict=True)
    )
    parts = [element("div", "film", *stills)]
    bar = Markup('<i title="{:g} to {:g} s" style="left: {:.2%}; width: {:.2%}"></i>')
    for style, canvas in (layers or {}).items():
        bars = [bar.format(*s, (s.start - whole.start) / whole.length, s.length / whole.length) for s in canvas.spans]
        parts += [element("div", f"track {style}", *bars)] if bars else []
    if parts[1:]:
        parts.append(element("div", "ends", *(element("span", "", f"{end:.4g} s") for end in whole)))
    return element("div", "clip", *parts)


def _tags(style: str, canvas: Canvas, size: Size) -> Iterator[Markup]:
    """Outside their marks: a label's above and any other's below, so that they hide neither them nor each other."""
    spots = [(Box(*place, *place), text) for place, text in replace(canvas, boxes=[]).tags]
    tag = Markup('<span class="tag {}" style="{}: {:.2%}; top: {:.2%}">{}</span>')
    for box, text in (*canvas.boxes, *spots):
        left, top, right, bottom = (min(max(end / side, 0), 1) for end, side in zip(box, size * 2, strict=True))
        anchor = ("left", left) if left + right < 1.2 else ("right", 1 - right)  # the text grows towards the middle
        if text:
            yield tag.format(style, *anchor, top if style == "label" else bottom, text)


def _shapes(canvas: Canvas) -> Iterator[Markup]:
    rect = Markup('<rect x="{:g}" y="{:g}" width="{:g}" height="{:g}"/>')
    for box, _ in canvas.boxes:
        yield rect.format(box.x1, box.y1, box.width, box.height)
    line = Markup('<line class="{}" x1="{:g}" y1="{:g}" x2="{:g}" y2="{:g}"/>')
    for start, end, _ in canvas.lines:
        yield line.format("", *start, *end)
    for point, _ in canvas.points:  # a line without length keeps its size on the screen
        yield from (line.format(kind, *point, *point) for kind in ("halo", "point"))


@functools.lru_cache(maxsize=256)
def _thumbnail(path: str, _stamp: str, side: int, region: Box | None) -> tuple[str, Size]:
    """The image as a data URL, with the size of what it shows."""
    image = load_image(path).crop(region) if region else load_image(path)
    size = Size(*image.size)
    return jpeg_address(image, side, QUALITY), size
