"""Finding a page by its words."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmrl.errors import UserError, brief, raise_problems, suggestion
from mmrl.media.view import View
from mmrl.records.sample import Sample
from mmrl.records.tables import structured
from mmrl.scoring.environment import Observation
from mmrl.tools.base import Arguments, Scene, Tool, ToolError
from mmrl.tools.pages import PageIndex, page_index

MAX_QUERY_CHARACTERS = 500


@dataclass
class Search(Tool):
    folder: str | None = None  # of page images and PDFs

    name = "search"
    parameters = {"query": {"type": "string", "description": "words that the page holds"}}
    finds_images = True

    def description(self, sample: Sample, view: View) -> str:
        return "Shows the page that best matches a query, of those that have not been shown yet."

    def check(self, samples: Sequence[Sample]) -> None:
        findable, problems = {page.name: bool(page.words) for page in self._index.pages}, list[str]()
        for sample in samples:
            for name in (name for name in relevant_pages(sample) if not findable.get(name)):
                flaw = "has no text to find it by" if name in findable else f"is not in {self.folder}"
                advice = "" if problems or name in findable else f" {suggestion(name, findable)}"
                problems.append(f"{sample.where}: its page {brief(name)} {flaw}.{advice}")
        raise_problems(problems)

    def revision(self) -> object:
        return self._index.stamp

    def call(self, arguments: Arguments, scene: Scene) -> Observation:
        query = arguments.get("query")
        if isinstance(query, bool) or not isinstance(query, str | int) or len(str(query)) > MAX_QUERY_CHARACTERS:
            raise ToolError(f'give "query" as a text of at most {MAX_QUERY_CHARACTERS} characters')
        shown, scene.noted = {image.path for image in scene.images}, {"arguments": {"query": str(query)}}
        for page in self._index.matches(str(query)):
            if (image := page.image()).path not in shown:
                scene.noted["page"] = page.name
                return Observation(f"Image {len(scene.images)}", [image])
        return Observation("No further page matches.")

    @functools.cached_property
    def _index(self) -> PageIndex:
        if not self.folder:
            raise UserError("tool search needs its pages: set rollout.tool_options.search.folder")
        return page_index(Path(self.folder).expanduser().absolute())


def relevant_pages(sample: Sample) -> list[str]:
    """The record's `pages`, which hold its answer."""
    pages = structured(sample.extra.get("pages", []))
    if not all(isinstance(page, str) for page in (pages if isinstance(pages, list) else [pages])):
        raise UserError(f"{sample.where}: 'pages' should be names such as report.pdf#3, not {brief(pages)}")
    return [page.strip().replace("\\", "/") for page in (pages if isinstance(pages, list) else [pages])]
