"""Do a job on a live page in headless Chromium: one of MiniWoB++, or your own."""

import functools
import importlib.util
import random
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from PIL import Image
from pydantic import Field

from mmrl.datasets.records import whole_number
from mmrl.datasets.sample import Sample
from mmrl.errors import RunError, UserError, brief, suggestion
from mmrl.media.geometry import Box, Point, Size
from mmrl.media.probe import file_stamp
from mmrl.media.view import View
from mmrl.rollout.browser import Browser, BrowserPool
from mmrl.rollout.environment import Context, Environment, EnvironmentFault, InteractiveTask, Observation, Purpose, Step
from mmrl.scoring.task import Example
from mmrl.scoring.text import plain

from ._actions import Action
from ._screens import Replay, Screen, read_screens, spoken_action

MINIWOB_SCREEN = Size(160, 210)
START_ATTEMPTS = 3
MAX_TYPED_CHARACTERS = 1000
SCROLLS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
# The page's own limit of ten seconds would judge the hardware, not the model.
MINIWOB_START = """
if (location.href !== arguments[1]) return null;
for (const element of document.querySelectorAll("*")) element.scrollLeft = element.scrollTop = 0;
core.endEpisode(0); document.activeElement.blur(); core.EPISODE_MAX_TIME = 1e9;
Math.seedrandom(arguments[0]); core.setDataMode("train"); core.startEpisodeReal(); core.clearTimer();
return WOB_TASK_READY;
"""
MINIWOB_OUTCOME = "return window.WOB_DONE_GLOBAL ? Number(WOB_RAW_REWARD_GLOBAL > 0) : null"
MATCHES = "try { return document.querySelector(arguments[0]) ? 1 : null } catch { return 'invalid' }"
PLACE = """
const box = document.querySelector(arguments[0])?.getBoundingClientRect();
return box && [box.left, box.top, box.right, box.bottom];
"""


class Job(NamedTuple):
    url: str
    seed: int | None  # of a MiniWoB++ page, which judges the episode itself
    goal: str | None  # for any other page: a CSS selector that matches once the job is done
    recording: tuple[Screen, ...] = ()

    def as_json(self) -> object:
        return self.goal or "success"


