"""A chat as the model's own template writes it, and where each turn has landed."""

import json
import re
from datetime import date
from os.path import commonprefix
from typing import Any

from encoders.tokens.texts import Place
from featstore.corpus.chats import Message
from featstore.errors import InputError

_MARK = "\U0010fffdturn\U0010fffd"
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TODAY = date(2024, 7, 26)
"""For a template that tells the date, or each day would give other rows. Llama's own default."""


def render(tokenizer: Any, messages: list[Message]) -> tuple[str, list[Place]]:
    """A chat that the assistant has yet to answer ends where its answer would begin."""
    if not getattr(tokenizer, "chat_template", None):
        raise InputError(
            "This model's tokenizer has no chat template. Choose a chat model, such as "
            "HuggingFaceTB/SmolLM2-135M-Instruct, or write the turns into a --template."
        )
    text, places = _written(tokenizer, messages), []
    for turn, message in enumerate(messages):
        # Searching for the content would find "user" in the markup, and miss a trimmed turn.
        marked = [*messages[:turn], message | {"content": _MARK}, *messages[turn + 1 :]]
        before, found, after = _written(tokenizer, marked).partition(_MARK)
        if not found:
            raise ValueError(
                f"the model's chat template leaves out turn {turn}, whose role is "
                f"{message['role']!r}. Give it another role, or remove it."
            )
        start = _shared(text, before)
        end = len(text) - _shared(text[start:][::-1], after[::-1])
        places.append(Place(0, start, end))
    return text, places


def _shared(first: str, second: str) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071


def _written(tokenizer: Any, messages: list[Message]) -> str:
    try:
        template = tokenizer.get_chat_template()
        return str(
            tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=messages[-1]["role"] != "assistant",
                chat_template=_CLOCK.sub(lambda x: json.dumps(_TODAY.strftime(x[2])), template),
            )
        )
    except Exception as error:  # A template may raise anything.
        raise ValueError(f"the model's chat template refuses this chat: {error!s:.300}") from None
