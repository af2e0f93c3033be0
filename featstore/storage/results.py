"""Stored probe results: a record, the test predictions and the classifier's weights."""

import logging
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors.numpy import load, save

from featstore.errors import DamageError, UnreachableError
from featstore.storage.layout import Layout
from featstore.storage.records import (
    Record,
    crc32c,
    file_crc32c,
    write_record,
    written_aside,
)

log = logging.getLogger(__name__)

RECORD = "result.json"
_PREDICTIONS = "predictions.parquet"
_WEIGHTS = "weights.safetensors"
FILES = (_PREDICTIONS, _WEIGHTS)
_ADVICE = "Run its probe again, which replaces it."


def load_result(layout: Layout, result_id: str) -> Record | None:
    """None if it must be computed, which a damaged one can be."""
    try:
        if record := read_result(layout, folder := _folder(layout, result_id)):
            for name in FILES:
                check_result(layout, folder, name)
        return record
    except DamageError:
        place = folder if folder.exists() else f"{layout}, {result_id},"
        log.warning("The result in %s is damaged, so its probe is trained again.", place)
        return None
    except UnreachableError:
        return None


def read_result(layout: Layout, folder: Path) -> Record | None:
    record = layout.record(folder / RECORD, _ADVICE)
    if record is not None and (record.get("id") != folder.name or "key" not in record):
        raise DamageError.at(folder / RECORD, "belongs to another result", _ADVICE)
    return record


def check_result(layout: Layout, folder: Path, name: str) -> bytes:
    """One of its files."""
    path, record = folder / name, read_result(layout, folder)
    data = layout.result_file(path, record["files"][name]) if record else b""
    if record is None or crc32c(data) != record["files"][name]:
        raise DamageError.at(path, "is damaged" if data else "is missing or damaged", _ADVICE)
    return data


def save_result(
    layout: Layout, record: Record, predictions: pa.Table, weights: Mapping[str, NDArray[Any]]
) -> bool:
    """False if its entry is gone. `record` has an id, and a key that names entry and layers."""
    folder = layout.result_homes[0] / record["id"]
    with layout.results_lock():
        if not _has_entries(layout, record):
            return False
        with written_aside(folder / _PREDICTIONS) as aside:
            pq.write_table(predictions, aside, compression="zstd")
        with written_aside(folder / _WEIGHTS) as aside:
            aside.write_bytes(save(dict(weights)))
        write_record(folder / RECORD, {**record, "files": _checksums(folder)})
    return True


def has_result(layout: Layout, result_id: str) -> bool:
    return layout.holds(_folder(layout, result_id) / RECORD)


def load_predictions(layout: Layout, result_id: str) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(load_file(layout, result_id, _PREDICTIONS))) as file:
        return file.read(use_threads=False).combine_chunks()


def load_weights(layout: Layout, result_id: str) -> dict[str, NDArray[Any]]:
    return load(load_file(layout, result_id, _WEIGHTS))


def load_file(layout: Layout, result_id: str, name: str) -> bytes:
    return check_result(layout, _folder(layout, result_id), name)


def _folder(layout: Layout, result_id: str) -> Path:
    folders = [home / result_id for home in layout.result_homes]
    return next((folder for folder in folders if layout.holds(folder / RECORD)), folders[0])


def all_results(layout: Layout, on_damage: Callable[[DamageError], None]) -> dict[Path, Record]:
    found = {}
    for folder in layout.result_folders():
        try:
            record = read_result(layout, folder) if folder == _folder(layout, folder.name) else None
            # A folder of one's own may hold the results of other stores too.
            if record and (folder.parent == layout.results or _has_entries(layout, record)):
                found[folder] = record
        except DamageError as error:
            on_damage(error)
    return found


def _has_entries(layout: Layout, record: Record) -> bool:
    return all(layout.holds(layout.entry(entry)) for entry in entries_of(record))


def results_of(layout: Layout, entry_id: str) -> dict[Path, Record]:
    """Those that were trained or tested on the entry."""
    every = all_results(layout, on_damage=lambda _: None)
    return {folder: record for folder, record in every.items() if entry_id in entries_of(record)}


def entries_of(record: Record) -> set[str]:
    key = record["key"]
    return {key["entry"], key.get("test", key)["entry"]}


def drop_results(layout: Layout, entry_id: str, layers: Collection[int]) -> None:
    """A result that reads no layer, as word2tag's, goes when its entry has gone."""
    if not layers:
        return
    gone = not layout.entry(entry_id).exists()
    for folder, record in results_of(Layout(layout.root), entry_id).items():
        if gone or any(layer in layers for layer in record["key"]["layers"]):
            layout.delete(folder)


def _checksums(folder: Path) -> dict[str, int]:
    return {name: file_crc32c(folder / name) for name in FILES}
