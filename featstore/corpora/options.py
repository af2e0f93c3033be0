"""What a user can say about how corpus files are read."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import SettingError, require_choice

CORPUS_FORMATS = (
    *("conllu", "conllx", "columns", "punctuated", "csv", "jsonl", "parquet", "sentences"),
    *("slash", "underscore", "pipe", "ptb", "ccgbank", "fasttext", "text"),
)
SKIP = "_"
TWO_COLUMNS = ("form", "label")
PLACE_COLUMNS = ("sentence", "document", "split", "position")
"""Of a table: they say where a word belongs."""
NOT_LABELS = ("form", SKIP, *PLACE_COLUMNS)

Columns = str | Sequence[str] | None


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] | None = None
    format: str | None = None
    encoding: str | None = None
    text_column: str | None = None
    split_column: str | None = None
    header: bool | None = None

    @classmethod
    def parse(cls, columns: Columns, *others: Any) -> "ReadOptions":
        """Takes the fields in their order."""
        given = cls(None if columns is None else _parse_columns(columns), *others)
        if given.format is not None:
            require_choice("corpus_format", given.format, CORPUS_FORMATS)
        if not all(isinstance(n, str | None) for n in (given.text_column, given.split_column)):
            raise SettingError("Give text_column and split_column as the name of one column each.")
        try:
            io.TextIOWrapper(io.BytesIO(), given.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            problem = f"There is no encoding {given.encoding!r}."
            raise SettingError(f"{problem} Give one such as cp1252, latin-1 or gbk.") from None
        return given


def _parse_columns(columns: str | Sequence[str]) -> tuple[str, ...]:
    given = columns.split(",") if isinstance(columns, str) else columns
    names = tuple(name.strip() for name in given)
    if names.count("form") != 1:
        raise SettingError("--columns must name the column of words 'form' once, as in form,sem.")
    for name in names:
        if not name or (name != SKIP and names.count(name) > 1):
            raise SettingError(f"--columns has an empty or repeated name, {name!r}. Use _ to skip.")
        if name in RESERVED_COLUMNS - {"form", *PLACE_COLUMNS}:
            raise SettingError(f"--columns: the store uses the name {name!r}. Choose another.")
    return names
