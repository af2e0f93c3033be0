"""Verify: reads a whole store, or some entries, and lists or repairs what is damaged."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from featstore import progress
from featstore.checking import records
from featstore.checking.damage import Damage
from featstore.checking.layers import check_finished, check_unfinished
from featstore.errors import ConflictError, StoreError
from featstore.reading.catalog import among
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, all_entry_names, read_entry_name
from featstore.storage.records import Record


class Verdict(NamedTuple):
    names: list[EntryName]
    """Those that were checked."""
    damage: list[Record]


def verify(layout: Layout, model: str | None, corpus: str | None, repair: bool) -> Verdict:
    """Without `repair` nothing is written, not even a lock."""
    if not layout.entry_names.is_dir() and not layout.marker.exists():
        layout.require()
    names = among(layout, all_entry_names(layout, skip_damaged=True), model, corpus)
    found: dict[Path, Damage] = {}
    for group in _all_damage(layout, names, (model, corpus) == (None, None), repair):
        new = {damage.path: damage for damage in group if damage.path not in found}
        if repair and new:
            with layout.names_lock():
                for damage in new.values():
                    damage.repair()
        found |= new
    return Verdict(names, [_row(damage, repair) for damage in found.values()])


def _all_damage(
    layout: Layout, names: list[EntryName], whole_store: bool, repair: bool
) -> Iterator[Iterable[Damage]]:
    """In groups. To repair, no build can touch an entry while its group is out."""
    yield records.check_marker(layout)
    layers = (layer for name in names if name.entry for layer in name.entry.layers.values())
    size = sum(layer.generation.rows * layer.generation.row_bytes for layer in layers)
    with progress.track("Verifying", size, "bytes") as bar:
        for listed in names:
            with _to_ourselves(layout, listed) if repair else nullcontext():
                yield _of_present_entry(layout, listed, bar)
    yield records.check_names(layout)
    if whole_store:
        yield records.check_unnamed(layout)
    ids = {state.id for name in names for state in name.states}
    yield records.check_results(layout, None if whole_store else ids)


def _of_present_entry(layout: Layout, listed: EntryName, bar: progress.Bar) -> list[Damage]:
    """What is removed or replaced while it is checked is not damaged, so it is checked anew."""
    current = partial(read_entry_name, layout, listed.model, listed.corpus)
    while name := current():
        try:
            found = list(_of_entry(layout, name, bar))
        except StoreError:
            if name == current():
                raise
        else:
            if not found or name == current():
                return found
    return []


def _of_entry(layout: Layout, name: EntryName, bar: progress.Bar) -> Iterator[Damage]:
    for entry_id in dict.fromkeys(state.id for state in name.states):
        yield from records.check_plan(layout, name, entry_id)
    if name.entry:
        yield from records.check_corpus(layout, name.corpus, name.entry)
        for number, layer in name.entry.layers.items():
            yield from check_finished(layout, name, number, layer, bar)
    for number in name.pending.layers if name.pending else []:
        yield from check_unfinished(layout, name, number)


@contextmanager
def _to_ourselves(layout: Layout, name: EntryName) -> Iterator[None]:
    keys = {layout.entry_name(name.model, name.corpus).stem, *(state.id for state in name.states)}
    with ExitStack() as stack:
        if not all(stack.enter_context(layout.lock_if_free(key)) for key in keys):
            raise ConflictError(f"{name} is being built. Repair when that build has ended.")
        yield


def _row(damage: Damage, repaired: bool) -> Record:
    return {
        "kind": damage.kind,
        **damage.owner._asdict(),
        "path": str(damage.path),
        "problem": damage.problem,
        "repaired": repaired,
        "then": damage.then or None,
    }
