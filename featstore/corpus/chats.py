"""The turns of a chat, in the one form that chat templates take."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
"""A role and its content, which is text. Other keys, such as tool_calls, reach the template."""

CHAT_COLUMNS = ("messages", "conversation", "conversations")
MOST_TURNS = 1_000

_SHAREGPT = {"human": "user", "gpt": "assistant"}
_FORM = 'Give a list such as [{"role": "user", "content": "Hello"}].'


def messages_of(cell: Any) -> list[Message]:
    """Raises ValueError, to which the caller adds the place."""
    turns = structured(cell) if isinstance(cell, str) else cell
    if not isinstance(turns, list) or not turns:
        raise ValueError(f"{cell!r:.80} is no chat. {_FORM}")
    if len(turns) > MOST_TURNS:
        raise ValueError(f"this chat is over the limit of {MOST_TURNS:,} turns. Split it.")
    return list(map(_message, turns))


def _message(turn: Any) -> Message:
    if isinstance(turn, Mapping) and "role" not in turn and isinstance(turn.get("from"), str):
        turn = {"role": _SHAREGPT.get(turn["from"], turn["from"]), "content": turn.get("value")}
    if not isinstance(turn, Mapping) or not isinstance(turn.get("role"), str):
        raise ValueError(f"the turn {turn!r:.80} has no role. {_FORM}")
    # Parquet gives every turn the keys that any has, and templates ask whether a key is there.
    message = {str(key): value for key, value in turn.items() if value is not None}
    content = message.get("content", "" if message.get("tool_calls") else None)
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise ValueError(f"the turn {turn!r:.80} has something else than text as its content.")
    return message | {"content": content}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)


def alternating(texts: Sequence[str]) -> list[Message]:
    """The user's, the assistant's, the user's again, and so on."""
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def structured(cell: str) -> Any:
    """A list or object that a CSV file holds as JSON, or as pandas writes it. Else the cell."""
    for parse in (json.loads, ast.literal_eval) if cell.lstrip()[:1] in ("[", "{", "(") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(found) if isinstance(found := parse(cell.strip()), tuple) else found
    return cell
