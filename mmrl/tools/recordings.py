"""Trying a record's `tool_calls` without a model, for `mmrl data check`."""

from mmrl.errors import UserError
from mmrl.media.probe import ImageFile
from mmrl.media.video import Frames
from mmrl.media.view import ORIGINAL, View
from mmrl.records.sample import Sample
from mmrl.tools import TOOLS
from mmrl.tools.base import Scene, ToolError, recorded_calls


def recorded_call_problem(sample: Sample, warnings: list[str]) -> str | None:
    """What is wrong with a record's calls, or None. A user's own tool cannot be tried, and only adds a warning."""
    try:
        calls = recorded_calls(sample)
    except UserError as error:
        return str(error)
    if not calls:
        return None
    view = View(ORIGINAL, sample.size, start=sample.video.start if sample.video else 0)
    images = list(sample.images)
    scene = Scene(sample, view, images, lambda size: View(ORIGINAL, size), lambda clip, _: Frames((), (), clip.span, 0))
    for number, call in enumerate(calls, 1):
        if (name := str(call.get("tool"))) not in TOOLS:
            if (warning := f"tool_calls name '{name}', which is not a built-in tool") not in warnings:
                warnings.append(warning)
            return None
        if (tool := TOOLS[name]()).finds_images:  # it needs its settings, and later calls what it finds
            return None
        try:
            if not tool.applies(sample):
                raise ToolError(f"tool {name} does not apply to this record")
            scene.images += [m for m in tool.call(tool.recorded(call, scene), scene).media if isinstance(m, ImageFile)]
        except ToolError as error:
            return f"{sample.where}: tool call {number}: {error}"
    return None
