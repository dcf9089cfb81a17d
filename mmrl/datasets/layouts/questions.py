"""Tables of questions about images, or about a video."""

import base64
import binascii
import re
import string
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmrl.datasets.layouts.base import Fields, TableLayout, kept, table_layout
from mmrl.datasets.records import CLIP_FIELDS, image_paths
from mmrl.datasets.sample import IMAGE_MARK
from mmrl.datasets.tables import structured
from mmrl.media.geometry import Box
from mmrl.scoring.locations import read_numbers
from mmrl.scoring.text import answer_text

MARKER = "<image>"
ROLES = {"human": "user", "gpt": "assistant"}
LETTERED = re.compile(r"^\(?[A-Z][.):]\s+")
INLINE_OPTION = re.compile(r"\s*\(([A-Z])\)\s*")


def _question(text: str, paths: list[str], video: Any = None) -> Fields:
    """The layouts here mark each image's place with <image>. A video comes first, whichever marker it has."""
    if video:
        return {"question": re.sub(f"<video>|{MARKER}", "", text, count=1), "image": paths, "video": video}
    if "<video>" in text and not paths:
        raise ValueError("has a <video> marker, but no 'video'")
    markers = text.count(MARKER)
    if markers and markers != len(paths):
        raise ValueError(f"has {markers} {MARKER} markers for {len(paths)} images")
    leading = re.match(rf"(?:\s*{MARKER}){{{markers}}}", text)
    return {"question": text[leading.end() :] if leading else text.replace(MARKER, IMAGE_MARK), "image": paths}


def _video_fields(row: Fields) -> Fields:
    video = row.get("video") or row.get("videos") or (row["path"] if row.get("data_type") == "video" else None)
    return {"video": video} | kept(row, " ".join(CLIP_FIELDS)) if video else {}


def lettered_options(options: Any) -> list[str]:
    """Without the letters that the table puts before them."""
    return [LETTERED.sub("", str(option)) for option in structured(options) or ()]


def _solution(value: Any) -> Fields:
    """An answer, with its reasoning apart where it comes in think and answer tags."""
    if not isinstance(value, str):
        return {"answer": value}
    reasoning = value.partition("<think>")[2].partition("</think>")[0].strip()
    return {"answer": answer_text(value) or None, "reasoning": reasoning or None}


def chat_turns(turns: Any, images: Any, folder: str, video: Any = None) -> Fields:
    """One question and its answer, from a chat in LLaVA's or OpenAI's form."""
    texts: dict[str, list[str]] = {"system": [], "user": [], "assistant": []}
    paths = image_paths(images, folder)
    for turn in structured(turns):
        role, content = turn.get("from") or turn["role"], turn["value"] if "value" in turn else turn["content"]
        if isinstance(content, list) and content and isinstance(content[0], dict) and "type" in content[0]:
            paths += [path for part in content if images is None for path in image_paths(part.get("image"), folder)]
            content = "".join(part["text"] if part["type"] == "text" else f"<{_marker(part)}>" for part in content)
        texts[ROLES.get(role, role)].append(content)
    if len(texts["user"]) != 1 or len(texts["assistant"]) > 1:
        raise ValueError(f"has {len(texts['user'])} questions; a record holds one question and its answer")
    question = _question(texts["user"][0], paths, video)
    question["question"] = "\n".join([*texts["system"], question["question"].strip()])
    return question | _solution(next(iter(texts["assistant"]), None))


def _marker(part: Fields) -> str:
    if part["type"] == "video" and part.get("video"):
        raise ValueError("names its video inside a message; give the path in a field 'video' of the record")
    return "video" if part["type"] == "video" else "image"


def _chat(row: Fields, folder: str) -> Iterator[Fields]:
    turns = row.get("conversations") or row.get("messages") or row["message"]
    clip = _video_fields(row)
    record = clip | chat_turns(turns, row.get("image", row.get("images")), folder, clip.get("video"))
    stated = row.get("solution", row.get("answer"))
    yield record | ({} if stated is None else _solution(stated)) | kept(row, "id width height image_index split")


conversations = table_layout("vlm-r1", "conversations")(_chat)
messages = table_layout("messages", "messages")(_chat)
mm_eureka = table_layout("mm-eureka", "message answer")(_chat)


def _problem(row: Fields, folder: str) -> Iterator[Fields]:
    columns = ("image", "images", "image_path", *(() if row.get("data_type") == "video" else ("path",)))
    image = next((row[name] for name in columns if row.get(name)), None)
    clip = _video_fields(row)
    yield {
        **clip,
        **_question(row["problem"], image_paths(image, folder), clip.get("video")),
        **_solution(row["solution"] if "solution" in row else row["answer"]),
        **({"reasoning": re.sub("</?think>", "", row["process"]).strip()} if row.get("process") else {}),  # Video-R1's
        "options": lettered_options(row.get("options")),
        **kept(row, "id width height image_index problem_type dataset data_source key_steps split"),
    }


