"""What a user can say about a corpus. It imports little, since `--help` loads it."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Formatter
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
OWN_TEXT = "text"
"""In a template it stands for the text, whatever its column is named."""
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


def _as_typed(_context: object, flag: Any, text: str | None) -> str | None:
    """A shell leaves \\n as two characters, which is seldom what was meant."""
    if text and re.search(r"(?<!\\)\\n", text):
        raise SettingError(
            f"{flag.opts[0]} has a backslash and an n. For a line break, quote it as in "
            "$'one\\ntwo'. For those two characters, write '\\\\n'."
        )
    return text and text.replace("\\\\n", "\\n")


@dataclass(frozen=True, kw_only=True)
class TextOptions(Spec):
    """What a model reads for a line of a table, where that is more than the text as it stands."""

    template: str | None = setting(
        None,
        "Filled from the columns, as in 'Is this true? {statement}'.",
        key="changed",
        metavar="TEXT",
        callback=_as_typed,
    )
    chat: bool = setting(
        False,
        "Use the model's chat template, on messages or on a question and an answer.",
        key="changed",
    )
    system: str | None = setting(
        None, "A system prompt for --chat.", key="changed", metavar="TEXT", callback=_as_typed
    )
    span: Columns = setting(
        None,
        "Columns with a span's words or offsets: city, e1,e2 or start:end.",
        key="changed",
        stored=list,
        metavar="NAMES",
    )
    """A tuple of names, once the spec is made."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(text, str | None) for text in (self.template, self.system)):
            raise SettingError("Give template and system as one text each.")
        if self.system is not None and not self.chat:
            raise SettingError("--system is the first turn of a chat, so it needs --chat.")
        if self.template is not None and not any(name for _, name in self.template_parts):
            raise SettingError("--template names no column. Write one as in 'True? {statement}'.")
        if self.span is not None:
            object.__setattr__(self, "span", names := _names("--span", self.span))
            if any(name.count(":") > 1 for name in names):
                raise SettingError("Give --span two columns of offsets as START:END.")

    @property
    def template_parts(self) -> list[tuple[str, str | None]]:
        """Each piece of fixed text, with the column that follows it."""
        advice = "Write a column as {name}, and a brace as {{ or }}."
        try:
            parts = list(Formatter().parse(self.template or ""))
        except ValueError as error:
            raise SettingError(f"Cannot read --template ({error}). {advice}") from None
        if any(name == "" or form or conversion for _, name, form, conversion in parts):
            raise SettingError(f"--template has braces around no column's name. {advice}")
        return [(text, name) for text, name, *_ in parts]

    @property
    def template_columns(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self.template_parts if name))

    @property
    def span_columns(self) -> list[str]:
        return [column for name in self.span or () for column in name.split(":")]


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Spec):
    """How a file or table is read, where that is not to be detected."""

    columns: Columns = setting(None, "Of a table, as in form,sem; _ skips one.", metavar="NAMES")
    """A tuple of names, once the spec is made."""
    text_column: Columns = setting(
        None, "The column of a table that has the texts, or a,b for a pair.", metavar="NAMES"
    )
    """Likewise."""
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
    texts: TextOptions | None = None
    """Of a build, whose reader must keep the cells that these name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None:
            object.__setattr__(self, "columns", _parse_columns(self.columns))
        if self.text_column is not None:
            object.__setattr__(self, "text_column", _names("--text-column", self.text_column))
        if not isinstance(self.split_column, str | None):
            raise SettingError("Give split_column as the name of one column.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            problem = f"There is no encoding {self.encoding!r}."
            raise SettingError(f"{problem} Give one such as cp1252, latin-1 or gbk.") from None

    @property
    def named_columns(self) -> list[str]:
        """Those that a flag has named, and which a header must so have."""
        texts = self.texts or TextOptions()
        filled = (name for name in texts.template_columns if name != OWN_TEXT)
        return [*(self.text_column or ()), *filled, *texts.span_columns]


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


def _names(flag: str, given: object) -> tuple[str, ...]:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    given_names = names if isinstance(names, Sequence) else []
    valid = tuple(dict.fromkeys(name for name in given_names if isinstance(name, str) and name))
    if 0 < len(valid) == len(given_names):
        return valid
    raise SettingError(f"Give {flag} the names of different columns, and not {given!r}.")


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
