"""Episodes of a model behind an OpenAI-compatible endpoint, which takes messages and gives text."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mmrl.endpoint import Body, EndpointFailure, Reply, ServedModel
from mmrl.errors import RunError, UserError
from mmrl.media.images import png_address
from mmrl.media.video import Frames
from mmrl.models.family import Family, Messages, filled
from mmrl.models.prompt import Media, Part, Picture
from mmrl.models.viewer import Viewer
from mmrl.rollout.chat_harness import ChatHarness
from mmrl.scoring.json_text import single_json
from mmrl.scoring.transcript import Exchange
from mmrl.sequences.episode import Episode


@dataclass
class Conversation:
    messages: Messages  # with an image part in the place of each of `media`
    media: Sequence[Media]
    tools: Messages | None
    window: tuple[int, Messages] | None = None  # its size, and the opening without its pictures
    further_images: int = 0

    def in_view(self) -> tuple[Messages, Sequence[Media]]:
        if not self.window or len(self.messages) - len(self.window[1]) < 2 * self.window[0]:
            return self.messages, self.media
        latest = self.messages[-2 * self.window[0] :]
        count = sum(part["type"] == "image" for message in latest for part in message["content"])
        return [*self.window[1], *latest], self.media[len(self.media) - count :]


@dataclass(frozen=True)
class ServedDialogue:
    model: ServedModel
    harness: ChatHarness
    thinks: bool
    conversations: dict[Episode, Conversation]
    temperature: float

    def respond(self, episodes: Sequence[Episode]) -> list[Exchange]:
        conversations = [self.conversations[episode] for episode in episodes]
        requests, limit = [partial(self._body, one) for one in conversations], self.harness.settings.max_new_tokens
        # A server's defaults may cut the distribution's tail, which mmrl's own samplers never do.
        sampling = {"temperature": self.temperature, "top_p": 1, "top_k": -1} if self.temperature else {}
        try:
            replies = self.model.endpoint.complete(requests, limit, self._extras | sampling, raises=True)
        except EndpointFailure as failure:
            raise (RunError if failure.transient else UserError)(f"{self.model}: {failure}") from None
        return list(map(self._record, conversations, replies))

    def follow_up(self, episode: Episode, message: dict[str, Any], media: Sequence[Media], patch: str | None) -> bool:
        conversation = self.conversations[episode]
        conversation.further_images += sum(len(item.files) if isinstance(item, Frames) else 1 for item in media)
        if conversation.further_images > (self.harness.settings.max_images or conversation.further_images):
            return False
        if patch is not None:
            conversation.messages[-1] = _assistant_turn(patch)
        if calls := conversation.messages[-1].get("tool_calls"):
            message = message | {"role": "tool", "tool_call_id": calls[0]["id"]}
        conversation.messages.append(message)
        conversation.media = [*conversation.media, *media]
        return True

    @property
    def _extras(self) -> dict[str, Any]:
        """What vLLM and its like need to ask a model as mmrl does, and to return the control tokens that it writes."""
        if not isinstance(self.harness.viewer, Family):
            return {}
        return {
            "chat_template_kwargs": {"enable_thinking": self.thinks},
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }

    def _body(self, conversation: Conversation) -> Body:
        seen, media = conversation.in_view()
        messages = list(map(_as_sent, filled(seen, [_parts(self.harness.viewer, item) for item in media])))
        tools = {"tools": conversation.tools} if conversation.tools else {}
        return {"model": self.model.name, "messages": messages, **tools}

    def _record(self, conversation: Conversation, reply: Reply | EndpointFailure) -> Exchange:
        assert isinstance(reply, Reply)
        viewer, text = self.harness.viewer, reply.text.encode(errors="replace").decode()
        calls = {"tool_calls": reply.tool_calls} if reply.tool_calls else {}
        conversation.messages.append(_assistant_turn(text) | calls)
        text += "".join(self._call_text(**call["function"]) for call in reply.tool_calls)
        if reply.reasoning:
            text = f"<think>{reply.reasoning}" + (f"</think>{text}" if text or not reply.is_cut_off else "")
        elif isinstance(viewer, Family):
            text = viewer.chat.styled(self.thinks).completed(text)
        return Exchange(text.encode(errors="replace").decode(), truncated=reply.is_cut_off)

    def _call_text(self, name: Any, arguments: Any) -> str:
        """A call that the server has parsed, in the model's own syntax again."""
        values = single_json(arguments) if isinstance(arguments, str) else arguments
        if isinstance(values, dict):
            return self.harness.syntax.write_call(str(name), values)
        return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def _parts(viewer: Viewer, item: Media) -> list[Part]:
    """Pictures go without loss, at the size that the model's coordinates refer to. A clip goes as timed frames."""

    def sent(picture: Picture) -> Part:
        address = png_address(picture.files[0].load(), viewer.shown_size(picture.size))
        return {"type": "image_url", "image_url": {"url": address}}

    parts = Viewer.video_parts(viewer, item) if isinstance(item, Frames) else [Picture((item,))]
    return [sent(part) if isinstance(part, Picture) else part for part in parts]


def _assistant_turn(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


def _as_sent(message: dict[str, Any]) -> dict[str, Any]:
    """With its content as plain text where it has no picture, which every server takes in every role."""
    if any(part["type"] != "text" for part in message["content"]):
        return message
    return message | {"content": "".join(part["text"] for part in message["content"])}
