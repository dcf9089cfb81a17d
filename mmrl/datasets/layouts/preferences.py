"""Pairs of a chosen and a rejected response, as TRL, LLaMA-Factory and RLAIF-V write them."""

from typing import Any

from mmrl.datasets.layouts.base import Fields, kept, table_layout
from mmrl.datasets.layouts.chats import ANSWER_COLUMNS, as_turns, chat_records, earlier_turns, reply_text

PROMPT_COLUMNS = ("prompt", "conversations", "messages", "question", "instruction")


def _has_no_answer(row: Fields) -> bool:
    return all(row.get(name) is None for name in ANSWER_COLUMNS)


def _turns(side: Any) -> list[Fields]:
    is_one_turn = isinstance(side, dict) and {"from", "role"} & side.keys()
    return as_turns([side] if is_one_turn else side, "assistant")


@table_layout("preference", "chosen rejected", accepts=_has_no_answer, boxes="xyxy")
def preference(row: Fields, folder: str) -> list[Fields]:
    """Without a prompt of its own, each side is a whole conversation."""
    *asked, chosen = _turns(row["chosen"])
    *asked_again, rejected = _turns(row.get("rejected") or "")
    if asked != asked_again and row.get("rejected"):
        raise ValueError("its 'chosen' and 'rejected' differ before their last reply, but a pair shares its prompt")
    prompt: Any = next((row[name] for name in PROMPT_COLUMNS if row.get(name)), [])
    if isinstance(prompt, str) and row.get("input"):
        prompt = f"{prompt}\n{row['input']}"
    *_, record = chat_records([*(asked or [*earlier_turns(row), *as_turns(prompt, "user")]), chosen], row, folder)
    sides = {"chosen": reply_text(chosen), "rejected": reply_text(rejected) or None}
    return [record | sides | kept(row, "id corrected")]