@dataclass
class Web(InteractiveTask):
    sites: list[Annotated[str, Field(pattern=r"^[\w.*-]+$")]] = field(default_factory=list)  # hosts that may be reached
    browsers: Annotated[int, Field(gt=0, le=256)] = 4
    deadline: Annotated[float, Field(ge=1)] = 15  # seconds for each command
    screen: tuple[Annotated[int, Field(gt=0, le=8192)], Annotated[int, Field(gt=0, le=8192)]] = (1280, 720)
    settle: Annotated[float, Field(ge=0, le=60)] = 0.1  # seconds between an action and the next screenshot
    page: str = "miniwob/click-test"  # what the generator makes
    clicks: list[str] = field(default_factory=list)  # CSS selectors, whose clicks the generator records

    default_question = "Do what the page asks."
    judges_steps = False

    def __post_init__(self) -> None:
        self._pool = BrowserPool(self.sites, self.deadline)

    def read_answer(self, sample: Sample) -> Job:
        page = sample.extra.get("page")
        if not isinstance(page, str):
            raise ValueError("has no 'page', such as miniwob/click-test or shop.html")
        recording = read_screens(sample, sample.extra["actions"]) if "actions" in sample.extra else ()
        if page.startswith("miniwob/"):
            if sample.answer != "success":
                raise ValueError(f"the answer for a MiniWoB++ page is success, not {brief(sample.answer)}")
            return Job(_miniwob_url(page), whole_number(sample.extra.get("seed"), "'seed'"), None, recording)
        if not isinstance(sample.answer, str) or not sample.answer.strip():
            raise ValueError(f"the answer should be a CSS selector that matches on success, not {brief(sample.answer)}")
        return Job(self._own_url(page, Path(sample.file).parent), None, sample.answer, recording)

    def instruction(self, sample: Sample, view: View) -> str:
        return (
            f'Answer each turn with one action in JSON, as {{"action": "click", "point": [x, y]}}, {view.units}. '
            "The actions are click (with point), type (with text), scroll (with direction: up, down, left or right), "
            "enter, back, wait and done."
        )

    def opening(self, sample: Sample, purpose: Purpose) -> Observation:
        job: Job = sample.answer
        if purpose == "imitate":
            if not job.recording:
                raise UserError(f"{sample.where}: has no recorded 'actions' and screens to imitate")
            return super().opening(sample, purpose)
        for _ in range(START_ATTEMPTS):
            page = Page(self, self._pool, job, None, sample.where)
            try:
                page.reset()
                return Observation(sample.question or page.instruction() or self.default_question, [page.screenshot()])
            except EnvironmentFault as error:
                fault = error
            finally:
                page.close()
        raise RunError(f"{sample.where}: {job.url} did not open in {START_ATTEMPTS} attempts: {fault}")

    def environment(self, sample: Sample, context: Context) -> Environment:
        if context.purpose == "imitate":
            return Replay(sample.answer.recording, context, patches=0)
        return Page(self, self._pool, sample.answer, context, sample.where)

    def revision(self, sample: Sample) -> object:
        address = urlsplit(sample.answer.url)
        return file_stamp(url2pathname(address.path)) if address.scheme == "file" else None

    def reference(self, sample: Sample, view: View) -> str:
        return ""

    def labels(self, sample: Sample) -> list[str]:
        return []

    def close(self) -> None:
        self._pool.close()

    def generate(self, rng: random.Random) -> Example:
        job = Job(_miniwob_url(self.page), rng.randrange(2**31), None)
        example = Example("", "success", fields={"page": self.page, "seed": job.seed})
        if self.clicks:
            page = Page(self, self._pool, job, None, self.page)
            try:
                page.reset()
                example.question = page.instruction()
                example.images, example.fields["actions"] = zip(*map(page.record_click, self.clicks), strict=True)
                if page.outcome() != 1:
                    raise UserError(f"clicks {self.clicks} do not solve {self.page} with seed {job.seed}")
            except EnvironmentFault as fault:
                raise RunError(f"{self.page} could not be recorded: {fault}") from None
            finally:
                page.close()
        return example

    def _own_url(self, page: str, folder: Path) -> str:
        if "://" not in page:
            if not (path := (folder / page.replace("\\", "/")).absolute()).is_file():
                raise ValueError(f"page {path} does not exist")
            return path.as_uri()
        address = urlsplit(page)
        named = (re.fullmatch(re.escape(site).replace(r"\*", ".*"), address.hostname or "") for site in self.sites)
        if address.scheme not in ("http", "https") or not any(named):
            raise ValueError(f"page {page} is not a local file; to allow its host, list it in the task option 'sites'")
        return page


