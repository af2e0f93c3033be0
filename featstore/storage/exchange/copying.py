"""Copies entries, with their corpora and results, into another store or format."""

import logging
from dataclasses import replace

from featstore.errors import ConflictError, DamageError, NotFoundError, SettingError, listed
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import EntryChoice, matching_names, read_entry_name, read_plan
from featstore.storage.options import WriteOptions
from featstore.storage.records import Record
from featstore.storage.results import (
    FILES,
    all_results,
    entries_of,
    load_file,
    load_result,
    save_result_files,
)
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import CorpusUpdate
from featstore.storage.writing.entries import write_entry
from featstore.storage.writing.requests import EntryRequest, ModelInfo, writable
from featstore.wording import format_layers

log = logging.getLogger(__name__)


def copy_entries(
    source: Layout,
    target: Layout,
    choice: EntryChoice,
    layers: list[int] | None,
    model_name: str | None,
    options: WriteOptions,
) -> list[Record]:
    """A row for each entry. The dtype and meta of `options` give way to each original's."""
    # Results go into the store itself, whatever $FEATSTORE_RESULTS says.
    target = replace(writable(target, options.format), own_results=None)
    entries = _chosen(source, choice, layers)
    for kind, new_name in (("model", model_name), ("corpus", options.corpus_name)):
        if new_name is not None and len({getattr(entry.name, kind) for entry in entries}) > 1:
            raise SettingError(f"--{kind}-name renames one {kind}. Choose it with --{kind}.")
    rows = [_copy(entry, chosen, target, model_name, options) for entry, chosen in entries.items()]
    copied = _copy_results(source, target, entries)
    return [row | {"results": copied[entry.id]} for row, entry in zip(rows, entries, strict=True)]


def _chosen(
    source: Layout, choice: EntryChoice, layers: list[int] | None
) -> dict[OpenEntry, list[int]]:
    """With the layers of each."""
    entries = {}
    for name in matching_names(source, choice):
        if name.pending:
            unfinished = format_layers(name.pending.layers)
            log.warning(
                "Layers %s of %s are unfinished, and that build is not copied.", unfinished, name
            )
        if name.entry:
            entry = OpenEntry(source, name)
            for layer in layers or ():
                entry.layer(layer)
            entries[entry] = layers or list(entry.layers)
    if not entries:
        raise NotFoundError(f"{source} has nothing finished to copy. See featstore ls.")
    return entries


def _copy(
    entry: OpenEntry, layers: list[int], target: Layout, model: str | None, options: WriteOptions
) -> Record:
    name, plan, stored, format = entry.name, entry.plan(), entry.corpus, options.format
    model = name.model if model is None else model
    record = replace(stored.record, name=options.corpus_name or name.corpus)
    # A bucket takes only Zarr. A folder keeps the format that it has, else the original's.
    if not (format or read_entry_name(target, replace(name, model=model, corpus=record.name))):
        original = entry.layers[layers[0]].generation.format
        format = "zarr" if target.usual_format(None) == "zarr" else original
    options = replace(options, format=format, dtype=plan.fingerprint["dtype"], meta=name.meta)
    corpus = Corpus(stored.folder, record, entry.layout.table)
    request = EntryRequest(
        model, options, corpus, plan.fingerprint, layers, scores=name.scores, original=entry
    )
    _refuse_loss(entry, layers, target, request)
    info = ModelInfo(plan.widths, plan.description, plan.audit, plan.rows, entry.own_tables())
    with write_entry(target, request, info) as writer:
        copied = writer.copied_bytes
    names = name.parts | {"model": model, "corpus": record.name}
    return names | {"layers": layers, "words": writer.row_count, "copied_bytes": copied}


def _refuse_loss(
    entry: OpenEntry, layers: list[int], target: Layout, request: EntryRequest
) -> None:
    """A build may correct labels unasked. Of two stores, nothing tells which is the newer."""
    if (plan := read_plan(target, entry.id)) and plan.part_rows != entry.plan().part_rows:
        raise ConflictError(
            f"{target} holds {entry.name} in parts of another size. Remove it there first."
        )
    if request.options.overwrite:
        return
    update = CorpusUpdate(target, request.corpus, is_copy=True)
    differences = [f"labels for {column}" for column in update.changed_labels]
    if update.old and update.old.splits != update.new.splits:
        differences.append("splits")
    name = read_entry_name(target, request.name)
    if name and name.entry and name.entry.id == entry.id:
        meta = entry.name.meta.items()
        differences += [
            f"--meta {key}" for key, value in meta if name.meta.get(key, value) != value
        ]
        shared = (layer for layer in layers if layer in name.entry.layers)
        if other := [
            n for n in shared if name.entry.layers[n].checksum != entry.layers[n].checksum
        ]:
            differences.append(f"values in layer {format_layers(other)}")
    if differences:
        raise ConflictError(
            f"For {entry.name}, {target} has other {listed(differences)}. Replace them with "
            "--overwrite, or keep both with a new --model-name or --corpus-name."
        )


def _copy_results(
    source: Layout, target: Layout, entries: dict[OpenEntry, list[int]]
) -> dict[str, int]:
    """How many were new, by entry."""
    layers: dict[str, set[int]] = {entry.id: set() for entry in entries}
    for entry, chosen in entries.items():
        layers[entry.id].update(chosen)
    counts = dict.fromkeys(layers, 0)
    for record in all_results(source, _leave_out).values():
        key = record["key"]
        copied = [layers[entry] for entry in entries_of(record) if entry in layers]
        is_wanted = copied and all(each.issuperset(key["layers"]) for each in copied)
        if is_wanted and not load_result(target, record["id"]):
            try:
                files = {name: load_file(source, record["id"], name) for name in FILES}
            except DamageError as error:
                _leave_out(error)
                continue
            if save_result_files(target, record, files):
                if not load_result(target, record["id"]):
                    raise DamageError.at(target.results / record["id"], advice="Copy it again.")
                counts[min(entries_of(record) & counts.keys(), key=key["entry"].__ne__)] += 1
    return counts


def _leave_out(error: DamageError) -> None:
    log.warning("A result is left out: %s", error)
