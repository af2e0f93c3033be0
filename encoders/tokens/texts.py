"""A whole text as a model's tokens, and which of those make each row."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from os.path import commonprefix
from typing import Any, NamedTuple

from featstore.corpus.chats import Message
from featstore.corpus.lines import split_words
from featstore.corpus.texts import Span, Text
from featstore.errors import InputError

WORD_LEVEL = "a model that reads words"

_MARK = "\U0010fffdturn\U0010fffd"
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TODAY = date(2024, 7, 26)
"""For a template that tells the date, or each day would give other rows. Llama's own default."""


class Place(NamedTuple):
    """Characters of what the model reads."""

    half: int
    """1 in the second text of a pair."""
    start: int
    end: int

    def meets(self, other: "Place") -> bool:
        return self.half == other.half and max(self[1], other[1]) < min(self[2], other[2])


@dataclass
class Tokens:
    texts: list[str]
    """One, or a pair. A chat's has all that its template adds."""
    segments: list[Place]
    """Where each of the given text's segments is in them."""
    ids: list[int]
    strings: list[str]
    places: list[Place | None] | None
    """None for a token that the tokenizer adds, and for all if it gives no offsets."""
    types: list[int] | None = None
    uncut_length: int = 0
    """Where tokens were left out, how many there were before."""
    audit: Counter[str] = field(default_factory=Counter)
    source_ids: list[int] | None = None
    """Where the tokens are a decoder's, what its encoder reads."""


class Cut(NamedTuple):
    window: int
    keep: str
    """The "first" tokens or the "last"."""


Tokenize = Callable[[Text, Cut | None], Tokens]
"""Raises ValueError, to which the caller adds the text's line."""


def whole(segments: Sequence[str]) -> list[Place]:
    return [Place(half, 0, len(text)) for half, text in enumerate(segments)]


def words_as_tokens(text: Text, split: Callable[[str], list[str]] = split_words) -> Tokens:
    """For a model without a tokenizer of texts. The caller fills the ids in."""
    if text.messages or text.segments[1:]:
        what = "chat template" if text.messages else "way to tell two texts apart"
        raise ValueError(f"{WORD_LEVEL} has no {what}. Write the parts into one --template.")
    if text.is_tokenised:
        words, places = [w.name for w in text.words], [Place(0, w.start, w.end) for w in text.words]
    else:
        places = _places_of(words := split(text.segments[0]), text.segments[0])
    return Tokens(text.segments, whole(text.segments), [], words, [*places])


def target_tokens(text: Text, tokenize: Tokenize, ids_of: Callable[[str], list[int]]) -> Tokens:
    """A decoder's, for the pair of a source and a target. Only the target gets rows."""
    if text.messages or len(text.segments) != 2:
        raise ValueError(
            "--site decoder needs a source and a target. Give --text-column SOURCE,TARGET, or "
            "the sources as the lines of --source FILE."
        )
    words = [word._replace(segment=0) for word in text.words]
    tokens = tokenize(replace(text, segments=text.segments[1:], words=words), None)
    tokens.texts, tokens.segments = text.segments, whole(text.segments)
    tokens.places = tokens.places and [place and place._replace(half=1) for place in tokens.places]
    if not (ids := ids_of(text.segments[0])):
        raise ValueError("the tokenizer gives no token for its source. Drop the line.")
    return replace(tokens, source_ids=ids, types=None)


def _places_of(words: list[str], text: str) -> list[Place]:
    """By counting characters, since Moses drops control characters and composes accents."""

    def letters(piece: str) -> list[int]:
        counted = ((n, c) for n, c in enumerate(piece) if c > " " and not c.isspace())
        return [n for n, c in counted for _ in unicodedata.normalize("NFD", c)]

    owners, places, done = [*letters(text), len(text) - 1], [], 0
    for word in words:
        first, done = min(done, len(owners) - 1), done + len(letters(word))
        end = owners[min(done, len(owners)) - 1] + 1 if done > first else owners[first]
        places.append(Place(0, owners[first], end))
    return places


