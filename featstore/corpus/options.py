"""What a user can say about a corpus. It imports little, since `--help` loads it."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featstore.errors import SettingError
from featstore.paths import PathLike
from featstore.spec import Spec, setting

CORPUS_FORMATS = (
    *("conllu", "conllx", "columns", "punctuated", "csv", "jsonl", "parquet", "sentences"),
    *("slash", "underscore", "pipe", "ptb", "ccgbank", "fasttext", "text"),
)
RESERVED_COLUMNS = frozenset(
    {
        *("split", "sentence", "position", "form", "text", "word", "row"),
        *("sentence_id", "document", "document_id"),
        *("space_after", "multiword", "multiword_length", "vocabulary_id"),
    }
)
"""Columns that the store provides itself, so no label may be named so."""
SKIP = "_"
TWO_COLUMNS = ("form", "label")
PLACE_COLUMNS = ("sentence", "document", "split", "position")
"""Of a table: they say where a word belongs."""
NOT_LABELS = ("form", SKIP, *PLACE_COLUMNS)

Columns = str | Sequence[str] | None
Given = PathLike | Iterable[Any] | None
"""Paths, or sentences or a table in memory."""
LabelFiles = PathLike | Sequence[PathLike] | None

_PATHS: dict[str, Any] = {
    "metavar": "PATH",
    "multiple": True,
    "callback": lambda _context, _flag, given: list(map(Path, given)) or None,
}
"""For a flag that may be repeated."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Spec):
    """How a file or table is read, where that is not to be detected."""

    columns: Columns = setting(None, "Of a table, as in form,sem; _ skips one.", metavar="NAMES")
    """A tuple of names, once the spec is made."""
    text_column: str | None = setting(
        None, "The column of a table that has the texts.", metavar="NAME"
    )
    split_column: str | None = setting(
        None, "One that has the splits, such as is_test.", metavar="NAME"
    )
    header: bool | None = setting(
        None, "Whether a table's first row names its columns.", flags=["--header/--no-header"]
    )
    corpus_format: str | None = setting(
        None,
        f"{', '.join(CORPUS_FORMATS)}.",
        choices=CORPUS_FORMATS,
        shown="by extension, else by content",
        metavar="NAME",
    )
    encoding: str | None = setting(None, "Such as cp1252.", shown="UTF-8", metavar="NAME")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None:
            object.__setattr__(self, "columns", _parse_columns(self.columns))
        if not all(isinstance(name, str | None) for name in (self.text_column, self.split_column)):
            raise SettingError("Give text_column and split_column as the name of one column each.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            problem = f"There is no encoding {self.encoding!r}."
            raise SettingError(f"{problem} Give one such as cp1252, latin-1 or gbk.") from None


@dataclass(frozen=True, kw_only=True)
class CorpusSpec(Spec):
    """A whole corpus, or its splits one by one. `open_source` finds what they hold."""

    corpus: Given = setting(
        None,
        "A folder with train, dev and test in its file names, or a file or quoted pattern to "
        "split 80/10/10.",
        metavar="PATH",
    )
    train: Given = setting(
        None, "The training split, instead of --corpus: files, folders or patterns.", **_PATHS
    )
    dev: Given = setting(None, "The dev split, likewise.", **_PATHS)
    test: Given = setting(None, "The test split, likewise.", **_PATHS)
    labels: LabelFiles = setting(
        None, "A line of tags for each line of words. Repeat it for each split.", **_PATHS
    )
    reading: ReadOptions = field(default_factory=ReadOptions)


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
