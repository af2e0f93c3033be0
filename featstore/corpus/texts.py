"""What a model is to read for each line of a corpus: a text, a pair or a chat, with its spans.

No tokenizer has a part in it yet, so it is the same for every model.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from featstore.corpus.chats import Message, alternating, structured
from featstore.corpus.options import OWN_TEXT, TextOptions
from featstore.corpus.sentences import Sentence, is_unicode, label_of
from featstore.errors import listed
from featstore.fingerprints import ListFingerprint

_OFFSETS = "Give [start, end], counting characters from 0, with the end left out."


class Span(NamedTuple):
    """Characters of one of a text's segments."""

    segment: int
    start: int
    end: int
    name: str
    """The column that it comes from. For a word of the corpus, its form."""
    label: str | None = None


@dataclass(frozen=True)
class Text:
    segments: list[str]
    """One text, the two of a pair, or what each turn of a chat says."""
    messages: list[Message] | None
    spans: list[list[Span]]
    """For each row of `--rows span`, those that it puts side by side."""
    words: list[Span]
    """The corpus's own, where the model reads them as they stand."""
    is_tokenised: bool
    """Whether those words are all of it, and were given as words."""
    source: str = ""
    """Its file and line."""

    def after(self, first: str) -> "Text":
        """As the second of a pair."""

        def moved(spans: list[Span]) -> list[Span]:
            return [span._replace(segment=span.segment + 1) for span in spans]

        segments, spans = [first, *self.segments], list(map(moved, self.spans))
        return replace(self, segments=segments, spans=spans, words=moved(self.words))


