"""Narrows ascending rows by a mask, or by the values of a column."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featstore.errors import SettingError, listed
from featstore.reading.entry import OpenEntry
from featstore.rows import Rows, take, within

log = logging.getLogger(__name__)


def by_mask(rows: Rows, mask: Any) -> Rows:
    if hasattr(mask, "sort_index"):
        # A pandas Series means rows by its index, in whatever order it stands.
        mask = mask.sort_index()
        if len(mask) == len(rows) and not np.array_equal(mask.index, np.arange(len(rows))):
            raise SettingError("The mask's index is not that of .words. Make it from .words.")
        if mask.dtype == "boolean":
            mask = mask.fillna(False).astype(bool)
    flags = np.asarray(mask)
    if flags.dtype != bool or flags.shape != (len(rows),):
        raise SettingError(
            f"A mask needs True or False for each of the {len(rows):,} words selected, but this "
            f"one has {flags.dtype} values and shape {flags.shape}."
        )
    return take(rows, np.flatnonzero(flags))


def by_column(entry: OpenEntry, rows: Rows, column: str, wanted: object) -> Rows:
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    given: list[Any] = list(wanted) if several else [wanted]  # type: ignore[call-overload]
    values = [_plain(value) for value in given]
    corpus = entry.corpus
    if column == "split":
        spans = [corpus.require_split(value) for value in values]
        if len(spans) == 1:
            return within(rows, spans[0])
    held = entry.column(column, rows)
    try:
        value_set = pa.array(values).cast(held.type)
    except (pa.ArrowException, OverflowError):
        raise SettingError(f"{column} holds {held.type} values, not {wanted!r}.") from None
    if column in corpus.label_tables:
        _warn_of_absent(entry, column, value_set, held)
    return take(rows, np.flatnonzero(pc.is_in(held, value_set=value_set).to_numpy()))


def by_number(
    entry: OpenEntry, rows: Rows, column: str, compare: Callable[[Any, float], Any], limit: float
) -> Rows:
    """Words without a value are left out."""
    try:
        numbers = entry.column(column, rows).cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        raise SettingError(
            f"{column} holds other values than numbers, so it has no order. Choose with = or !=."
        ) from None
    return take(rows, np.flatnonzero(compare(numbers, limit)))


def _plain(value: Any) -> Any:
    """As Python has it, with None for each of pandas's spellings of a missing value."""
    import pandas as pd

    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    return value.item() if isinstance(value, np.generic) else value


def _warn_of_absent(entry: OpenEntry, column: str, values: pa.Array, held: pa.ChunkedArray) -> None:
    """A label that no word of the whole corpus has is most likely a typing mistake."""
    absent = set(values.drop_null().to_pylist()) - set(held.unique().to_pylist())
    if absent:
        known = entry.column(column, entry.corpus.rows).unique().drop_null()
        if absent := absent - set(known.to_pylist()):
            choices = listed(sorted(known.to_pylist()))
            log.warning("No word has %s %s. Its values are: %s.", column, listed(absent), choices)
