"""Removes layers from their names, and deletes the data that no name points at any more.

Whoever is about to drop a reference first marks its data as a candidate. So a kill leaves the
mark for the next run, and data that was never marked is never deleted, even if names are lost.
"""

import logging
import re
from collections import defaultdict
from dataclasses import replace

from featstore.errors import ConflictError, DamageError, NotFoundError
from featstore.storage.index import Index
from featstore.storage.layout import Layout
from featstore.storage.names import corpus_names, names_of, read_entry_name, write_entry_name
from featstore.storage.paths import StorePath, matching, write_mark
from featstore.storage.records import Entry, EntryName, Pending
from featstore.storage.results import drop_results
from featstore.wording import format_layers

log = logging.getLogger(__name__)


_MARK = re.compile(r"([0-9a-f]+)-([0-9a-f]+)-([0-9]+)")


def remove_layers(layout: Layout, chosen: EntryName, layers: list[int] | None) -> list[int]:
    """With their results. Returns the layers removed. None means all, finished or not."""
    with layout.lock_if_free(chosen.key) as free:
        if not free:
            raise ConflictError(f"{chosen} is being built. Stop that build first.")
        with layout.names_lock():
            name = read_entry_name(layout, chosen)
            if name is None:
                raise NotFoundError(f"{chosen} was removed already.")
            held = sorted({layer for state in name.states for layer in state.layers})
            layers = held if layers is None else layers
            if absent := set(layers) - set(held):
                raise NotFoundError(
                    f"{name} has no layer {format_layers(absent)} (stored: "
                    f"{format_layers(held)}). Nothing was removed."
                )
            entry = name.entry and name.entry.without(layers)
            pending = name.pending and name.pending.without(layers)
            for state in name.states:
                mark_candidate(layout, state)
            write_entry_name(layout, replace(name, entry=entry, pending=pending))
    collect_garbage(layout)
    return layers


def mark_candidate(layout: Layout, state: Entry | Pending) -> None:
    for layer in state.layers:
        write_mark(layout.garbage_marks / f"{state.id}-{state.words_id}-{layer}")


def collect_garbage(layout: Layout) -> None:
    if not any(layout.garbage_marks.glob("*")):
        return
    with layout.names_lock():
        marked: dict[tuple[str, str], dict[int, StorePath]] = defaultdict(dict)
        for mark in matching(layout.garbage_marks, "*"):
            if match := _MARK.fullmatch(mark.name):
                marked[match[1], match[2]][int(match[3])] = mark
        try:
            for (entry_id, words_id), marks in marked.items():
                # A running build may be about to publish what no name points at yet.
                with layout.lock_if_free(entry_id) as free:
                    if free:
                        _collect_entry(layout, entry_id, set(marks))
                        _collect_corpus(layout, words_id)
                        for mark in marks.values():
                            mark.unlink()
        except DamageError as error:
            log.warning("Unused data is kept until this is mended: %s", error)


def _collect_entry(layout: Layout, entry_id: str, marked: set[int]) -> None:
    names = list(names_of(layout, entry_id))
    entries = [name.entry for name in names if name.entry and name.entry.id == entry_id]
    pending = [name.pending for name in names if name.pending and name.pending.id == entry_id]
    published = {(n, layer.generation.id) for e in entries for n, layer in e.layers.items()}
    unfinished = {layer for state in pending for layer in state.layers}
    unused = marked - unfinished - {layer for layer, _ in published}
    for layer in marked - unfinished - unused:
        for generation in matching(layout.layer(entry_id, layer), "*"):
            if (layer, generation.name) not in published:
                layout.delete(generation)
    for layer in unused:
        layout.delete(layout.layer(entry_id, layer))
    if not (entries or pending or any(layout.entry(entry_id).glob("[0-9]*"))):
        layout.delete(layout.entry(entry_id))
        Index(layout, layout.entry_names).forget(entry_id)
    drop_results(layout, entry_id, unused)


def _collect_corpus(layout: Layout, words_id: str) -> None:
    unused, is_used = {record.name for record in corpus_names(layout, words_id=words_id)}, False
    for name in names_of(layout, words_id):
        unused, is_used = unused - {name.corpus}, True
        if not unused:  # Every model may have these words, and one proves it.
            return
    for corpus in unused:
        layout.corpus_name(corpus, words_id).unlink()
    if not is_used:
        layout.delete(layout.corpus(words_id))
        Index(layout, layout.entry_names).forget(words_id)
