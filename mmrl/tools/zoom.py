"""A closer look at part of an image."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from mmrl.errors import brief
from mmrl.media.geometry import Box, Point, Size
from mmrl.media.probe import ImageFile
from mmrl.media.view import ORIGINAL, View
from mmrl.records.sample import Sample
from mmrl.scoring.environment import Observation
from mmrl.scoring.locations import read_numbers
from mmrl.tools.base import Arguments, Scene, Tool, ToolError

BOX_KEYS, POINT_KEYS = ("bbox_2d", "box_2d", "bbox", "box"), ("point", "point_2d", "coordinate")
SOURCE_KEYS = ("source", "img_idx")  # the second is Qwen3-VL's
MIN_SIDE = 2  # pixels of the original
MAX_ASPECT_RATIO = 50
NUMBERS = {"type": "array", "items": {"type": "number"}}


@dataclass
class Zoom(Tool):
    # The side of the square around a point: a fraction of its image's longer side, or above 1 pixels of the original.
    window: Annotated[float, Field(gt=0)] = 0.25
    enlarge_to: Annotated[int, Field(ge=0, le=4096)] = 448  # a crop whose longer side is shorter is scaled up

    name = "zoom"
    parameters = {
        "source": {"type": "integer", "description": "the number of the image to look into, from 0"},
    }

    def applies(self, sample: Sample) -> bool:
        return bool(sample.images)

    def parameters_for(self, view: View) -> dict[str, dict[str, Any]]:
        return {
            view.box_key: NUMBERS | {"description": f"{view.box_list} of the region"},
            "point": NUMBERS | {"description": f"{view.point_list} of its centre, instead of {view.box_key}"},
            **self.parameters,
        }

    def description(self, sample: Sample, view: View) -> str:
        return f"Shows a region of an image, or of an earlier zoom, in full detail. Coordinates are {view.units}."

    def call(self, arguments: Arguments, scene: Scene) -> Observation:
        source = _source(arguments, scene)
        view, place = scene.view_of(source), _place(arguments, scene.view)
        assert source.size is not None
        bounds = source.region or Box(0, 0, *source.size)
        if isinstance(place, Box):
            region = view.original_box(*place)
        else:
            region = self._window(view.original_point(*place), bounds)
        crop = self.crop(source, region.intersection(bounds))
        scene.noted = {"point": region.centre}
        if not scene.sample.images or source.path != scene.sample.image.path:
            scene.noted["source"] = [image.path for image in scene.images].index(source.path)
        return Observation(f"Image {len(scene.images)}", [crop])

    def crop(self, source: ImageFile, region: Box) -> ImageFile:
        """A region, always cut from the file itself, so that a crop of a crop loses nothing."""
        if region.width <= 0 or region.height <= 0:
            raise ToolError("the region is empty, ends before it starts or lies outside the image")
        whole = Box(*(math.floor(edge + 0.5) for edge in region))
        longer, shorter = max(whole.width, whole.height), min(whole.width, whole.height)
        if shorter < MIN_SIDE or longer > MAX_ASPECT_RATIO * shorter:
            raise ToolError("the region is too small or too thin")
        scale = max(1, self.enlarge_to / longer)
        return source._replace(region=whole, size=Size(round(whole.width * scale), round(whole.height * scale)))

    def recorded(self, arguments: Arguments, scene: Scene) -> Arguments:
        view, place = scene.view_of(_source(arguments, scene)), _place(arguments, View(ORIGINAL))
        located = (
            {view.box_key: view.model_box(place)} if isinstance(place, Box) else {"point": view.model_point(place)}
        )
        return located | {key: arguments[key] for key in SOURCE_KEYS if key in arguments}

    def _window(self, centre: Point, bounds: Box) -> Box:
        """The square around a point. At an edge it moves inwards, and keeps its size."""
        if not bounds.contains(centre):
            raise ToolError("the point lies outside the image")
        side = self.window if self.window > 1 else self.window * max(bounds.width, bounds.height)
        x = max(min(centre.x - side / 2, bounds.x2 - side), bounds.x1)
        y = max(min(centre.y - side / 2, bounds.y2 - side), bounds.y1)
        return Box(x, y, x + side, y + side)


def _source(arguments: Arguments, scene: Scene) -> ImageFile:
    given: Any = next((arguments[key] for key in SOURCE_KEYS if key in arguments), None)
    if given in (None, "original_image"):
        found = [image for image in scene.images if image.region is None]
        if not found:
            raise ToolError("there is no image to look into yet")
        return scene.sample.image if scene.sample.images else found[-1]
    number = given
    if isinstance(given, str) and (match := re.fullmatch(r"(observation_|[Ii]mage )?(\d{1,4})", given)):
        number = int(match[2]) + (len(scene.sample.images) - 1) * (match[1] == "observation_")  # Mini-o3's count
    if type(number) is not int or not 0 <= number < len(scene.images):
        raise ToolError(f"there is no image {brief(given, 20)}; source runs from 0 to {len(scene.images) - 1}")
    return scene.images[number]


def _place(arguments: Arguments, view: View) -> Box | Point:
    """The call's numbers, in the view's order."""
    key = next((key for key in (*BOX_KEYS, *POINT_KEYS) if key in arguments), None)
    try:
        if key in BOX_KEYS:
            a, b, c, d = read_numbers(arguments[key], 4, "a box")
            return Box(b, a, d, c) if key == "box_2d" and not view.y_first else Box(a, b, c, d)
        return Point(*read_numbers(arguments.get(key or ""), 2, "a point"))
    except ValueError:
        raise ToolError(f'give "{view.box_key}": {view.box_list} or "point": {view.point_list}') from None
