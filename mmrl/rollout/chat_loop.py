"""Episodes, turn by turn, in text and pictures. Training, evaluation and prediction share it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from PIL import Image

from mmrl.config.schema import RolloutSettings
from mmrl.errors import ScorerError, UserError, brief
from mmrl.media.probe import stored_image
from mmrl.media.video import Frames
from mmrl.models.chat import conversation
from mmrl.models.prompt import Media
from mmrl.models.viewer import Viewer
from mmrl.scoring.environment import Environment, EnvironmentFault, Observation, Step
from mmrl.scoring.transcript import Ending, Exchange
from mmrl.sequences.episode import Episode


class Dialogue(Protocol):
    """The model's side of some episodes."""

    def respond(self, episodes: Sequence[Episode]) -> list[Exchange]:
        """The model's next turn in each."""

    def follow_up(self, episode: Episode, message: dict[str, Any], media: Sequence[Media], patch: str | None) -> bool:
        """Append a message, with `patch` in the place of the model's last turn. False if there is no room."""


@dataclass(frozen=True)
class ChatLoop:
    viewer: Viewer
    settings: RolloutSettings
    max_turns: int
    views: Path  # the folder for images that exist nowhere else, such as screenshots

    def play(self, dialogue: Dialogue, episodes: Sequence[Episode]) -> None:
        """Every round, each running episode takes a step and a turn. One that ends makes room for the next."""
        _respond(dialogue, episodes)  # the first turn needs only the prompt
        limits = {e: e.environment.concurrency for e in episodes if e.environment and e.environment.concurrency}
        waiting, running = deque(limits), [episode for episode in episodes if episode not in limits]
        room = min(limits.values(), default=1)
        with ExitStack() as stack, ThreadPoolExecutor(room) as threads:
            for environment in filter(None, (episode.environment for episode in episodes)):
                stack.callback(environment.close)
            while running or waiting:
                while waiting and sum(episode in limits for episode in running) < room:
                    running.append(waiting.popleft())
                started = {e: threads.submit(_step, e) for e in running if e in limits}
                steps = {e: started[e].result() if e in started else _step(e) for e in running}
                if running := [episode for episode in running if self._answer(dialogue, episode, steps[episode])]:
                    _respond(dialogue, running)

    def stored(self, observation: Observation) -> list[Media]:
        return [stored_image(item, self.views) if isinstance(item, Image.Image) else item for item in observation.media]

    def _answer(self, dialogue: Dialogue, episode: Episode, step: Step | None) -> bool:
        """Append what the step gave. False if the episode has ended."""
        if step is None:
            return _end(episode, "failed")
        exchange = episode.transcript.exchanges[-1]
        exchange.call, exchange.error, exchange.reward = step.call, step.error, step.reward
        media = self.stored(step.observation or Observation(media=step.last_seen))
        exchange.views = [described(item) for item in media]
        if step.observation is None:
            return _end(episode, "done")
        if len(episode.transcript.exchanges) >= min(self.max_turns, episode.max_turns or self.max_turns):
            return _end(episode, "over_turn")
        message = self._message(episode, step.observation.text, len(media))
        if not dialogue.follow_up(episode, message, media, step.patch):
            return _end(episode, "over_turn")
        exchange.observation, exchange.patch = step.observation.text, step.patch
        return True

    def _message(self, episode: Episode, text: str, media_count: int) -> dict[str, Any]:
        role, text = "user", text.encode(errors="replace").decode()  # a tool may echo half of a character
        if episode.environment and episode.environment.speaks_as_tool:
            role, text = self.viewer.tool_syntax.result(text, media_count)
        (message,) = conversation(None, text or ("" if media_count else "."), media_count)
        tool = (episode.transcript.exchanges[-1].call or {}).get("tool")
        return message | {"role": role} | ({"name": tool} if role == "tool" and tool else {})


def _respond(dialogue: Dialogue, episodes: Sequence[Episode]) -> None:
    for episode, exchange in zip(episodes, dialogue.respond(episodes), strict=True):
        episode.transcript.exchanges.append(exchange)


def described(item: Media) -> dict[str, Any]:
    """Enough to show a view again: its file and the pixels cut from it, or the times of its frames."""
    if isinstance(item, Frames):
        return {"span": list(item.span), "times": list(item.times)}
    return {"image": item.path} | ({"region": list(item.region)} if item.region else {})


@contextmanager
def entered(episode: Episode, environment: Environment) -> Iterator[None]:
    """Wrap calls into an environment: reset it before the first, and raise a bug in it as a ScorerError."""
    try:
        if not episode.begun:
            episode.begun = True
            environment.reset()
        yield
    except (EnvironmentFault, UserError, ScorerError):
        raise
    except Exception as error:
        said = f" after {brief(episode.transcript.response)}" if episode.transcript.exchanges else ""
        raise ScorerError(f"environment {type(environment).__name__} failed{said}: {error!r}") from error


def _step(episode: Episode) -> Step | None:
    """The environment's step for the last response; None if the environment broke."""
    exchange = episode.transcript.exchanges[-1]
    if (environment := episode.environment) is None:
        return Step()
    try:
        with entered(episode, environment):
            return environment.step(exchange.response)
    except EnvironmentFault as fault:
        exchange.error = str(fault)
        return None


def _end(episode: Episode, ending: Ending) -> bool:
    transcript = episode.transcript
    transcript.ending = ending
    if environment := episode.environment:
        try:
            with closing(environment), entered(episode, environment):
                transcript.outcome = None if ending == "failed" else environment.reward()
        except EnvironmentFault as fault:
            transcript.ending, transcript.exchanges[-1].error = "failed", str(fault)
    return False