class Page(Environment):
    """One episode in one browser."""

    def __init__(self, task: Web, pool: BrowserPool, job: Job, context: Context | None, where: str) -> None:
        self.concurrency = task.browsers
        self._pool, self._job, self._context, self._where, self._settle = pool, job, context, where, task.settle
        self._size = Size(*task.screen) if job.seed is None else MINIWOB_SCREEN
        self._held: Browser | None = None
        self._outcome: float | None = None
        self._pointer = Box(0, 0, *self._size).centre

    def reset(self) -> None:
        browser = self._held = self._pool.take()
        if self._job.seed is None:
            browser.open(self._job.url, self._size)
            if self.outcome():
                raise UserError(f"{self._where}: {self._job.goal} matches before anything is done")
            return
        # MiniWoB++ starts its next problem in place, which is several times as fast as loading the page.
        browser.point_at(Point(0, 0))
        if (ready := browser.run(MINIWOB_START, self._job.seed, self._job.url)) is None:
            browser.open(self._job.url, self._size)
            ready = browser.run(MINIWOB_START, self._job.seed, self._job.url)
        give_up = time.monotonic() + 10
        while not ready:
            if time.monotonic() > give_up:
                raise EnvironmentFault("the page did not get ready")
            ready = browser.run("return WOB_TASK_READY")

    def step(self, response: str) -> Step:
        assert self._context is not None
        action = spoken_action(response, self._context.view(self._size))
        error = self._refusal(action)
        call = action.as_json() if action else None
        if action is None or error:
            return Step(Observation(f"Error: {error}."), call, error)
        self._perform(action)
        self._outcome = None if self._job.goal else self.outcome()  # MiniWoB++ judges at once
        if self._outcome is None:
            time.sleep(self._settle)
            self._browser.follow_tabs()
            self._outcome = self.outcome()
        if self._outcome is not None or action.kind == "done":
            return Step(call=call)
        return Step(Observation(media=[self.screenshot()]), call)

    def reward(self) -> float:
        return self._outcome or 0.0

    def close(self) -> None:
        if self._held:
            self._pool.give_back(self._held)
        self._held = None

    def outcome(self) -> float | None:
        """None while the job is open."""
        found = self._browser.run(MATCHES, self._job.goal) if self._job.goal else self._browser.run(MINIWOB_OUTCOME)
        if found == "invalid":
            raise UserError(f"{self._where}: the answer {brief(self._job.goal)} is not a CSS selector")
        return None if found is None else float(found)

    def instruction(self) -> str:
        said = "" if self._job.seed is None else self._browser.run("return core.getUtterance()")
        return str(said["utterance"] if isinstance(said, dict) else said)

    def screenshot(self) -> Image.Image:
        return self._browser.screenshot()

    def record_click(self, selector: str) -> tuple[Image.Image, Action]:
        screen, place = self.screenshot(), self._browser.run(PLACE, selector)
        if place is None:
            raise UserError(f"{self._where}: no element matches '{selector}'")
        action = Action("click", Box(*place).clipped(self._size))
        self._perform(action)
        return screen, action

    @property
    def _browser(self) -> Browser:
        assert self._held is not None, "the page has not been reset"
        return self._held

    def _refusal(self, action: Action | None) -> str | None:
        if action is None:
            return "give one action as a JSON object"
        if action.kind in ("long_press", "open_app", "home"):
            return f"a browser has no action {action.kind}"
        if action.kind == "click" and not (action.point and Box(0, 0, *self._size).contains(action.point)):
            return "a click needs a point on the screen"
        text = action.text or ""
        if action.kind == "type" and not (text.isprintable() and 0 < len(text) <= MAX_TYPED_CHARACTERS):
            return f"type needs one line of text, of up to {MAX_TYPED_CHARACTERS} characters"
        if action.kind == "scroll" and plain(text) not in SCROLLS:
            return f"scroll needs a direction: {', '.join(SCROLLS)}"
        return None

    def _perform(self, action: Action) -> None:
        browser = self._browser
        match action.kind:
            case "click" if action.point:
                self._pointer = action.point
                browser.click(action.point)
            case "type":
                browser.type(action.text or "")
            case "enter":
                browser.press_enter()
            case "scroll":
                right, down = SCROLLS[plain(action.text or "")]
                browser.scroll(self._pointer, right * self._size.width / 2, down * self._size.height / 2)
            case "back":
                browser.run("history.back()")
            case "wait":
                time.sleep(1)


def _miniwob_url(page: str) -> str:
    package = importlib.util.find_spec("miniwob")
    if package is None or package.origin is None:
        raise UserError('MiniWoB++ needs the extra "web". In the clone: pip install ".[web]"')
    pages = _pages(Path(package.origin).parent / "html")
    if page not in pages:
        raise UserError(f"unknown page '{page}'. {suggestion(page, pages)}")
    return pages[page]


@functools.cache
def _pages(folder: Path) -> dict[str, str]:
    return {f"miniwob/{path.stem}": path.as_uri() for path in folder.glob("miniwob/*.html")}
