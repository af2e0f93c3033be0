"""Checks the layers of an entry: every byte of every part."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from featstore import progress
from featstore.checking.damage import Damage, Owner, dropping, in_turn, problem_of
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, Layer, Pending, all_entry_names, write_entry_name
from featstore.storage.parts import GENERATION, Parts, read_generation
from featstore.storage.places import StorePath, matching


def check_finished(
    layout: Layout, name: EntryName, number: int, layer: Layer, bar: progress.Bar
) -> Iterator[Damage]:
    assert name.entry is not None
    parts = layout.parts(name.entry.id, number, layer.generation)
    owner, record = Owner(name.model, name.corpus, number), parts.folder / GENERATION
    # begin stamps a generation of an earlier release, for the build to know it without a name.
    unfinish = partial(
        in_turn, parts.begin, partial(_unfinish, layout, layer.generation.id, number)
    )
    if problem := problem_of(record, partial(read_generation, parts.folder)):
        yield Damage("record", record, problem, parts.begin, "", owner)
    if (path := parts.backend.damaged_metadata()) is not None:
        problem = "is damaged" if path.exists() else "is missing"
        yield Damage("metadata", path, problem, partial(_restore, parts), "", owner)
    whole = True
    for part in layer.generation.parts:
        for damage in _check_part(parts, part, owner):
            yield replace(
                damage, repair=partial(in_turn, unfinish if whole else None, damage.repair)
            )
            whole = False
        bar.advance(len(layer.generation.rows_of(part)) * layer.generation.row_bytes)
    if whole and parts.checksum() != layer.checksum:
        problem = "holds other values than when it was finished"
        yield Damage("layer", parts.folder, problem, unfinish, owner=owner)


def check_unfinished(
    layer: StorePath, owner: Owner, finished: Layer | None = None
) -> Iterator[Damage]:
    """The parts that a build has written so far, which the next one would trust."""
    for record in matching(layer, f"*/{GENERATION}"):
        folder = record.parent
        if finished and finished.generation.id == folder.name:
            continue
        if (problem := problem_of(record, partial(read_generation, folder))) and record.exists():
            yield Damage("record", record, problem, dropping(record), owner=owner)
        elif generation := read_generation(folder):
            parts = Parts(folder, generation)
            for part in sorted(set(generation.parts) - set(parts.missing())):
                yield from _check_part(parts, part, owner)


def _check_part(parts: Parts, part: int, owner: Owner) -> Iterator[Damage]:
    record, data = parts.record_path(part), parts.backend.part_path(part)
    for path, check in ((record, parts.checksums), (data, parts.verify)):
        if problem := problem_of(path, partial(check, part)):
            drop = partial(in_turn, dropping(record), dropping(data))
            yield Damage("part", path, problem, drop, owner=owner._replace(part=part))
            return


def _restore(parts: Parts) -> None:
    parts.backend.create()
    parts.backend.finish()


def _unfinish(layout: Layout, generation: str, number: int) -> None:
    """Under every name that has it, the layer shows as unfinished until a build completes it."""
    for name in all_entry_names(layout, skip_damaged=True):
        entry = name.entry
        layer = entry.layers.get(number) if entry else None
        if entry is None or layer is None or layer.generation.id != generation:
            continue
        pending = name.pending or Pending(entry.id, entry.words_id, layer.generation.format, [])
        # A name has room for one unfinished build. If that is an --overwrite, reading the layer
        # goes on to fail on its missing part.
        if pending.id == entry.id:
            kept = {n: each for n, each in entry.layers.items() if n != number}
            pending = replace(pending, layers=sorted({*pending.layers, number}))
            remaining = replace(entry, layers=kept) if kept else None
            write_entry_name(layout, replace(name, entry=remaining, pending=pending))
