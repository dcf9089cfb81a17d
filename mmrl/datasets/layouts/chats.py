"""Conversations, as LLaVA, ShareGPT, OpenAI, TRL, verl and ms-swift write them."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmrl.datasets.layouts.base import LEFT_OUT, REPAIR, Fields, TableLayout, kept, table_layout
from mmrl.datasets.layouts.swift_objects import with_objects_filled
from mmrl.records.fields import CLIP_FIELDS
from mmrl.records.media_paths import image_paths
from mmrl.records.sample import IMAGE_MARK, Message
from mmrl.records.tables import structured
from mmrl.scoring.text import answer_text

MARKER = "<image>"
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
ANSWER_COLUMNS = ("reward_model", "solution", "answer", "ground_truth")
QWEN_IMAGE = re.compile("<img>([^<>]{1,1000})</img>")
MAX_TURNS = 200


def marked_question(text: str, paths: list[str], video: Any = None) -> Fields:
    """A record's question and media, from text with an <image> for each. A video comes first, whatever its marker."""
    if video:
        return {"question": re.sub(f"<video>|{MARKER}", "", text, count=1), "image": paths, "video": video}
    if "<video>" in text and not paths:
        raise ValueError("has a <video> marker, but no 'video'")
    markers = text.count(MARKER)
    if markers and markers != len(paths):
        raise ValueError(f"has {markers} {MARKER} markers for {len(paths)} images")
    leading = re.match(rf"(?:\s*{MARKER}){{{markers}}}", text)
    return {"question": text[leading.end() :] if leading else text.replace(MARKER, IMAGE_MARK), "image": paths}


def video_fields(row: Fields) -> Fields:
    video = row.get("video") or row.get("videos") or (row["path"] if row.get("data_type") == "video" else None)
    return {"video": video} | kept(row, " ".join(CLIP_FIELDS)) if video else {}


def solution(value: Any) -> Fields:
    """An answer, with its reasoning apart where it comes in think and answer tags."""
    if not isinstance(value, str):
        return {"answer": value}
    reasoning = value.partition("<think>")[2].partition("</think>")[0].strip()
    return {"answer": answer_text(value) or None, "reasoning": reasoning or None}


def chat_records(turns: Any, row: Fields, folder: str) -> list[Fields]:
    """A record for each answered question, or for the last alone if the row has its answer or it has none yet."""
    turns, stated = as_turns(turns, "user"), _stated_answer(row)
    if row.get("label") is False and turns and _role(turns[-1]) == "assistant":
        return [{LEFT_OUT: "reply that is labelled as bad, left out", **kept(row, "id")}]
    if isinstance(stated, str) and "<bbox>" in stated and row.get("objects"):  # its placeholders are filled in turn
        turns, stated = [*turns, {"role": "assistant", "content": stated}], None
    if isinstance(row.get("system"), str) and row["system"] and all(_role(turn) != "system" for turn in turns):
        turns.insert(0, {"role": "system", "content": row["system"]})
    messages, inline = _messages(turns)
    paths = image_paths(row.get("image") or row.get("images") or inline["image"], folder)
    clip = video_fields({"video": inline["video"]} | {key: value for key, value in row.items() if value is not None})
    messages, placed = with_objects_filled(messages, row.get("objects"), paths)
    shown = _media_counts(messages, len(paths), bool(clip))
    if not (asked := _questions_to_learn(turns, has_answer=stated is not None)):
        return [{LEFT_OUT: "conversation whose replies all have weight 0, left out", **kept(row, "id")}]

    history = [_marked(message, count)._asdict() for message, count in zip(messages, shown, strict=True)]
    records = []
    for number, place in enumerate(asked, 1):
        seen = sum(shown[:place])
        images, video = paths[seen : seen + shown[place]], clip.get("video") if shown[place] else None
        record = marked_question(messages[place].content, images, video) | clip | placed
        record |= {"image": paths[: seen + shown[place]], "history": history[:place] or None}
        record |= solution(messages[place + 1].content) if messages[place + 1 :] else {}
        record |= ({} if stated is None else solution(stated)) | kept(row, "id width height image_index split")
        records.append(record | {"id": f"{row['id']}-{number}"} if asked[1:] and "id" in record else record)
    if rejected := row.get("rejected_response"):  # ms-swift's
        records[-1]["rejected"] = rejected
    return records


def reply_text(turn: Fields) -> Any:
    content = turn["value"] if "value" in turn else turn["content"]
    is_parts = isinstance(content, list) and content and isinstance(content[0], dict) and "type" in content[0]
    return "".join(_part(part, {}) for part in content) if is_parts else content


def _stated_answer(row: Fields) -> Any:
    stated = next((row[name] for name in ANSWER_COLUMNS if row.get(name) is not None), None)
    return verl["ground_truth"] if isinstance(verl := structured(stated), dict) and "ground_truth" in verl else stated


def _questions_to_learn(turns: list[Fields], has_answer: bool) -> list[int]:
    """The places of the questions to train on. OpenAI's `weight` and ms-swift's `loss` can exclude a reply."""
    asked = [place for place, turn in enumerate(turns) if _role(turn) == "user"]
    if (after := list(map(_role, turns[asked[-1] + 1 :]))) not in ([], ["assistant"]):
        raise ValueError("has several turns after its last question")
    if has_answer or not after:
        return asked[-1:]
    return [place for place in asked if 0 not in (turns[place + 1].get("weight"), turns[place + 1].get("loss"))]


def _role(turn: Fields) -> str:
    role: str = turn.get("from") or turn["role"]
    return ROLES.get(role, role)


