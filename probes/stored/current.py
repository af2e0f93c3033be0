"""Which entries are still what a stored result was made from."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress

from featstore.errors import DamageError, FeatstoreError
from featstore.fingerprints import canonical
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names
from featstore.storage.records import Record
from probes.grouping import grouped
from probes.parsing import Layers
from probes.running.entries import Entries
from probes.running.jobs import data_key
from probes.tasks.spec import TaskSpec

EntriesById = dict[str, list[OpenEntry]]
"""One entry may have several names."""


def entries_by_id(layout: Layout, *, skip_damaged: bool) -> EntriesById:
    opener, entries = Entries(layout), EntriesById()
    for name in all_entry_names(layout, skip_damaged=skip_damaged):
        with suppress(DamageError) if skip_damaged else nullcontext():
            if name.entry:
                entries.setdefault(name.entry.id, []).append(opener.open(name))
    return entries


def still_having(
    entries: EntriesById, layers: Layers, spec: TaskSpec, key: Record
) -> Iterator[OpenEntry]:
    for entry in entries.get(key["entry"], []):
        try:
            if data_key(entry, layers, spec).items() <= key.items():
                yield entry
        except FeatstoreError:  # This name lacks one of the layers.
            continue


def latest(records: Iterable[Record]) -> list[Record]:
    """Of those that answer one question, the one by the highest version of its algorithm."""

    def question(record: Record) -> bytes:
        key = record["key"] | {"algorithm": None, "weights": None}
        return canonical(key | {"ranking": key.get("ranking", [])[:1]})

    def version(record: Record) -> list[object]:
        return [record["key"]["algorithm"], *record["key"].get("ranking", [])]

    return [
        record
        for same in grouped(records, question)
        for record in same
        if version(record) == max(map(version, same))
    ]
