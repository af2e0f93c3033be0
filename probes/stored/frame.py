"""The DataFrame of results, which a notebook shows as `featstore probe` prints it."""

from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

from featstore.storage.records import Record
from probes.summary import summary


class ResultFrame(pd.DataFrame):
    """Its 80 columns would hide the scores. Whatever is made from it is a plain DataFrame."""

    _internal_names_set = pd.DataFrame._internal_names_set | {"_records"}  # type: ignore[attr-defined]
    _records: Sequence[Record] = ()

    @classmethod
    def of(cls, records: Sequence[Record]) -> pd.DataFrame:
        frame = cls(records)
        frame._records = records
        return frame

    def _repr_html_(self) -> Any:
        is_changed = not self.equals(type(self)(self._records))
        if is_changed or any(row.get("head") is not None for row in self._records):
            return super()._repr_html_()  # type: ignore[misc]
        return as_html(self._records) + "<p>This is a DataFrame. <code>.columns</code> has all.</p>"


def as_html(records: Sequence[Record]) -> str:
    title, headers, lines, answers = summary(records)
    table = pd.DataFrame(lines, columns=headers).fillna("").to_html(index=False, max_rows=100)
    return f"<p><b>{escape(title)}</b></p>{table}" + "".join(f"<p>{escape(a)}</p>" for a in answers)
