"""Tables with a sentence a row: its words in one cell and its tags in another, between spaces."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.headers import Row, names_sentences
from featstore.corpora.formats.limits import BadLineError, check_size
from featstore.corpora.formats.lines import Line
from featstore.corpora.formats.parser import Parser
from featstore.corpora.formats.sample import share
from featstore.corpora.formats.sentence_labels import LabelledRows
from featstore.corpora.formats.table import Table
from featstore.corpora.options import NOT_LABELS, PLACE_COLUMNS, SKIP
from featstore.corpora.sentence import Sentence, as_labels
from featstore.errors import listed


@dataclass(frozen=True)
class SentenceRows(Parser):
    keeps_tabs = True

    table: Table

    def describe(self) -> str:
        return f"a sentence a row, in {self.table.describe()}"

    def read(self, lines: Iterable[Line]) -> Iterator[Sentence]:
        for number, line in lines:
            if not (fields := self.table.row(number, line)):
                continue
            cells = dict(zip(self.table.columns, fields, strict=True))
            sentence = Sentence(split_words(cells.pop("form")), line=number)
            sentence.split = cells.get("split") or None
            check_size(number, len(sentence.forms))
            for name in (name for name in cells if name not in (SKIP, *PLACE_COLUMNS)):
                if len(tags := split_words(cells[name])) != len(sentence.forms):
                    problem = f"there are {len(sentence.forms)} words, but {len(tags)} of {name}."
                    raise BadLineError(
                        number, f"{problem} Give each word one, with spaces between."
                    )
                sentence.labels[name] = as_labels(tags)
            yield sentence


def by_what_rows_hold(table: Table, rows: Sequence[Row], doubts: list[str]) -> Parser:
    """The table itself, unless most of its "words" are sentences."""
    form, whole = table.columns.index("form"), [r for _, r in rows if len(r) == len(table.columns)]
    if share(row[form].startswith(("['", '["')) and row[form][-1] == "]" for row in whole) > 0.5:
        raise BadLineError(
            rows[0][0],
            "the words are written as lists. Save the table as JSON Lines instead, as with "
            "to_json(path, orient='records', lines=True).",
        )
    counts = [[len(split_words(cell)) for cell in row] for row in whole]
    long = [row for row in counts if row[form] > 1]
    is_named = any(map(names_sentences, table.header[form : form + 1]))
    if len(table.columns) == 1 or not (is_named or 2 * len(long) > len(counts)):
        return table
    labels = {n: name for n, name in enumerate(table.columns) if name not in NOT_LABELS}
    uneven = [name for n, name in labels.items() if share(r[n] != r[form] for r in long) >= 0.5]
    if len(uneven) < len(labels) or (is_named and not labels):
        if uneven:
            doubts.append(
                f"these are left out, as they have no label for each word: {listed(uneven)}."
            )
        kept = tuple(SKIP if name in uneven else name for name in table.columns)
        return SentenceRows(replace(table, columns=_named(kept, table.twin), twin=""))
    if is_named or share(row[form] > 3 for row in counts) > 0.5:
        return LabelledRows.of(table, rows, doubts)
    return table


def _named(columns: tuple[str, ...], twin: str) -> tuple[str, ...]:
    return tuple(twin if twin and name == "label" else name for name in columns)