referring = table_layout("problem-solution", "problem solution")(_problem)
easyr1 = table_layout("easyr1", "problem answer")(_problem)


@table_layout("vlm-r1-results", "question ground_truth")
def vlm_r1_results(row: Fields, folder: str) -> Iterator[Fields]:
    image = row.get("image") or row.get("image_path")
    yield {"question": row["question"], "answer": row["ground_truth"], "image": image, **kept(row, "id width height")}


@table_layout("refcoco", "question_id bbox answer")
def refcoco(row: Fields, folder: str) -> Iterator[Fields]:
    """lmms-eval's copy: one row per object, with all of its descriptions under `answer`."""
    box = Box.from_xywh(*read_numbers(row["bbox"], 4, "a box [x, y, width, height]"))
    image, sentences = image_paths(row["image"], folder), structured(row["answer"])
    for number, sentence in enumerate([sentences] if isinstance(sentences, str) else sentences):
        yield {
            "id": f"{row['question_id']}-{number}",
            "question": f"Find: {sentence}",
            "answer": list(box),
            "image": image,
        }


@table_layout("cv-bench", "question choices answer source")
def cv_bench(row: Fields, folder: str) -> Iterator[Fields]:
    record = {"question": row["question"], "options": row["choices"], "answer": row["answer"].strip("()")}
    yield record | {"id": row.get("idx")} | kept(row, "image source task type")


@table_layout("vstar", "text label category")
def vstar(row: Fields, folder: str) -> Iterator[Fields]:
    """lmms-eval's copy: the options stand in the text, which ends with an instruction of its own."""
    question, *lettered = INLINE_OPTION.split(row["text"])
    options = [option.partition("\n")[0] for option in lettered[1::2]]
    if "".join(lettered[::2]) != string.ascii_uppercase[: len(options)] or not options:
        raise ValueError("'text' should list its options as (A) ... (B) ...")
    yield {
        "id": row.get("question_id"),
        "question": question,
        "options": options,
        "answer": row["label"],
        **kept(row, "image category"),
    }


@table_layout("pixmo-count", "image_url label count")
def pixmo_count(row: Fields, folder: str) -> Iterator[Fields]:
    """The table holds addresses. Each image is read from `image`, or else from a file named after its SHA-256."""
    image = row.get("image") or str(Path(folder, row["image_sha256"]))
    yield {"question": f"How many {row['label']} are in the picture?", "answer": row["count"], "image": image}


@table_layout("r1-sgg", "image objects relationships")
def r1_sgg(row: Fields, folder: str) -> Iterator[Fields]:
    graph = {name: structured(row[name]) for name in ("objects", "relationships")}
    yield {"id": row.get("image_id"), "answer": graph, **kept(row, "image width height")}


def _vlmevalkit(images_by_index: dict[str, list[str]], row: Fields, folder: str) -> Iterator[Fields]:
    """`image` holds base64, or the index of an earlier row with the same image."""
    options = [row.get(letter) for letter in string.ascii_lowercase]
    while options and options[-1] is None:
        options.pop()
    if None in options:
        raise ValueError(f"has no option {string.ascii_uppercase[options.index(None)]}, but has later ones")
    cell = row.get("image") or row.get("image_path")
    images = images_by_index.get(str(cell)[:64]) or image_paths([_decoded(item) for item in _cells(cell)], folder)
    images_by_index[str(row["index"])] = images
    yield {
        "id": row["index"],
        "question": "\n".join(filter(None, (row.get("hint"), row["question"]))),
        "answer": _cells(row["answer"]) if str(row.get("answer")).startswith("['") else row.get("answer"),
        "options": options or row.get("options"),
        "image": images,
        **kept(row, "category l2_category split"),
    }


vlmevalkit = TableLayout("vlmevalkit", frozenset({"index", "question"}), lambda: partial(_vlmevalkit, {}))


def _cells(value: Any) -> list[Any]:
    """One value, or a list as Python prints it."""
    if isinstance(value, str) and value.startswith("["):
        return [single or double for single, double in re.findall(r"""'([^']*)'|"([^"]*)\"""", value)]
    return [] if value is None else value if isinstance(value, list) else [value]


def _decoded(image: Any) -> Any:
    if not isinstance(image, str) or "." in image:  # a path
        return image
    try:
        return base64.b64decode(image, validate=True)
    except binascii.Error:
        raise ValueError("'image' is neither a path nor base64") from None
