"""Stored probe results: a record, the test predictions and the classifier's weights."""

import logging
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors.numpy import save

from featstore.errors import DamageError
from featstore.storage.layout import Layout
from featstore.storage.records import (
    Record,
    file_crc32c,
    read_record,
    write_record,
    written_aside,
)

log = logging.getLogger(__name__)

_RECORD = "result.json"
_PREDICTIONS = "predictions.parquet"
_WEIGHTS = "weights.safetensors"


def load_result(layout: Layout, result_id: str) -> Record | None:
    """None if it must be computed, which a damaged one can be."""
    folder = layout.results / result_id
    try:
        record = read_record(folder / _RECORD)
        if record is None or (record["id"] == result_id and record["files"] == _checksums(folder)):
            return record
    except (DamageError, FileNotFoundError):
        pass
    log.warning("The result in %s is damaged, so its probe is trained again.", folder)
    return None


def save_result(
    layout: Layout, record: Record, predictions: pa.Table, weights: Mapping[str, NDArray[Any]]
) -> None:
    """`record` needs an id, and a key that names the entry and layers it was computed from."""
    folder = layout.results / record["id"]
    with layout.names_lock():
        if not layout.entry(record["key"]["entry"]).exists():
            return
        with written_aside(folder / _PREDICTIONS) as aside:
            pq.write_table(predictions, aside, compression="zstd")
        with written_aside(folder / _WEIGHTS) as aside:
            aside.write_bytes(save(dict(weights)))
        write_record(folder / _RECORD, {**record, "files": _checksums(folder)})


def results_of(layout: Layout, entry_id: str) -> dict[Path, Record]:
    found = {}
    for path in sorted(layout.results.glob(f"*/{_RECORD}")):
        try:
            record = read_record(path)
        except DamageError:
            continue
        if record and record["key"]["entry"] == entry_id:
            found[path.parent] = record
    return found


def drop_results(layout: Layout, entry_id: str, layers: Collection[int]) -> None:
    """A result that reads no layer, as word2tag's, goes when its entry has gone."""
    if not layers:
        return
    gone = not layout.entry(entry_id).exists()
    for folder, record in results_of(layout, entry_id).items():
        if gone or any(layer in layers for layer in record["key"]["layers"]):
            shutil.rmtree(folder)


def _checksums(folder: Path) -> dict[str, int]:
    return {name: file_crc32c(folder / name) for name in (_PREDICTIONS, _WEIGHTS)}
