"""The user's own columns (`--meta step=1000`) in the catalogue and in results."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from featstore.errors import SettingError
from featstore.spec import plain_scalar

MetaValue = str | int | float | bool


def parse_meta(pairs: Iterable[str]) -> dict[str, MetaValue]:
    meta = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise SettingError(f"Cannot read --meta {pair!r}. Write it as key=value.")
        meta[key.strip()] = _number_or_text(text)
    return meta


def _number_or_text(text: str) -> MetaValue:
    """Text that a number would not spell the same way (007, 1.10) stays text, bar 1e-3."""
    for kind in (int, float):
        with suppress(ValueError):
            number = kind(text)
            if math.isfinite(number) and (str(number) == text or "e-" in text.lower()):
                return number
    return text


def checked_meta(meta: Mapping[str, Any]) -> dict[str, MetaValue]:
    checked = {}
    for key, given in meta.items():
        value = plain_scalar(given)
        if not isinstance(key, str) or not key:
            raise SettingError(f"A meta key must be non-empty text, not {key!r}.")
        if not isinstance(value, MetaValue) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise SettingError(f"Meta {key!r} must be text or a finite number, not {value!r}.")
        checked[key] = value
    return checked


def with_meta(record: Mapping[str, Any], meta: Mapping[str, MetaValue]) -> dict[str, Any]:
    """A key that the record has already, such as seed, becomes meta_seed."""
    return {**record, **{f"meta_{k}" if k in record else k: v for k, v in meta.items()}}
