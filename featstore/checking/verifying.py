"""Verify: reads a whole store, or some entries, and lists or repairs what is damaged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from featstore import progress
from featstore.checking import records
from featstore.checking.damage import Damage, Owner
from featstore.checking.layers import check_finished, check_unfinished
from featstore.errors import NotFoundError, StoreError
from featstore.reading.catalog import among
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, all_entry_names, read_entry_name
from featstore.storage.places import StorePath, lies_in, matching
from featstore.storage.plans import UNNAMED, layers_on_disk
from featstore.storage.records import Record

_BUSY = "An entry that is being built was left as it is. Repair again when that build has ended."


@dataclass
class Verdict:
    names: list[EntryName]
    """Those that were checked."""
    unnamed: list[StorePath] = field(default_factory=list)
    """Entries that a repair kept without a name."""
    found: dict[StorePath, Damage] = field(default_factory=dict)
    repaired: set[StorePath] = field(default_factory=set)

    @property
    def damage(self) -> list[Record]:
        return [_row(damage, path in self.repaired) for path, damage in self.found.items()]


def verify(layout: Layout, model: str | None, corpus: str | None, repair: bool) -> Verdict:
    """Unless there is something to repair, nothing is written, not even a lock."""
    if not layout.entry_names.is_dir() and not layout.marker.exists():
        layout.require()
    names, whole_store = _chosen(layout, model, corpus), (model, corpus) == (None, None)
    verdict = Verdict(names)
    examine = partial(_examine, layout, verdict, repair)
    examine(partial(records.check_marker, layout))
    layers = (layer for name in names if name.entry for layer in name.entry.layers.values())
    size = sum(layer.generation.rows * layer.generation.row_bytes for layer in layers)
    with progress.track("Verifying", size, "bytes") as bar:
        for name in names:
            locks = {layout.entry_name(name.model, name.corpus).stem, *(s.id for s in name.states)}
            examine(partial(_of_present_entry, layout, name, bar), locks)
    examine(partial(records.check_names, layout))
    if whole_store:
        examine(partial(records.check_unnamed, layout))
    if whole_store or repair:
        verdict.unnamed = [path.parent for path in matching(layout.root, f"features/*/{UNNAMED}")]
        for folder in verdict.unnamed:
            examine(partial(_of_unnamed_entry, layout, folder.name), [folder.name])
    ids = {state.id for name in names for state in name.states}
    examine(partial(records.check_results, layout, None if whole_store else ids))
    return verdict


def _chosen(layout: Layout, model: str | None, corpus: str | None) -> list[EntryName]:
    try:
        return among(layout, all_entry_names(layout, skip_damaged=True), model, corpus)
    except NotFoundError:
        if records.has_damaged_name(layout):
            return []
        raise


def _examine(
    layout: Layout,
    verdict: Verdict,
    repair: bool,
    check: Callable[[], Iterable[Damage]],
    build_locks: Iterable[str] = (),
) -> None:
    def unseen() -> dict[StorePath, Damage]:
        return {damage.path: damage for damage in check() if damage.path not in verdict.found}

    if not (new := unseen()) or not repair:
        verdict.found |= new
        return
    with ExitStack() as stack:
        if not all(stack.enter_context(layout.lock_if_free(key)) for key in build_locks):
            verdict.found |= {path: replace(damage, then=_BUSY) for path, damage in new.items()}
            return
        # Again, now that no build can change it, and because one repair may uncover more damage.
        while new := unseen():
            for damage in new.values():
                _repair(layout, damage)
            verdict.found |= new
            verdict.repaired |= new.keys()
            if not any(damage.kind == "metadata" for damage in new.values()):
                break


def _repair(layout: Layout, damage: Damage) -> None:
    if damage.repair:
        is_own = layout.own_results and lies_in(damage.path, layout.own_results)
        with layout.results_lock() if is_own else layout.names_lock():
            damage.repair()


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
    owner, entry, pending = Owner(name.model, name.corpus), name.entry, name.pending
    if entry:
        yield from records.check_plan(layout, entry.id, owner, finished=True)
        yield from records.check_corpus(layout, name.corpus, entry)
        for number, layer in entry.layers.items():
            yield from check_finished(layout, name, number, layer, bar)
    if pending:
        yield from records.check_plan(layout, pending.id, owner, finished=False)
        for number in pending.layers:
            folder = layout.layer(pending.id, number)
            finished = entry.layers.get(number) if entry else None
            yield from check_unfinished(folder, owner._replace(layer=number), finished)


def _of_unnamed_entry(layout: Layout, entry_id: str) -> Iterator[Damage]:
    yield from records.check_plan(layout, entry_id, Owner(), finished=False)
    for number in layers_on_disk(layout, entry_id):
        yield from check_unfinished(layout.layer(entry_id, number), Owner(layer=number))


def _row(damage: Damage, repaired: bool) -> Record:
    return {
        "kind": damage.kind,
        **damage.owner._asdict(),
        "path": str(damage.path),
        "problem": damage.problem,
        "repaired": repaired,
        "then": damage.then or None,
    }
