"""Tab-separated columns: a word a line, and a blank line after each sentence."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from featstore.corpora.lines import Line, malformed, paragraphs
from featstore.corpora.quoting import is_quoted, unquoted
from featstore.corpora.sentence import NO_LABEL, RESERVED_COLUMNS, Sentence
from featstore.errors import InputError, SettingError

SKIP = "_"

_LINES_TO_INSPECT = 50
_LONGEST_LONE_SENTENCE = 250
_DOCUMENT_MARK = "-DOCSTART-"
_WORD_HEADERS = ("form", "word", "token")
_LABEL_HEADERS = ("tag", "label", "class", "pos", "upos", "xpos", "sem", "ccg", "ner")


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


def read_columns(path: Path, lines: Iterator[Line], columns: Sequence[str]) -> Iterator[Sentence]:
    """`lines` keep their trailing tabs, which stand for empty fields."""
    form, start = columns.index("form"), list(islice(lines, _LINES_TO_INSPECT))
    rows = [line.split("\t") for _, line in start if line and not is_comment(line)]
    quoted = sum(len(row) > form and is_quoted(row[form]) for row in rows) > 0.8 * len(rows)
    sentence, first, count, length = Sentence(), True, 0, 0
    for paragraph in paragraphs(chain(start, lines)):
        words: list[list[str]] = []
        for number, line in paragraph:
            # In a file of one column, no tab tells the word #tag from a comment.
            if not words and is_comment(line) and (len(columns) > 1 or line.startswith("# ")):
                sentence.read_comment(line)
            elif not words and line.startswith(_DOCUMENT_MARK):
                sentence.starts_document = True
            else:
                fields = _fields(path, number, line, columns, quoted)
                if not (first and _is_header(fields, columns)):
                    words.append(fields)
                first = False
        if not words:
            continue
        for name, values in zip(columns, zip(*words, strict=True), strict=True):
            if name == "form":
                sentence.forms = list(values)
            elif name != SKIP:
                sentence.labels[name] = [None if value in NO_LABEL else value for value in values]
        yield sentence
        sentence, count, length = Sentence(), count + 1, len(words)
    if count == 1 and length > _LONGEST_LONE_SENTENCE:
        raise InputError(
            f"{path} has {length:,} words and no blank line between them, so they would be one "
            "sentence. Put a blank line after each sentence."
        )


def _fields(path: Path, number: int, line: str, columns: Sequence[str], quoted: bool) -> list[str]:
    fields = [field.strip(" ") for field in line.split("\t")]
    while len(fields) > len(columns) and not fields[-1]:
        fields.pop()
    if len(fields) != len(columns):
        raise malformed(
            path,
            number,
            f"expected {len(columns)} tab-separated fields ({','.join(columns)}) but found "
            f"{len(fields)} in {line[:80]!r}. Put tabs between fields and _ for a missing label, "
            "or correct --columns.",
        )
    if '"' in line:
        # Where text is quoted, a bare NA is R's missing value.
        fields = [
            "" if quoted and field == "NA" else unquoted(field, all_text_is_quoted=quoted)
            for field in fields
        ]
    if not fields[columns.index("form")]:
        raise malformed(path, number, "the word is empty. Fill it in, or delete the line.")
    return fields


def _is_header(fields: list[str], columns: Sequence[str]) -> bool:
    named = {name: field for name, field in zip(columns, fields, strict=True) if name != SKIP}
    return (
        named.pop("form").lower() in _WORD_HEADERS
        and bool(named)
        and all(field.lower() in (name.lower(), *_LABEL_HEADERS) for name, field in named.items())
    )
