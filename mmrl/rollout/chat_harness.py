"""From a sample to its messages and its episodes' environment, for any model."""

import random
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmrl.config.schema import RolloutSettings
from mmrl.console import Bar
from mmrl.errors import UserError
from mmrl.media.probe import ImageFile, stored_image
from mmrl.models.chat import conversation
from mmrl.models.family import Messages
from mmrl.models.prompt import Media
from mmrl.models.viewer import Viewer
from mmrl.records.media_paths import media_kind
from mmrl.records.sample import IMAGE_MARK, Sample
from mmrl.rollout.chat_loop import ChatLoop
from mmrl.scoring.environment import Context, Environment, Purpose
from mmrl.scoring.rubric import Grade, Rubric
from mmrl.scoring.transcript import Transcript
from mmrl.sequences.episode import Episode
from mmrl.tools import load_tools
from mmrl.tools.base import Scene, Tool
from mmrl.tools.syntax import Offer
from mmrl.tools.toolbox import Toolbox, ZoomFirst
from mmrl.tools.zoom import Zoom

ZOOM_FIRST_INSTRUCTION = "For now, answer only with the box of the region to look at closely, as {}, {}."


class ChatHarness:
    """One model's way of being asked, in training, in evaluation or for imitation."""

    def __init__(self, viewer: Viewer, settings: RolloutSettings, purpose: Purpose, views: Path) -> None:
        self.viewer = viewer
        self.settings = settings
        self.purpose = purpose
        self.tools = load_tools(settings)
        self.syntax = viewer.tool_syntax
        max_turns = (settings.eval_max_turns if purpose == "eval" else None) or settings.max_turns
        self.loop = ChatLoop(viewer, settings, max_turns, views)

    def tools_for(self, rubric: Rubric, sample: Sample) -> dict[str, Tool]:
        if rubric.task.interactive:
            return {}
        only, named = rubric.settings.tools, zip(self.settings.tools, self.tools.items(), strict=True)
        allowed = {name: tool for given, (name, tool) in named if only is None or given in only}
        may_find = any(tool.finds_images and tool.applies(sample) for tool in allowed.values())
        return {n: tool for n, tool in allowed.items() if tool.applies(sample) or (may_find and isinstance(tool, Zoom))}

    def check_tools(self, rubric: Rubric, samples: Sequence[Sample]) -> None:
        for name, tool in self.tools.items():
            if served := [sample for sample in samples if name in self.tools_for(rubric, sample)]:
                tool.check(served)
        for sample in (own for own in samples if not own.files and media_kind("pages", own.extra.get("pages"))):
            if not any(tool.finds_images for tool in self.tools_for(rubric, sample).values()):
                advice = "Map it with --column image=pages, or give the tool search."
                raise UserError(f"{sample.where}: has no 'image', but 'pages' holds one. {advice}")

    def opened(self, rubric: Rubric, sample: Sample) -> Sample:
        """The sample as its prompt shows it. For a live task, this looks at the real screen."""
        if not rubric.task.interactive:
            return sample
        opening = rubric.task.opening(sample, self.purpose)
        images = tuple(item for item in self.loop.stored(opening) if isinstance(item, ImageFile))
        size = images[-1].size if images else None
        return replace(sample, question=opening.text, images=images, size=size, image_index=None)

    def wording(self, rubric: Rubric, sample: Sample) -> tuple[str | None, str, Offer]:
        """The system prompt, the user's text, and the offer of tools within or beside them."""
        view, tools, system = self.viewer.view_of(sample), self.tools_for(rubric, sample), rubric.settings.system
        if tools and self.settings.zoom_first:
            instruction = ZOOM_FIRST_INSTRUCTION.format(view.box_format, view.units)
            return system, rubric.asking(sample, view, instruction), Offer()
        offer = self.syntax.offer(list(tools.values()), sample, view) if tools else Offer()
        if offer.system:
            has_system = any(message.role == "system" for message in sample.history)
            default = None if has_system else self.viewer.default_system
            system = "\n\n".join(filter(None, (system or default, offer.system)))
        return system or None, rubric.prompt(sample, view, offer.instruction), offer

    def chat(
        self, rubric: Rubric, opened: Sample, shuffler: random.Random | None = None
    ) -> tuple[Messages, Sequence[Media], Messages | None]:
        """The sample's messages, their media, and the tools' schemas. A `shuffler` reorders a video's frames."""
        media: Sequence[Media] = opened.images
        if opened.video:
            try:
                frames = self.viewer.frames(opened.video)
            except UserError as error:
                raise UserError(f"{opened.where}: {error}") from None
            media = [frames.shuffled(shuffler) if shuffler else frames]
        system, text, offer = self.wording(rubric, opened)
        return conversation(system, text, len(media), opened.history), media, offer.schemas

    def windowed_chat(self, rubric: Rubric, opened: Sample) -> tuple[int, Messages] | None:
        """Under a window, its size, and the messages that open an episode once their pictures have left it."""
        if not (self.settings.window and rubric.task.interactive):
            return None
        bare = replace(opened, images=(), question=opened.question.replace(IMAGE_MARK, ""))
        return self.settings.window, self.chat(rubric, bare)[0]

    def episode(self, rubric: Rubric, sample: Sample, seed: tuple[int, ...] = (0,)) -> Episode:
        return Episode(seed, environment=self._environment(rubric, sample, seed))

    def grade(
        self, rubric: Rubric, samples: Sequence[Sample], transcripts: Sequence[Transcript], bar: Bar | None = None
    ) -> list[Grade]:
        return rubric.grade_all(samples, transcripts, [self.viewer.view_of(sample) for sample in samples], bar)

    def _environment(self, rubric: Rubric, sample: Sample, seed: tuple[int, ...]) -> Environment | None:
        viewer = self.viewer
        if rubric.task.interactive:
            context = Context(self.purpose, viewer.view, rubric.styled, zlib.crc32(repr(seed).encode()))
            return rubric.task.environment(sample, context)
        if not (tools := self.tools_for(rubric, sample)):
            return None
        scene = Scene(sample, viewer.view_of(sample), list(sample.images), viewer.view, viewer.frames)
        box = ZoomFirst if self.settings.zoom_first else Toolbox
        store = partial(stored_image, folder=self.loop.views)
        return box(tools, scene, self.syntax, rubric, self.loop.max_turns, store)
