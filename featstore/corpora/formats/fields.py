"""One line of a table: whether it is a comment, and its fields without their quoting.

A CSV reader on the whole file will not do: in most corpora a lone quote is a word, and it would
swallow lines.
"""

import csv
import re
from functools import cache

TAB, SPACE = "\t", " "
SEPARATOR_NAMES = {TAB: "tab", ",": "comma", ";": "semicolon", SPACE: "space"}
DOCUMENT_MARK = "-DOCSTART-"

_QUOTED = r'"((?:[^"]|"")*+)"'
_DOUBLED = re.compile(_QUOTED)


def split_words(line: str) -> list[str]:
    # str.split() would also cut words at no-break spaces.
    return list(filter(None, line.replace(TAB, SPACE).split(SPACE)))


def split_fields(line: str, separator: str, quoted: bool = False) -> list[str]:
    """`quoted` says that all text is in quotes. Then a bare NA is R's missing value."""
    if quoted and separator != TAB and (fields := _quoted_fields(line, separator)):
        return fields
    if separator == SPACE:
        return split_words(line)
    fields = [field.strip(" \t") for field in line.split(separator)]
    if '"' not in line:
        return fields
    if separator == TAB:
        return ["" if quoted and field == "NA" else _unquoted(field, quoted) for field in fields]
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


def _quoted_fields(line: str, separator: str) -> list[str] | None:
    """Spreadsheets double a quote inside a field, and R's write.table puts a backslash first."""
    for quoted, escaped in ((_QUOTED, '""'), ('"(.*?)"', '\\"')):
        pattern, fields, start = _field(quoted, separator), [], 0
        while match := pattern.match(line, start):
            text, bare, more = match.groups()
            fields.append(text.replace(escaped, '"') if bare is None else bare * (bare != "NA"))
            if not more:
                return [field.strip(" \t") for field in fields]
            start = match.end()
    return None


@cache
def _field(quoted: str, separator: str) -> re.Pattern[str]:
    gap = "( ++)(?!$)" if separator == SPACE else f" *+({separator})"
    return re.compile(rf' *+(?:{quoted}|([^"{separator}]*+))(?:{gap}|[ \t]*+$)')


def _unquoted(field: str, all_text_is_quoted: bool) -> str:
    doubled = _DOUBLED.fullmatch(field)
    if doubled and (all_text_is_quoted or re.search('[",]', doubled[1])):
        return doubled[1].replace('""', '"')
    if all_text_is_quoted and is_quoted(field):
        return field[1:-1].replace('\\"', '"')
    return field