class TextRows:
    """The rows of one text: for each, its line of the table and the tokens of its vectors."""

    def __init__(self, text: Text, tokens: Tokens, role: str | None) -> None:
        self._text, self._tokens, self._role = text, tokens, role
        self.audit = Counter[str]()

    def of_text(self) -> list[list[int]]:
        return [self._chosen()]

    def of_tokens(self, first_word: int) -> tuple[list[list[int]], dict[str, list[Any]]]:
        """`first_word` is the row in the corpus of the text's first word."""
        tokens, chosen, every = self._tokens, self._chosen(), self._places()
        places = [every[n] for n in chosen]
        words = self._words_of(places)
        columns: dict[str, list[Any]] = {
            "token": [tokens.strings[n] for n in chosen],
            "token_id": [tokens.ids[n] if tokens.ids else None for n in chosen],
            "start": [place and place.start for place in places],
            "end": [place and place.end for place in places],
            **self._whereabouts(places),
            "word": [None if word is None else first_word + word for word in words],
        }
        labels: dict[int, str] = {}
        spans = (span for row in self._text.spans for span in row)
        # Of spans within each other, the innermost has the last word.
        for span in sorted(spans, key=lambda span: span.start - span.end):
            labels |= dict.fromkeys(self._tokens_of(span), span.label or span.name)
        return [[n] for n in chosen], columns | {"span": [labels.get(n) for n in chosen]}

    def of_spans(self, side_by_side: int) -> tuple[list[list[int]], dict[str, list[Any]]]:
        rows, segments = self._text.spans, self._text.segments
        forms = (" | ".join(segments[s.segment][s.start : s.end] for s in row) for row in rows)
        columns: dict[str, list[Any]] = {"form": list(forms)}
        for number in range(side_by_side):
            places, suffix = [self._placed(row[number]) for row in rows], f"_{number + 1}"
            own = {"start": [p.start for p in places], "end": [p.end for p in places]}
            own |= self._whereabouts(places)
            columns |= {name + suffix * bool(number): values for name, values in own.items()}
        labels = [" | ".join(filter(None, (span.label for span in row))) or None for row in rows]
        return [self._tokens_of(span) for row in rows for span in row], columns | {"span": labels}

    def _places(self) -> list[Place | None]:
        if self._tokens.places is None:
            raise ValueError(
                "this model's tokenizer does not say which characters a token has. Give a fast "
                "one with --tokenizer, or use --rows text without --role."
            )
        return self._tokens.places

    def _chosen(self) -> list[int]:
        if self._role is None:
            return list(range(len(self._tokens.strings)))
        roles = self._whereabouts(self._places())["role"]
        if chosen := [n for n, role in enumerate(roles) if role == self._role]:
            return chosen
        said = ", ".join(dict.fromkeys(filter(None, roles)))
        raise ValueError(f"no token{self._kept} has the role {self._role!r}, but only: {said}.")

    @property
    def _kept(self) -> str:
        return " that --keep leaves" * bool(self._tokens.uncut_length)

    def _whereabouts(self, places: Sequence[Place | None]) -> dict[str, list[Any]]:
        if not (messages := self._text.messages):
            return {"segment": [p and p.half for p in places]} if self._tokens.texts[1:] else {}
        said = [(place, turn) for turn, place in enumerate(self._tokens.segments)]
        turns = _first_met(places, sorted(each for each in said if each[0].end > each[0].start))
        return {"turn": turns, "role": [None if n is None else messages[n]["role"] for n in turns]}

    def _words_of(self, places: Sequence[Place | None]) -> list[int | None]:
        words = self._text.words
        if self._text.is_tokenised and self._tokens.strings == [word.name for word in words]:
            return list(range(len(words)))  # Also "de" and "el", which share their characters.
        if not words or (shift := self._shift(words[0].segment)) is None:
            return [None] * len(places)
        half = self._tokens.segments[words[0].segment].half
        placed = [(Place(half, w.start + shift, w.end + shift), n) for n, w in enumerate(words)]
        return _first_met(places, placed)

    def _shift(self, segment: int) -> int | None:
        """From its own characters to the model's. None if a chat template has rewritten it."""
        given, (half, start, end) = self._text.segments[segment], self._tokens.segments[segment]
        found = self._tokens.texts[half].find(given.strip(), start, end)
        return None if found < 0 else found - (len(given) - len(given.lstrip()))

    def _placed(self, span: Span) -> Place:
        if (shift := self._shift(span.segment)) is None:
            raise ValueError(f"the chat template rewrites the turn that has the span {span.name}.")
        return Place(self._tokens.segments[span.segment].half, span.start + shift, span.end + shift)

    def _tokens_of(self, span: Span) -> list[int]:
        wanted, text = self._placed(span), self._tokens.texts
        found = {n: p for n, p in enumerate(self._places()) if p and p.meets(wanted)}
        own = text[wanted.half][wanted.start : wanted.end]
        first, last = min(found.values(), default=wanted), max(found.values(), default=wanted)
        read = text[wanted.half][first.start : last.end]
        if not found or (self._kept and own.strip() not in read):
            raise ValueError(
                f"the span {own!r:.80} from {span.name} has no token, or not all{self._kept}. "
                "Correct it, or drop the line."
            )
        self.audit["spans_within_tokens"] += read.strip() not in own
        return list(found)


def _first_met(places: Sequence[Place | None], among: list[tuple[Place, int]]) -> list[int | None]:
    """For each place, the number of the first of `among`, which are in order, that it meets."""
    ends = [place.end for place, _ in among]

    def first(place: Place) -> int | None:
        # A tokenizer that trims its offsets gives a space no width.
        place = place._replace(start=min(place.start, place.end - 1))
        other, number = among[min(bisect_right(ends, place.start), len(among) - 1)]
        return number if place.meets(other) else None

    return [first(place) if place and among else None for place in places]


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
