"""Writes stored layers for other tools, a block at a time, in the order of the corpus's files."""

import csv
import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featstore import progress
from featstore.errors import ConflictError, InputError, SettingError, listed
from featstore.rows import Indices, Rows, Vectors, as_indices, rows_within, runs
from featstore.storage.entry import OpenEntry
from featstore.storage.paths import written_aside
from featstore.storage.row_table import RowTable
from featstore.storage.tables import GROUP_ROWS
from featstore.storage.writing.requests import Needed, require_space
from featstore.wording import as_text_cell, format_layers

log = logging.getLogger(__name__)

BLOCK_BYTES = 64 << 20
NEUROX_INDEX = "sentence_to_index"
LAYERS_ATTRIBUTE = "featstore_layers"

_FLOAT32 = np.dtype("<f4")


@dataclass(frozen=True)
class Export:
    entry: OpenEntry
    rows: Indices
    """In the file's order."""
    widths: dict[int, int]
    bar: progress.Bar

    @property
    def metadata(self) -> dict[str, str]:
        return self.entry.name.parts | {LAYERS_ATTRIBUTE: format_layers(self.widths)}

    @property
    def offsets(self) -> list[int]:
        """Where each layer begins and the last ends, if one follows another."""
        sizes = (len(self.rows) * width * _FLOAT32.itemsize for width in self.widths.values())
        return list(accumulate(sizes, initial=0))

    def blocks(self) -> Iterator[tuple[Indices, list[Vectors]]]:
        """Rows and each layer's values, in runs of about BLOCK_BYTES that cut no sentence."""
        starts = np.flatnonzero(np.diff(self.entry.table.sentence_numbers(self.rows), prepend=-1))
        block_of = starts // rows_within(BLOCK_BYTES, 4 * sum(self.widths.values()))
        for rows in np.split(self.rows, starts[1:][np.diff(block_of) > 0]):
            yield rows, [self.entry.reader(layer).read(rows) for layer in self.widths]
            self.bar.advance(len(rows))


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
        raise InputError(f"No {table.kind}s are selected, so there is nothing to export.")
    sentences = table.sentence_numbers(chosen)
    if write is write_neurox and np.diff(table.boundaries)[np.unique(sentences)].sum() > len(rows):
        raise InputError(
            "NeuroX's format holds whole sentences, and this selection has parts of some. "
            "Select by split or sentence, or write .npy or .safetensors."
        )
    order = np.argsort(np.argsort(table.source_order())[sentences], kind="stable")
    ordered, size = chosen[order], 4 * sum(widths.values()) * len(rows)
    require_space(out.absolute().parent, Needed(size, size), "--out")
    with ExitStack() as stack:
        aside = stack.enter_context(written_aside(out))
        bar = stack.enter_context(progress.track("Exporting", len(rows), f"{table.kind}s"))
        write(aside, Export(entry, ordered, widths, bar))
        if words is not None:
            write_words = _write_parquet if words.suffix.lower() == ".parquet" else _write_csv
            write_words(stack.enter_context(written_aside(words)), _word_tables(table, ordered))
    if np.any(np.diff(order) < 0):
        log.warning(
            "%s follows the order of %s, and the store's rows run train, dev, test. "
            "The table that --words writes has each one's row in the store.",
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


def write_neurox(path: Path, content: Export) -> None:
    index: dict[str, str] = {}
    seen, table = Counter[str](), content.entry.table
    with h5py.File(path, "w") as file:
        for rows, layers in content.blocks():
            forms = _column(table, "form", rows).to_pylist()
            for sentence in runs(np.diff(table.sentence_numbers(rows)) != 0):
                key = str(len(index))
                file[key] = np.stack([vectors[sentence] for vectors in layers])
                # NeuroX loads what this index lists, so a repeated text needs a key of its own.
                name = text = " ".join(forms[sentence])
                while name in index:
                    seen[text] += 1
                    name = f"{text} (Occurrence {seen[text] + 1})"
                index[name] = key
        file.create_dataset(NEUROX_INDEX, data=[json.dumps(index)], dtype=h5py.string_dtype())
        file.attrs.update(content.metadata)


def write_npy(path: Path, content: Export) -> None:
    count, (width,) = len(content.widths), set(content.widths.values())
    shape = (len(content.rows), width) if count == 1 else (count, len(content.rows), width)
    with path.open("wb") as file:
        header = {"descr": _FLOAT32.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        _write_layers(file, content)


def write_safetensors(path: Path, content: Export) -> None:
    """By hand, since the library writes only tensors that are whole in memory."""
    header: dict[str, object] = {"__metadata__": content.metadata}
    for place, (layer, width) in enumerate(content.widths.items()):
        header[f"layer_{layer}"] = {
            "dtype": "F32",
            "shape": [len(content.rows), width],
            "data_offsets": content.offsets[place : place + 2],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        _write_layers(file, content)


WRITERS = {
    ".hdf5": write_neurox,
    ".h5": write_neurox,
    ".npy": write_npy,
    ".safetensors": write_safetensors,
}


def _write_layers(file: BinaryIO, content: Export) -> None:
    """One whole layer after another, from where the file stands."""
    places = [file.tell() + offset for offset in content.offsets]
    for _, layers in content.blocks():
        for number, vectors in enumerate(layers):
            file.seek(places[number])
            places[number] += file.write(vectors.astype(_FLOAT32, copy=False).data)


def _column(table: RowTable, name: str, rows: Indices) -> pa.ChunkedArray:
    ascending, places = np.unique(rows, return_inverse=True)
    return table.column(name, ascending).take(places)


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
