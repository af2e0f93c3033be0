"""Tab-separated columns: a word a line, and a blank line after each sentence."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from featstore.corpora.lines import Line, malformed, paragraphs
from featstore.corpora.sentence import RESERVED_COLUMNS, Sentence
from featstore.errors import SettingError

SKIP = "_"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def parse_columns(columns: str | Sequence[str]) -> tuple[str, ...]:
    given = columns.split(",") if isinstance(columns, str) else columns
    names = tuple(name.strip() for name in given)
    if names.count("form") != 1:
        raise SettingError("--columns must name the column of words 'form' once, as in form,sem.")
    for name in names:
        if not name or (name != SKIP and names.count(name) > 1):
            raise SettingError(f"--columns has an empty or repeated name, {name!r}. Use _ to skip.")
        if name != "form" and name in RESERVED_COLUMNS:
            raise SettingError(f"--columns: the store uses the name {name!r}. Choose another.")
    return names


def is_comment(line: str) -> bool:
    """Asked only before a sentence's first word. With a tab, `#` and `#tag` are words."""
    return line.startswith("# ") or (line.startswith("#") and "\t" not in line)


def read_columns(path: Path, lines: Iterable[Line], columns: Sequence[str]) -> Iterator[Sentence]:
    sentence, first = Sentence(), True
    for paragraph in paragraphs(lines):
        words: list[list[str]] = []
        for number, line in paragraph:
            # In a file of one column, no tab tells the word #tag from a comment.
            if not words and is_comment(line) and (len(columns) > 1 or line.startswith("# ")):
                sentence.read_comment(line)
                continue
            fields = _fields(path, number, line, columns)
            if not (first and _is_header(fields, columns)):
                words.append(fields)
            first = False
        if not words:
            continue
        for name, values in zip(columns, zip(*words, strict=True), strict=True):
            if name == "form":
                sentence.forms = list(values)
            elif name != SKIP:
                sentence.labels[name] = [None if value in ("_", "") else value for value in values]
        yield sentence
        sentence = Sentence()


def _fields(path: Path, number: int, line: str, columns: Sequence[str]) -> list[str]:
    fields = [field.strip(" ") for field in line.split("\t")]
    if '"' in line:
        fields = _unquoted(fields)
    if len(fields) != len(columns):
        raise malformed(
            path,
            number,
            f"expected {len(columns)} tab-separated fields ({','.join(columns)}) but found "
            f"{len(fields)} in {line[:80]!r}. Write _ for a missing label, or correct --columns.",
        )
    if not fields[columns.index("form")]:
        raise malformed(path, number, "the word is empty. Fill it in, or delete the line.")
    return fields


def _unquoted(fields: list[str]) -> list[str]:
    """Undo the quoting of R, pandas and spreadsheets. A CSV reader would trip on a lone quote."""
    quoted = [match[1] if (match := _QUOTED.fullmatch(field)) else None for field in fields]
    text_is_quoted = sum(inner is not None for inner in quoted) > 1
    return [
        inner.replace('""', '"')
        if inner is not None and (text_is_quoted or '"' in inner or "," in inner)
        else field
        for field, inner in zip(fields, quoted, strict=True)
    ]


def _is_header(fields: list[str], columns: Sequence[str]) -> bool:
    named = {name: field for name, field in zip(columns, fields, strict=True) if name != SKIP}
    return (
        named.pop("form").lower() in ("form", "word", "token")
        and bool(named)
        and all(field.lower() in (name.lower(), "tag", "label") for name, field in named.items())
    )
