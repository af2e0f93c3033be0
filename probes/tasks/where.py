"""The conditions of --where, by which a task chooses its words."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from featstore.errors import SettingError
from probes.parsing import split_list

NO_VALUE = "_"
COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}

GivenWhere = str | Iterable[str] | Mapping[str, Any] | None
Where = dict[str, list[str]]
"""The values of each condition, which is a column and any sign but =, as in "position>"."""

_TEXT = re.compile(r"(.*?)(!=|[<>]=?|=|$)(.*)", re.DOTALL)
_CONDITION = re.compile(r"(.*?)(!=|[<>]=?|)", re.DOTALL)


def column_and_sign(condition: str) -> tuple[str, str]:
    match = _CONDITION.fullmatch(condition)
    assert match
    return match[1], match[2] or "="


def parse_where(given: GivenWhere) -> Where:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_pair(str(text)) for text in ([given] if isinstance(given, str) else given or [])]
    where: Where = {}
    for condition, wanted in pairs:
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        texts = {NO_VALUE if v is None else str(v) for v in (wanted if several else [wanted])}
        column, sign = column_and_sign(condition)
        if not column or condition in where or not texts or "" in texts:
            raise SettingError(
                f"Cannot read --where for {column!r}. Name each column once, as in upos=NOUN,PROPN "
                "or, with its quotes, 'position>0'. Write \\, for a comma and _ for no label."
            )
        where[condition] = [_number(condition, texts)] if sign in COMPARISONS else sorted(texts)
    return dict(sorted(where.items()))


def where_text(where: Mapping[str, list[str]]) -> str:
    """One spelling for each choice of words."""
    return " ".join(
        "".join(column_and_sign(condition)) + ",".join(v.replace(",", "\\,") for v in values)
        for condition, values in sorted(where.items())
    )


def _pair(text: str) -> tuple[str, Any]:
    match = _TEXT.fullmatch(text)
    assert match
    return match[1].strip() + match[2] * (match[2] != "="), split_list(match[3])


def _number(condition: str, texts: set[str]) -> str:
    with suppress(ValueError):
        (number,) = map(float, texts)
        if math.isfinite(number):
            return repr(number).removesuffix(".0")
    raise SettingError(f"--where {condition} needs one number, as in 'position>0'.")
