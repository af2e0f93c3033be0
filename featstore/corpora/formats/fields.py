"""One line of a table: whether it is a comment, and its fields without their quoting.

A CSV reader on the whole file will not do: in most corpora a lone quote is a word, and it would
swallow lines.
"""

import csv
import re

TAB, SPACE = "\t", " "
SEPARATOR_NAMES = {TAB: "tab", ",": "comma", ";": "semicolon", SPACE: "space"}
DOCUMENT_MARK = "-DOCSTART-"

_QUOTED = r'"((?:[^"]|"")*+)"'
_DOUBLED = re.compile(_QUOTED)
_QUOTED_OR_NA = re.compile(rf"(?<![^,;])(?:{_QUOTED}|(NA))(?![^,;])")


def split_words(line: str) -> list[str]:
    # str.split() would also cut words at no-break spaces.
    return list(filter(None, line.replace(TAB, SPACE).split(SPACE)))


def split_fields(line: str, separator: str, quoted: bool = False) -> list[str]:
    """`quoted` says that all text is in quotes. Then a bare NA is R's missing value."""
    if separator == SPACE:
        return split_words(line)
    fields = [field.strip(" \t") for field in line.split(separator)]
    if '"' not in line:
        return fields
    if separator == TAB:
        return ["" if quoted and field == "NA" else _unquoted(field, quoted) for field in fields]
    if quoted:
        line = _QUOTED_OR_NA.sub(lambda match: "" if match[2] else match[0], line)
    try:
        cells = csv.reader(
            [line.rstrip(" \t")], delimiter=separator, skipinitialspace=True, strict=True
        )
        return [field.strip(" \t") for field in next(cells)]
    except csv.Error:
        return fields


def is_quoted(field: str) -> bool:
    return len(field) > 1 and field[0] == field[-1] == '"'


def is_comment(line: str, separator: str) -> bool:
    """Asked only before a sentence's first word. With a label beside it, `#tag` is a word."""
    if not line.startswith(("#", '"# ')):
        return False
    first, *others = split_fields(line, separator)
    if is_quoted(first):
        first = first[1:-1]
    if not first.startswith("#"):
        return False
    return first.startswith("# ") or not others or (SPACE in first and not any(others))


def _unquoted(field: str, all_text_is_quoted: bool) -> str:
    doubled = _DOUBLED.fullmatch(field)
    if doubled and (all_text_is_quoted or re.search('[",]', doubled[1])):
        return doubled[1].replace('""', '"')
    if all_text_is_quoted and is_quoted(field):
        return field[1:-1].replace('\\"', '"')
    return field
