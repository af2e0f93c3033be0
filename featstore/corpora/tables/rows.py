"""From a table's rows to sentences: a row is one of them, or one word."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from featstore.corpora.finding.split_names import SPLIT_ORDER, marked_split, named_split
from featstore.corpora.formats.limits import SENTENCE_WORDS, BadLineError, check_words
from featstore.corpora.formats.lines import split_words
from featstore.corpora.labels import is_unicode, label_of, text_label_of
from featstore.corpora.options import NOT_LABELS
from featstore.corpora.sentence import Sentence, as_labels
from featstore.corpora.tables.schema import Schema
from featstore.errors import listed

Record = tuple[int, Mapping[str, Any]]
WordRow = tuple[int, Any]
"""A line's number, and the list of its cells (none for a blank line) or the text of its comment."""

_LONGEST_LONE_SENTENCE, _LONGEST_WITHOUT_END = 250, 10
_ENDS = frozenset(".!?。！？")  # noqa: RUF001
_CLOSING = _ENDS | {"''", ")", "”", "»", "」"}


class Rows:
    """One pass over them."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._form = schema, schema.columns.index("form")
        self._place: dict[str, str] = {}
        self._seen: set[int] = set()
        labels = [name for name in schema.columns if name not in NOT_LABELS]
        # With or without a header, the labels in a table of two columns are also `label`.
        self._twin = labels[0] if len(schema.names) == 2 and labels and not schema.tags else None

    def texts(self, rows: Iterable[Record]) -> Iterator[Sentence]:
        """Each row has its cells under the names in the schema's columns, or under new ones."""
        for number, row in rows:
            try:
                sentence = self._text(number, row)
                cells = ((x, row.get(x)) for x in ("sentence", "document", "split"))
                place = {x: label_of(v) for x, v in cells if isinstance(v, str | int | float)}
            except ValueError as problem:
                raise BadLineError(number, str(problem)) from None
            sentence.id = place.get("sentence") and str(place["sentence"])[:200]
            yield self._placed(sentence, {name: v[:1000] for name, v in place.items() if v})

    def _text(self, number: int, row: Mapping[str, Any]) -> Sentence:
        given, tags = row.get("form", {}), self._schema.tags
        sentence = Sentence(line=number, has_own_labels=not tags)
        if isinstance(given, dict | bytes):
            raise ValueError(f"it has no text or words under {self._schema.name_of('form')!r}.")
        if not isinstance(given, list):
            sentence.text = given if isinstance(given, str) else label_of(given) or ""
            sentence.forms = split_words(sentence.text)
        elif all(isinstance(word, str | None) for word in given):
            sentence.forms = [word or "" for word in given]
        else:
            raise ValueError(f"each word must be text in {given!r:.80}. Put them in quotes.")
        if not is_unicode("".join(sentence.forms)):
            raise ValueError("its text has half of a surrogate pair, which is not Unicode.")
        check_words(number, length := len(sentence.forms))
        for name, value in row.items() if length else ():
            if name in NOT_LABELS or value is None:
                continue
            if not tags:
                sentence.labels[name] = [text_label_of(value)] * length
            elif name in tags or (isinstance(value, list) and len(value) == length):
                value = value if isinstance(value, list) else split_words(str(value))
                if len(value) != length:
                    problem = f"it has {length} words, but {len(value)} values of {name[:80]}."
                    raise ValueError(f"{problem} Give each one, or leave them out with --columns.")
                sentence.labels[name] = list(map(label_of, value))
        return sentence

    def words(self, rows: Iterable[WordRow], by_punctuation: bool) -> Iterator[Sentence]:
        """A blank line ends a sentence, or else a new value in a column that tells them apart."""
        columns, form, sentence = self._schema.columns, self._form, Sentence()
        ids = [columns.index(name) for name in ("sentence", "document", "split") if name in columns]
        ids, count, gap = ids * ("sentence" in columns), 0, False
        words: list[list[str]] = []
        for number, cells in rows:
            if not cells:
                gap = True
                continue
            is_comment, ends = type(cells) is str, gap
            if ids and words:
                # An id holds across a blank line, but a sentence's text may come twice in a row.
                ends = not is_comment and (gap and words[0][ids[0]].startswith(cells[form]))
                for n in () if is_comment else ids:
                    ends = ends or cells[n] not in ("", words[0][n] or self._place.get(columns[n]))
            elif by_punctuation and words and not gap and cells[form] not in _CLOSING:
                ends = words[-1][form] in _CLOSING and any(w[form] in _ENDS for w in words[-2:])
            if ends and words:
                yield self._of_words(sentence, words)
                sentence, words, count = Sentence(), [], count + 1
            if is_comment:
                sentence.read_comment(cells)
                continue
            sentence.line, gap = sentence.line or number, False
            words.append(cells)
            if len(words) > SENTENCE_WORDS:
                break
        if words and not (count or ids or by_punctuation):
            _require_one_sentence(sentence.line, [word[form] for word in words])
        if words:
            yield self._of_words(sentence, words)

    def _of_words(self, sentence: Sentence, words: list[list[str]]) -> Sentence:
        check_words(line := sentence.line, len(words))
        place, has_ids = dict(self._place), "sentence" in self._schema.columns
        for name, values in zip(self._schema.columns, zip(*words, strict=True), strict=True):
            if name == "form":
                sentence.forms = list(values)
            elif name not in NOT_LABELS:
                sentence.labels[name] = as_labels(values)
            elif name == "position" and has_ids:
                _check_order(line, values)
            elif name in ("sentence", "document", "split") and (found := {*values} - {""}):
                if len(found) > 1:
                    problem = "the document or split changes inside this sentence."
                    raise BadLineError(line, f"{problem} Put a blank line after each sentence.")
                place[name] = found.pop()
        if has_ids:
            if "sentence" not in place:
                raise BadLineError(line, "the first row names no sentence. Fill that cell in.")
            sentence.id, seen = place["sentence"][:200], hash(frozenset(place.items()))
            # A column of whole sentences may well repeat one.
            if seen in self._seen and sentence.id.count(" ") < 2:
                raise BadLineError(
                    line,
                    f"sentence {sentence.id!r} comes back after others. Sort the rows by sentence. "
                    "If ids start anew in each document, name that column document in --columns.",
                )
            self._seen.add(seen)
        return self._placed(sentence, place)

    def _placed(self, sentence: Sentence, place: dict[str, str]) -> Sentence:
        if mark := place.get("split"):
            sentence.split = named_split(mark) or marked_split(self._schema.name_of("split"), mark)
            if not sentence.split:
                problem = f"the split {mark[:80]!r} is none of {listed(SPLIT_ORDER)}. Rename it."
                advice = "True and false need a name such as is_test."
                raise BadLineError(sentence.line, f"{problem} {advice}")
        if place.get("document") not in (None, self._place.get("document")):
            sentence.starts_document, sentence.document_id = True, place["document"]
        if self._twin in sentence.labels:
            sentence.labels["label"] = sentence.labels[self._twin]
        self._place |= place
        return sentence


def _require_one_sentence(line: int, forms: list[str]) -> None:
    goes_on = any(a in _ENDS and b[:1].isupper() for a, b in pairwise(forms))
    is_list = len(forms) > _LONGEST_WITHOUT_END and _ENDS.isdisjoint(forms)
    if goes_on or is_list or len(forms) > _LONGEST_LONE_SENTENCE:
        count = f"over the limit of {SENTENCE_WORDS:,}" if forms[SENTENCE_WORDS:] else len(forms)
        raise BadLineError(
            line,
            f"the file has {count} words and no blank line between them. Put one after each "
            "sentence, or add a column of sentence ids. If . ! and ? end the sentences, give "
            "--corpus-format punctuated. If each row is a text, give --corpus-format sentences.",
        )


def _check_order(line: int, cells: Sequence[str]) -> None:
    positions = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    for number, (last, position) in enumerate(pairwise(positions), line + 1):
        if position <= last:
            problem = f"position {position} follows {last} in one sentence."
            raise BadLineError(number, f"{problem} Sort the rows by sentence and position.")
