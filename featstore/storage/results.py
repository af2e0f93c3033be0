"""Stored probe results: a record, the test predictions and the classifier's weights."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors.numpy import load, save

from featstore.errors import DamageError, NotFoundError, SettingError, UnreachableError
from featstore.fingerprints import is_id
from featstore.storage.index import Index
from featstore.storage.layout import Layout
from featstore.storage.paths import StorePath, write_file
from featstore.storage.records import Record, crc32c, write_record

log = logging.getLogger(__name__)

RECORD = "result.json"
RESULT_FILES = f"*/{RECORD}"
PREDICTIONS = "predictions.parquet"
_WEIGHTS = "weights.safetensors"
FILES = (PREDICTIONS, _WEIGHTS)
_ADVICE = "Run its command again, which replaces it."
_SHORTEST_ID = 6
_OF_VERSION_4 = ("surprisal", "intervention")
"""Earlier readers would take these for analyses of their own."""


def load_result(layout: Layout, result_id: str) -> Record | None:
    """None if it must be computed, which a damaged one can be."""
    try:
        folder = _folder(layout, result_id)
        if record := result_at(layout, folder / RECORD):
            for name in FILES:
                check_result(layout, folder, name)
        return record
    except DamageError:
        place = folder if folder.exists() else f"{layout}, {result_id},"
        log.warning("The result in %s is damaged, so its probe is trained again.", place)
        return None
    except UnreachableError:
        return None


def load_record(layout: Layout, result_id: str) -> Record | None:
    """Without a look at its files. A damaged one must not keep its entry from opening."""
    with suppress(DamageError, UnreachableError):
        return result_at(layout, _folder(layout, result_id) / RECORD)
    return None


def record_by_id(layout: Layout, given: object) -> Record:
    """Of any kind, by its id or the start of that."""
    require_id(given)
    ids = {p.parent.name for p in result_records(layout) if p.parent.name.startswith(str(given))}
    if len(ids) != 1 or not (record := load_result(layout, ids.pop())):
        problem = "Several results have" if ids else "No result has"
        raise NotFoundError(f"{problem} the id {given}. A command's --json prints the ids.")
    return record


def require_id(given: object) -> None:
    if not isinstance(given, str) or len(given) < _SHORTEST_ID:
        raise SettingError(
            f"{given!r} is not a result's id. Give at least its first {_SHORTEST_ID} characters."
        )


def result_at(layout: Layout, path: StorePath) -> Record | None:
    record = layout.record(path, _ADVICE)
    if record is not None and (record.get("id") != path.parent.name or "key" not in record):
        raise DamageError.at(path, "belongs to another result", _ADVICE)
    return record


def result_records(layout: Layout) -> list[StorePath]:
    found = (path for home in layout.result_homes for path in layout.find(home, RESULT_FILES))
    return [path for path in found if is_id(path.parent.name)]


def check_result(layout: Layout, folder: StorePath, name: str) -> bytes:
    """One of its files."""
    path, record = folder / name, result_at(layout, folder / RECORD)
    data = layout.result_file(path, record["files"][name]) if record else b""
    if record is None or crc32c(data) != record["files"][name]:
        raise DamageError.at(path, "is damaged" if data else "is missing or damaged", _ADVICE)
    return data


def save_result(
    layout: Layout, record: Record, predictions: pa.Table, weights: Mapping[str, NDArray[Any]]
) -> bool:
    """False if its entry is gone. `record` has an id, and a key that names entry and layers."""
    pq.write_table(predictions, table := pa.BufferOutputStream(), compression="zstd")
    files = {PREDICTIONS: table.getvalue().to_pybytes(), _WEIGHTS: save(dict(weights))}
    return save_result_files(layout, record, files)


def save_result_files(layout: Layout, record: Record, files: Mapping[str, bytes]) -> bool:
    folder = layout.result_homes[0] / record["id"]
    with layout.results_lock():
        if not _has_entries(layout, record):
            return False
        checksums = {name: crc32c(data) for name, data in files.items()}
        stamp = {"version": 4} if record["key"].get("analysis") in _OF_VERSION_4 else {}
        indexed = Index(layout, layout.results).changing([record["id"]], (), entries_of(record))
        with nullcontext() if layout.own_results else indexed:
            for name, data in files.items():
                write_file(folder / name, data)
            write_record(folder / RECORD, {**record, **stamp, "files": checksums})
    return True


def has_result(layout: Layout, result_id: str) -> bool:
    return layout.holds(_folder(layout, result_id) / RECORD)


def load_predictions(layout: Layout, result_id: str) -> pa.Table:
    with pq.ParquetFile(pa.BufferReader(load_file(layout, result_id, PREDICTIONS))) as file:
        return file.read(use_threads=False).combine_chunks()


def load_weights(layout: Layout, result_id: str) -> dict[str, NDArray[Any]]:
    return load(load_file(layout, result_id, _WEIGHTS))


def load_file(layout: Layout, result_id: str, name: str) -> bytes:
    return check_result(layout, _folder(layout, result_id), name)


def _folder(layout: Layout, result_id: str) -> StorePath:
    folders = [home / result_id for home in layout.result_homes]
    return next((folder for folder in folders if layout.holds(folder / RECORD)), folders[0])


def all_results(
    layout: Layout, on_damage: Callable[[DamageError], None]
) -> dict[StorePath, Record]:
    found, seen = {}, set()
    for path in result_records(layout):
        if (folder := path.parent).name in seen:
            continue
        seen.add(folder.name)
        try:
            record = result_at(layout, path)
            # A folder of one's own may hold the results of other stores too.
            if record and (folder.parent == layout.results or _has_entries(layout, record)):
                found[folder] = record
        except DamageError as error:
            on_damage(error)
    return found


def _has_entries(layout: Layout, record: Record) -> bool:
    return all(layout.holds(layout.entry(entry)) for entry in entries_of(record))


def results_of(layout: Layout, entry_id: str) -> dict[StorePath, Record]:
    """Those that were trained or tested on the entry."""
    ids = None if layout.own_results else Index(layout, layout.results).items(entry_id)
    every = all_results(layout, lambda _: None) if ids is None else _by_ids(layout, ids)
    return {folder: record for folder, record in every.items() if entry_id in entries_of(record)}


def _by_ids(layout: Layout, ids: list[str]) -> dict[StorePath, Record]:
    records = {layout.results / each: load_record(layout, each) for each in filter(is_id, ids)}
    return {folder: record for folder, record in records.items() if record}


def entries_of(record: Record) -> set[str]:
    key = record["key"]
    return {key["entry"], key.get("test", key)["entry"]}


def drop_results(layout: Layout, entry_id: str, layers: Collection[int]) -> None:
    """A result that reads no layer, as word2tag's, goes when its entry has gone."""
    if not layers:
        return
    layout, gone = replace(layout, own_results=None), not layout.entry(entry_id).exists()
    if (ids := (index := Index(layout, layout.results)).items(entry_id)) is None:
        found = all_results(layout, lambda _: None)
        entries = [folder.name for folder in layout.entry(entry_id).parent.glob("*")]
        index.rebuild({f.name: entries_of(each) for f, each in found.items()}, [entry_id, *entries])
    else:
        found = _by_ids(layout, ids)
    dropped = {
        folder: record
        for folder, record in found.items()
        if entry_id in entries_of(record)
        and (gone or any(layer in layers for layer in record["key"]["layers"]))
    }
    with index.changing([folder.name for folder in dropped], [entry_id], ()):
        for folder in dropped:
            layout.delete(folder)
    if gone:
        index.forget(entry_id)
