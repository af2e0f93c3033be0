"""Undoes the quoting that R, pandas and spreadsheets add to tab-separated fields.

A CSV reader will not do: in most corpora a lone quote is a word, and it would swallow lines.
"""

import re

_DOUBLED = re.compile(r'"((?:[^"]|"")*)"')


def is_quoted(field: str) -> bool:
    return len(field) > 1 and field[0] == field[-1] == '"'


def unquoted(field: str, *, all_text_is_quoted: bool) -> str:
    doubled = _DOUBLED.fullmatch(field)
    if doubled and (all_text_is_quoted or re.search('[",]', doubled[1])):
        return doubled[1].replace('""', '"')
    if all_text_is_quoted and is_quoted(field):
        return field[1:-1].replace('\\"', '"')
    return field