class Texts:
    """Those of a corpus, in the order of its sentences. They wait in a file."""

    def __init__(self, options: TextOptions, file: IO[bytes]) -> None:
        self._options, self._file, self._content = options, file, ListFingerprint()

    @property
    def fingerprint(self) -> str:
        return self._content.result()

    def line_of(self, sentence: Sentence, source: str) -> bytes:
        """Raises ValueError, to which the caller adds the place."""
        *content, _ = vars(compose(sentence, self._options)).values()
        return f"{json.dumps(source)}\t{json.dumps(content, default=str)}\n".encode()

    def extend(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._content.update(line.partition(b"\t")[2])
            self._file.write(line)

    def __iter__(self) -> Iterator[Text]:
        self._file.seek(0)
        for line in self._file:
            source, (segments, messages, rows, words, whole) = map(json.loads, line.split(b"\t"))
            spans = [[Span(*span) for span in row] for row in rows]
            yield Text(segments, messages, spans, [Span(*word) for word in words], whole, source)


def compose(sentence: Sentence, options: TextOptions) -> Text:
    layout = _Segments(sentence, options)
    messages = sentence.messages
    if options.chat:
        messages = messages or alternating(layout.segments)
        if options.system is not None:
            if messages[0]["role"] == "system":
                raise ValueError("this chat has a system prompt already. Leave out --system.")
            messages = [{"role": "system", "content": options.system}, *messages]
    elif len(layout.segments) > 2:
        raise ValueError(
            f"a model reads one text or two, and not {len(layout.segments)}. Join them with "
            "--template, or give --chat."
        )
    segments = [message["content"] for message in messages] if messages else layout.segments
    added = len(segments) - len(layout.segments)

    def placed(spans: Iterable[Span]) -> list[Span]:
        return [span._replace(segment=span.segment + added) for span in spans]

    by_column = [layout.spans(column) for column in options.span or ()]
    if len(by_column) > 1 and any(len(each) != 1 for each in by_column):
        raise ValueError("spans that go side by side must be one in each column. Give a line each.")
    rows = [placed(row) for row in zip(*by_column, strict=True)]
    is_tokenised = not (sentence.has_own_labels or options.template or options.chat)
    return Text(segments, messages, rows, placed(layout.words()), is_tokenised)


class _Segments:
    """A line's texts with the template filled in, and where each column's value has landed."""

    def __init__(self, sentence: Sentence, options: TextOptions) -> None:
        self._columns = columns = sentence.text_columns or (OWN_TEXT,)
        self._cells, self._forms = dict(sentence.cells or {}), sentence.forms
        self._places: dict[str, list[tuple[int, int]]] = {}
        self._words: list[tuple[int, int]] = []
        self.segments: list[str] = []
        if sentence.messages:
            if options.template or not options.chat:
                advice = "Leave out --template." if options.chat else "Give --chat."
                raise ValueError(f"{columns[0]} holds the messages of a chat. {advice}")
            self.segments = [message["content"] for message in sentence.messages]
            return
        parts = options.template_parts
        if len(columns) == 1:
            self._cells[columns[0]], self._words = sentence.as_given()
            if OWN_TEXT not in self._cells:
                parts = [(text, columns[0] if name == OWN_TEXT else name) for text, name in parts]
        filled = [name for name in columns if name in (field for _, field in parts)]
        if parts and not filled:
            raise ValueError(f"--template leaves out the text. Put {{{columns[0]}}} into it.")
        for name in (name for name in columns if name not in filled[1:]):
            self._append(parts if name in filled else [("", name)])

    def _append(self, parts: Sequence[tuple[str, str | None]]) -> None:
        text = ""
        for literal, column in parts:
            text += literal
            if column is not None:
                self._places.setdefault(column, []).append((len(self.segments), len(text)))
                text += self._text_of(column)
        self.segments.append(text)

    def _text_of(self, column: str) -> str:
        return cell_text(column, self._cell(column))

    def _cell(self, column: str) -> Any:
        if column not in self._cells:
            raise ValueError(f"there is no column {column!r}, but only {listed(self._cells)}.")
        return self._cells[column]

    def words(self) -> list[Span]:
        """None where the text is one of several columns, or is read twice."""
        if not self._words or len(places := self._places[self._columns[0]]) > 1:
            return []
        (segment, shift), words = places[0], zip(self._words, self._forms, strict=True)
        return [Span(segment, shift + start, shift + end, form) for (start, end), form in words]

    def spans(self, column: str) -> list[Span]:
        if ":" in column:
            return [self._at(column, *map(self._cell, column.split(":")))]
        if column in self._places:
            (segment, start), *others = self._places[column]
            if others or not (value := self._text_of(column)):
                problem = "stands twice in --template" if others else "is empty"
                raise ValueError(f"{column} {problem}, so it is not one span.")
            return [Span(segment, start, start + len(value), column)]
        cell = self._cell(column)
        if isinstance(cell, str) and not any(cell.strip() in text for text in self.segments):
            cell = structured(cell)
        is_several = isinstance(cell, list) and not (cell and _is_number(cell[0]))
        return [self._span(column, each) for each in (cell if is_several else [cell])]

    def _span(self, column: str, given: Any) -> Span:
        if isinstance(given, Mapping) and given.keys() >= {"start", "end"}:
            return self._at(column, given["start"], given["end"], given.get("label"))
        if isinstance(given, list | tuple) and len(given) in (2, 3):
            return self._at(column, *given)
        if isinstance(given, list | tuple | Mapping):
            raise ValueError(f"{given!r:.80} in {column} is no span. {_OFFSETS}")
        if not (value := "" if given is None else cell_text(column, given).strip()):
            raise ValueError(f"{column} is empty, so there is no span. Fill it, or drop the line.")
        found = [
            (segment, shift + start, is_word)
            for segment, shift, text in self._searched()
            for start, is_word in _occurrences(value, text)
        ]
        # "Niger" in "Niger borders Nigeria" is the word, and no part of another.
        if len(found := [each for each in found if each[2]] or found) == 1:
            return Span(found[0][0], found[0][1], found[0][1] + len(value), column)
        advice = "Give its offsets instead, or place it with --template."
        if not found:
            advice = "Two columns of offsets are START:END." if value.isdecimal() else "Correct it."
        times = f"occurs {len(found)} times" if found else "does not occur"
        raise ValueError(f"{value!r:.80} from {column} {times} in the text. {advice}")

    def _searched(self) -> list[tuple[int, int, str]]:
        """The text columns, and not the template's own words: segment, shift and text of each."""
        if not self._places:
            return [(number, 0, text) for number, text in enumerate(self.segments)]
        return [(*place, self._text_of(c)) for c in self._columns for place in self._places[c]]

    def _at(self, column: str, start: Any, end: Any, label: Any = None) -> Span:
        (segment, shift, text), *others = self._searched()
        if others:
            raise ValueError(
                f"the offsets in {column} could count in any of {len(others) + 1} texts. "
                "Give the span's own words instead."
            )
        edges = [label_of(each) or "" for each in (start, end)]
        if not all(map(str.isdecimal, edges)) or not int(edges[0]) < int(edges[1]) <= len(text):
            raise ValueError(
                f"{column} runs from {start!r:.20} to {end!r:.20}, and the text has "
                f"{len(text):,} characters. {_OFFSETS}"
            )
        return Span(segment, shift + int(edges[0]), shift + int(edges[1]), column, label_of(label))


def cell_text(column: str, cell: Any) -> str:
    if cell is None or cell != cell or isinstance(cell, list | dict | bytes):
        raise ValueError(f"it has no text under {column!r}. Give one, even if it is empty.")
    if not is_unicode(text := cell if isinstance(cell, str) else label_of(cell) or ""):
        raise ValueError(f"{column} has half of a surrogate pair, which is not Unicode.")
    return text


def _is_number(value: Any) -> bool:
    return not isinstance(value, str | list | tuple | Mapping)


def _occurrences(value: str, text: str) -> Iterator[tuple[int, bool]]:
    """Where each starts, and whether no letter or digit touches it."""
    for start in (match.start() for match in re.finditer(f"(?={re.escape(value)})", text)):
        around = text[start - 1 : start] + text[start + len(value) :][:1]
        yield start, not any(map(str.isalnum, around))
