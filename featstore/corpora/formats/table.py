"""Tables with a word a row. A blank line, or a new value in a sentence column, ends a sentence."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from featstore.corpora.formats.conllu import is_not_a_word
from featstore.corpora.formats.fields import (
    DOCUMENT_MARK,
    SEPARATOR_NAMES,
    SPACE,
    TAB,
    is_comment,
    split_fields,
    split_words,
)
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import is_tag
from featstore.corpora.options import PLACE_COLUMNS, SKIP
from featstore.corpora.sentence import Sentence, as_labels

Place = tuple[str | None, ...]
"""A row's sentence, document and split, as far as the table has them."""

_LONGEST_LONE_SENTENCE = 250
_KNOWN_COMMENT = re.compile(r"#+ *(new(doc|par)\b|(begin|end) document|[^ =]+( [^ =]+)? = )|#+$")


@dataclass(frozen=True)
class Table(Parser):
    keeps_tabs = True

    separator: str
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()
    """Passed over wherever it stands, since files are often joined."""
    heading: tuple[int, ...] = ()
    """The lines of any titles, and of the header."""
    quoted: bool = False
    ids: int | None = None
    """The field that, as in CoNLL-U, tells words from multiword ranges and empty nodes."""
    known_as: str = ""
    twin: str = ""
    """A second name for the column `label`."""
    last_values: tuple[str, ...] = ()
    """Tags that the sample has, to tell the word # from a comment where spaces part fields."""

    def describe(self) -> str:
        parts = [f"{SEPARATOR_NAMES[self.separator]}-separated columns {','.join(self.columns)}"]
        parts += [f"as in {self.known_as}"] * bool(self.known_as)
        parts += ["with a header" + " under a title" * (len(self.heading) > 1)] * bool(self.header)
        return ", ".join(parts + [f"which also names label {self.twin}"] * bool(self.twin))

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        if "sentence" in self.columns:
            yield from self._by_column(lines)
            return
        count, last = 0, Sentence()
        for last in self._by_gaps(lines):
            count += 1
            yield last
        if count == 1 and len(last.forms) > _LONGEST_LONE_SENTENCE:
            raise BadLineError(
                last.line,
                f"the file has {len(last.forms):,} words and no blank line between them, so they "
                "would be one sentence. Put a blank line after each sentence, or name a column "
                "of sentence ids, as in --columns sentence,form,pos. If each row is a short text, "
                "give --corpus-format sentences.",
            )

    def row(self, number: int, line: str) -> list[str] | None:
        """Empty for a row that ends a sentence, and None for one to pass over."""
        if not line:
            return []
        if self.heading and number <= self.heading[-1]:
            return None
        fields, width = split_fields(line, self.separator, self.quoted), len(self.columns)
        if self.ids is not None and self.ids < len(fields) and is_not_a_word(fields[self.ids]):
            return None
        if len(fields) < width and not any(fields):
            return []
        if (
            len(fields) < width
            and line.count(self.separator) == width - 1
            and self.separator != TAB
        ):
            # The word " with the tag ", which the CSV reader took for one quoted field.
            naive = line.split(self.separator)
            fields = naive if all(f == '"' or '"' not in f for f in naive) else fields
        form = self.columns.index("form")
        # Empty fields after an empty word may be an unquoted comma and its tag.
        while len(fields) > width and not fields[-1] and (fields[form] or self.separator == TAB):
            fields.pop()
        if fields[0] in self.header[:1] and tuple(fields) == self.header:
            return None
        if len(fields) != width:
            raise BadLineError(number, self._miscounted(line, len(fields)))
        if not fields[form]:
            if not any(f for f, n in zip(fields, self.columns, strict=True) if n != SKIP):
                return []
            raise BadLineError(number, "the word or text is empty. Fill it in, or delete the line.")
        return fields

    def _by_gaps(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        sentence, rows, characters = Sentence(), list[list[str]](), 0
        places = _Places(self.columns)
        for number, line in lines:
            if not rows and line.startswith(("#", '"')) and self._is_comment(number, line):
                sentence.read_comment(line.rstrip(self.separator).strip('"'))
                continue
            opens_document = line.startswith(DOCUMENT_MARK)
            fields = [] if opens_document else self.row(number, line)
            if fields:
                if not rows:
                    places.begin(sentence, number, places.of(fields))
                elif places.are_given and places.of(fields) != places.current:
                    raise BadLineError(
                        number,
                        "the document or split changes inside a sentence. Put a blank line after "
                        "each sentence, or name a column of sentence ids with --columns.",
                    )
                rows.append(fields)
                check_size(number, len(rows), characters := characters + len(line))
            elif fields is not None:
                if rows:
                    yield self._filled(sentence, rows)
                    sentence, rows, characters = Sentence(), [], 0
                sentence.starts_document |= opens_document
        if rows:
            yield self._filled(sentence, rows)

    def _by_column(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        sentence, rows, characters = Sentence(), list[list[str]](), 0
        places, after_gap = _Places(self.columns), False
        for number, line in lines:
            if not (fields := self.row(number, line)):
                after_gap |= fields is not None
                continue
            place = places.of(fields)
            # An id holds across a blank line, but a sentence's text may come twice in a row.
            repeats = after_gap and (place[0] or "").startswith(fields[self.columns.index("form")])
            after_gap = False
            if place != places.current or repeats or not rows:
                if rows:
                    yield self._filled(sentence, rows)
                    sentence, rows, characters = Sentence(), [], 0
                places.begin(sentence, number, place)
            places.check_order(number, fields)
            rows.append(fields)
            check_size(number, len(rows), characters := characters + len(line))
        if rows:
            yield self._filled(sentence, rows)

    def _filled(self, sentence: Sentence, rows: list[list[str]]) -> Sentence:
        for name, values in zip(self.columns, zip(*rows, strict=True), strict=True):
            if name == "form":
                sentence.forms = list(values)
            elif name != SKIP and name not in PLACE_COLUMNS:
                sentence.labels[name] = as_labels(values)
        if self.twin:
            sentence.labels[self.twin] = sentence.labels["label"]
        return sentence

    def _is_comment(self, number: int, line: str) -> bool:
        if len(self.columns) == 1:
            # No tab tells the word #tag from a comment here.
            return line.startswith("# ") and line.rstrip() != "#"
        if self.separator != SPACE:
            return is_comment(line, self.separator)
        fields = split_words(line)
        if line[0] != "#" or tuple(fields) == self.header:
            return False
        if len(fields) != len(self.columns) or _KNOWN_COMMENT.match(line):
            return True
        if fields[0] != "#" or fields[-1] in (*self.last_values, "#") or is_tag(fields[-1]):
            return False
        raise BadLineError(
            number,
            f"{line[:80]!r} could be a comment, or the word # with its labels. Delete it if it is "
            "a comment, or else put tabs between the columns.",
        )

    def _miscounted(self, line: str, found: int) -> str:
        kind = SEPARATOR_NAMES[self.separator]
        advice = {
            TAB: "Put tabs between fields and _ for a missing label",
            SPACE: "Write _ for a missing label, use tabs if a word holds a space",
        }.get(self.separator, f"Put a field in quotes if it holds a {kind}, keep it on one line")
        return (
            f"expected {len(self.columns)} {kind}-separated fields ({','.join(self.columns)}) but "
            f"found {found} in {line[:80]!r}. {advice}, or correct --columns."
        )


class _Places:
    """Follows the columns that say where a word belongs. An empty cell repeats the one above."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        *self._indices, self._position = (
            columns.index(name) if name in columns else None for name in PLACE_COLUMNS
        )
        self.current: Place = (None,) * len(self._indices)
        self.are_given = any(index is not None for index in self._indices)
        self._seen: set[int] = set()
        self._last_position: int | None = None

    def of(self, fields: list[str]) -> Place:
        given = (None if index is None else fields[index] for index in self._indices)
        return tuple(new or old for new, old in zip(given, self.current, strict=True))

    def begin(self, sentence: Sentence, number: int, place: Place) -> None:
        name, document, sentence.split = place
        if self._indices[0] is not None:
            if name is None:
                raise BadLineError(number, "the first row names no sentence. Fill that cell in.")
            # A column of whole sentences may well repeat one.
            if hash(place) in self._seen and name.count(" ") < 2:
                raise BadLineError(
                    number,
                    f"sentence {name[:80]!r} comes back after others. Sort the rows by sentence. "
                    "If ids start anew in each document, name that column document in --columns.",
                )
            self._seen.add(hash(place))
            sentence.id = name[:200]
        if document != self.current[1]:
            sentence.starts_document, sentence.document_id = True, document
        sentence.line, self.current, self._last_position = number, place, None

    def check_order(self, number: int, fields: list[str]) -> None:
        if self._position is not None and re.fullmatch("[0-9]{1,9}", fields[self._position]):
            position = int(fields[self._position])
            if self._last_position is not None and position <= self._last_position:
                problem = f"position {position} follows {self._last_position} in one sentence."
                raise BadLineError(number, f"{problem} Sort the rows by sentence and position.")
            self._last_position = position
