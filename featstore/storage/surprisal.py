"""An entry's surprisal. It is stored as a result, and read as one more column of its rows."""

import pyarrow as pa
import pyarrow.parquet as pq

from featstore.errors import DamageError
from featstore.fingerprints import fingerprint
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.results import PREDICTIONS, load_file, load_record
from featstore.storage.tables import Table

SURPRISAL = "surprisal"


def surprisal_key(entry_id: str) -> Record:
    """An entry has one, so that a reader finds it without a search. Its record has its settings."""
    return {"analysis": SURPRISAL, "algorithm": 1, "entry": entry_id, "layers": []}


class SurprisalColumn(Table):
    def __init__(self, layout: Layout, record: Record) -> None:
        self._layout, self._id = layout, record["id"]
        self.name = f"{SURPRISAL}-{record['values']}"
        self._expected, self._data = record["files"][PREDICTIONS], b""

    @classmethod
    def of(cls, layout: Layout, entry_id: str) -> "SurprisalColumn | None":
        record = load_record(layout, fingerprint(surprisal_key(entry_id)))
        return cls(layout, record) if record else None

    def _open(self) -> pq.ParquetFile:
        if not self._data:
            data = load_file(self._layout, self._id, PREDICTIONS)
            if (load_record(self._layout, self._id) or {}).get("files", {}).get(
                PREDICTIONS
            ) != self._expected:
                raise DamageError(
                    "The surprisal was computed anew meanwhile. Open the store again."
                )
            self._data = data
        return pq.ParquetFile(pa.BufferReader(self._data))