def _messages(turns: list[Fields]) -> tuple[list[Message], dict[str, list[Any]]]:
    """The turns as messages with markers for media, and the files that they name themselves."""
    if len(turns) > MAX_TURNS:
        raise ValueError(f"has more than the limit of {MAX_TURNS} turns")
    messages: list[Message] = []
    inline: dict[str, list[Any]] = {"image": [], "video": []}
    for turn in turns:
        role, content = _role(turn), turn["value"] if "value" in turn else turn["content"]
        if role not in ("system", "user", "assistant") or turn.get("tool_calls"):
            raise ValueError(f"has a turn of '{role}' with tools. Recorded calls belong in a field 'tool_calls'.")
        if isinstance(content, list) and content and isinstance(content[0], dict) and "type" in content[0]:
            content = "".join(_part(part, inline) for part in content)
        if role == "user":
            inline["image"] += QWEN_IMAGE.findall(content)
            content = QWEN_IMAGE.sub(MARKER, content)
        messages.append(Message(role, content))
    if all(message.role != "user" for message in messages):
        raise ValueError("has no question")
    return messages, inline


def as_turns(value: Any, role: str) -> list[Fields]:
    turns = structured(value)
    is_chat = isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)
    is_chat = is_chat and (role == "user" or any(turn.keys() & {"role", "from"} for turn in turns))  # or else boxes
    return list(turns) if is_chat else [{"role": role, "content": value}]


def _part(part: Fields, inline: dict[str, list[Any]]) -> str:
    kind = part["type"].removeprefix("input_").removesuffix("_url")
    if kind == "text":
        return str(part["text"])
    if kind not in inline:
        raise ValueError(f"has a part of type '{part['type']}', which is not read")
    inline[kind] += [part[key] for key in (kind, f"{kind}_url", "url", "path") if part.get(key)][:1]
    if unread := [key for key in ("video_start", "video_end") if part.get(key)]:
        raise ValueError(f"has '{unread[0]}' inside a message; give it as a field of the record")
    return f"<{kind}>"


def _media_counts(messages: list[Message], images: int, has_video: bool) -> list[int]:
    """How many images or videos each turn shows. Without markers, the first question has them all."""
    marker = re.compile(f"<video>|{MARKER}" if has_video else MARKER)
    counts = [len(marker.findall(content)) if role == "user" else 0 for role, content in messages]
    if has_video or not any(counts):
        asked = (place for place, message in enumerate(messages) if message.role == "user")
        first = next(place for place in asked if counts[place] or not any(counts))
        return [(1 if has_video else images) * (place == first) for place in range(len(messages))]
    if sum(counts) != images:
        raise ValueError(f"has {sum(counts)} {MARKER} markers for {images} images")
    return counts


def _marked(message: Message, media: int) -> Message:
    if not media:
        return message
    text, marks = re.subn(f"<video>|{MARKER}", IMAGE_MARK, message.content, count=media)
    return message._replace(content=IMAGE_MARK * (media - marks) + text)


def _chat(row: Fields, folder: str) -> list[Fields]:
    return chat_records(row.get("conversations") or row.get("messages") or row["message"], row, folder)


conversations = table_layout("vlm-r1", "conversations", boxes="xyxy")(_chat)
messages = table_layout("messages", "messages", boxes="xyxy")(_chat)


@table_layout("mm-eureka", "message answer", boxes="xyxy")
def mm_eureka(row: Fields, folder: str) -> Iterator[Fields]:
    """Also LMM-R1's, whose files name each image by its path on the authors' machine."""
    if row.get("answer") == "":
        yield {LEFT_OUT: "row with an empty answer, left out", **kept(row, "id")}
        return
    for record in _chat(row, folder):
        moved = [_moved(path, folder) for path in record.get("image", ())]
        repair = {"image": moved, REPAIR: "image with another machine's path, found by that path's end"}
        yield record if moved == record.get("image", []) else record | repair


def _moved(path: str, folder: str) -> str:
    """The path; or if nothing is there, its longest end that is in `folder`. A bare file name would be a guess."""
    parts = Path(path).parts
    ends = (Path(folder, *parts[start:]) for start in range(1, len(parts) - 1))
    return path if Path(path).exists() else str(next((end for end in ends if end.is_file()), path))


@table_layout("prompt", "prompt", accepts=lambda row: "question" not in row, boxes="xyxy")
def prompt(row: Fields, folder: str) -> Iterator[Fields]:
    """TRL's and verl's layout. Their reward functions read further columns, so those are kept."""
    reply = as_turns(row["completion"], "assistant") if row.get("completion") else []
    records = chat_records([*as_turns(row["prompt"], "user"), *reply], row, folder)
    read = ("prompt", "completion", "images", "videos", "system", "objects", *ANSWER_COLUMNS)
    yield {key: value for key, value in row.items() if key not in read} | records[-1] | kept(row, "id")


def _pairs(question: str, reply: str, row: Fields, folder: str) -> list[Fields]:
    """A question and its reply, after the pairs of texts in `history`."""
    asked = "\n".join(filter(None, (row[question], row.get("input"))))
    last = [{"role": "user", "content": asked}, {"role": "assistant", "content": row[reply]}]
    return chat_records([*earlier_turns(row), *last], row, folder)


def earlier_turns(row: Fields) -> list[Fields]:
    texts = (text for pair in structured(row.get("history")) or () for text in pair)
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def _pairs_layout(name: str, question: str, reply: str) -> TableLayout:
    layout = table_layout(name, f"{question} {reply}", accepts=lambda row: "question" not in row, boxes="xyxy")
    return layout(partial(_pairs, question, reply))


alpaca = _pairs_layout("alpaca", "instruction", "output")
swift_query = _pairs_layout("query-response", "query", "response")
