"""What a user can say about how corpus files are read."""

import codecs
import io
from collections.abc import Sequence
from dataclasses import dataclass

from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import SettingError, require_choice

CORPUS_FORMATS = (
    *("conllu", "conllx", "columns", "csv", "slash", "underscore"),
    *("ptb", "ccgbank", "jsonl", "sentences", "text"),
)
SKIP = "_"
TWO_COLUMNS = ("form", "label")
PLACE_COLUMNS = ("sentence", "document", "split", "position")
NOT_LABELS = ("form", SKIP, *PLACE_COLUMNS)
"""Of a table: they say where a word belongs, and are not labels."""

Columns = str | Sequence[str] | None


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] | None = None
    format: str | None = None
    encoding: str | None = None

    @classmethod
    def parse(cls, columns: Columns, format: str | None, encoding: str | None) -> "ReadOptions":
        if format is not None:
            require_choice("corpus_format", format, CORPUS_FORMATS)
        if encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), encoding)
                encoding = codecs.lookup(encoding).name
            except (LookupError, TypeError, ValueError):
                raise SettingError(
                    f"There is no encoding {encoding!r}. Give one such as cp1252, latin-1 or gbk."
                ) from None
        return cls(None if columns is None else _parse_columns(columns), format, encoding)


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
