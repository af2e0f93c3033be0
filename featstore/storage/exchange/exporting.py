"""Writes stored layers for other tools, in the order of the corpus's source files."""

import csv
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featstore import progress
from featstore.errors import ConflictError, InputError, SettingError, listed
from featstore.layers import format_layers
from featstore.rows import Indices, Rows, as_indices, runs
from featstore.storage.entry import OpenEntry
from featstore.storage.exchange.formats import (
    LAYERS_ATTRIBUTE,
    WRITERS,
    Export,
    ExportBlock,
    write_neurox,
    write_safetensors,
)
from featstore.storage.geometry import rows_within
from featstore.storage.paths import written_aside
from featstore.storage.row_table import RowTable
from featstore.storage.tables import GROUP_ROWS
from featstore.storage.writing.requests import Needed, require_space
from featstore.wording import as_text_cell

log = logging.getLogger(__name__)


BLOCK_BYTES = 64 << 20


def export_rows(
    entry: OpenEntry, rows: Rows, layers: list[int], out: Path, words: Path | None, overwrite: bool
) -> None:
    write = WRITERS.get(out.suffix.lower())
    if write is None:
        raise SettingError(f"{out} must end in one of {listed(WRITERS)}, which sets the format.")
    _check_paths([out] if words is None else [out, words], overwrite)
    widths = {layer: entry.layer(layer).generation.width for layer in layers}
    if write is not write_safetensors and len(set(widths.values())) > 1:
        raise InputError(
            f"Layers {format_layers(layers)} of {entry.name} differ in width "
            f"({listed(widths.values())}). Choose --layers of one width, or write .safetensors."
        )
    table, chosen = entry.table, as_indices(rows)
    if not len(chosen):
        raise InputError("No words are selected, so there is nothing to export.")
    sentences = table.sentence_numbers(chosen)
    if write is write_neurox and np.diff(table.boundaries)[np.unique(sentences)].sum() > len(rows):
        raise InputError(
            "NeuroX's format holds whole sentences, and this selection has parts of some. "
            "Select by split or sentence, or write .npy or .safetensors."
        )
    order = np.argsort(np.argsort(table.source_order())[sentences], kind="stable")
    row_bytes = 4 * sum(widths.values())
    blocks, size = _blocks(chosen[order], sentences[order], row_bytes), row_bytes * len(rows)
    require_space(out.absolute().parent, Needed(size, size), "--out")
    name = entry.name
    metadata = {"model": name.model, "corpus": name.corpus, LAYERS_ATTRIBUTE: format_layers(layers)}
    with ExitStack() as stack:
        aside = stack.enter_context(written_aside(out))
        bar = stack.enter_context(progress.track("Exporting", len(rows), "words"))
        write(aside, Export(len(rows), widths, metadata, _read(entry, blocks, layers, bar)))
        if words is not None:
            write_words = _write_parquet if words.suffix.lower() == ".parquet" else _write_csv
            write_words(
                stack.enter_context(written_aside(words)), _word_tables(table, chosen[order])
            )
    if np.any(np.diff(order) < 0):
        log.warning(
            "%s follows the order of %s, and the store's rows run train, dev, test. "
            "The table that --words writes has each word's row in the store.",
            out.name,
            entry.corpus.record.files[0],
        )
    if write is write_neurox and out.suffix != ".hdf5":
        log.warning("NeuroX loads this file only if its name ends in .hdf5.")


def every_layer(entry: OpenEntry) -> list[int]:
    """A file's layers are known by their places, so none may be missing unasked."""
    pending = entry.name.pending
    begun = pending.layers if pending and pending.id == entry.id else []
    if unfinished := set(begun) - entry.layers.keys():
        raise InputError(
            f"Layers {format_layers(unfinished)} of {entry.name} are unfinished. Run the build "
            f"again, or export the others with --layers {format_layers(entry.layers)}."
        )
    return list(entry.layers)


def _check_paths(paths: list[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise SettingError("--out and --words must be different files.")
    for path in paths:
        if path.is_dir():
            raise ConflictError(f"{path} is a folder. Name a file.")
        if path.exists() and not overwrite:
            raise ConflictError(f"{path} exists already. Name another file, or pass --overwrite.")


def _blocks(rows: Indices, sentences: Indices, row_bytes: int) -> list[Indices]:
    """Runs of about BLOCK_BYTES that cut no sentence."""
    starts = np.flatnonzero(np.diff(sentences, prepend=-1))
    block_of = starts // rows_within(BLOCK_BYTES, row_bytes)
    return np.split(rows, starts[1:][np.diff(block_of) > 0])


def _column(table: RowTable, name: str, rows: Indices) -> pa.ChunkedArray:
    ascending, places = np.unique(rows, return_inverse=True)
    return table.column(name, ascending).take(places)


def _read(
    entry: OpenEntry, blocks: list[Indices], layers: list[int], bar: progress.Bar
) -> Iterator[ExportBlock]:
    for rows in blocks:
        forms = _column(entry.table, "form", rows).to_pylist()
        sentences = runs(np.diff(entry.table.sentence_numbers(rows)) != 0)
        values = {layer: entry.reader(layer).read(rows) for layer in layers}
        yield ExportBlock([forms[sentence] for sentence in sentences], values)
        bar.advance(len(rows))


def _word_tables(table: RowTable, ordered: Indices) -> Iterator[pa.Table]:
    # Not in the layers' small blocks: each would decode a whole row group of every column.
    for start in range(0, len(ordered), GROUP_ROWS):
        rows = ordered[start : start + GROUP_ROWS]
        yield pa.table({"row": rows} | {n: _column(table, n, rows) for n in table.shown_columns})


def _write_parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as file:
        for table in chain([first], tables):
            file.write_table(table)


def _write_csv(path: Path, tables: Iterator[pa.Table]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            lines = zip(*(column.to_pylist() for column in table.columns), strict=True)
            header = [table.column_names] * (number == 0)
            csv.writer(file).writerows(map(as_text_cell, line) for line in chain(header, lines))
