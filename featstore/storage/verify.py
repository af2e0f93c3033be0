"""Reads a whole store, or some entries, and lists what is damaged, each with its repair.

A repair drops what is damaged, so that the next build or probe makes it again.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from featstore import progress
from featstore.errors import DamageError, NotFoundError, StoreError
from featstore.storage.layout import Layout
from featstore.storage.names import (
    NAME_FILES,
    UNNAMED,
    EntryChoice,
    all_entry_names,
    among,
    corpus_name_at,
    entry_name_at,
    layers_on_disk,
    plan_path,
    read_corpus_name,
    read_entry_name,
    read_plan,
    write_corpus_name,
    write_entry_name,
)
from featstore.storage.parts import GENERATION, Parts, read_generation
from featstore.storage.paths import StorePath, lies_in, matching, write_mark
from featstore.storage.records import Entry, EntryName, Layer, Pending, Record, read_record
from featstore.storage.results import RECORD, check_result, entries_of, result_at, result_records
from featstore.storage.row_table import Corpus
from featstore.storage.tables import Table

COLUMNS = (
    *("kind", "model", "corpus", "rows", "site", "layer", "part"),
    *("path", "problem", "repaired", "then"),
)

_BUILD_AGAIN = "Run the build or import again."
_REUSED = f"{_BUILD_AGAIN} Stored layers are reused."
_ENTRY_NAME_LOST = f"{_REUSED} Its --meta is lost, so give that again."
_CORPUS_NAME_LOST = f"{_REUSED} Whatever featstore label added or corrected must be added again."
_BUSY = "An entry that is being built was left as it is. Repair again when that build has ended."

Steps = list[Callable[[], object]]


class Owner(NamedTuple):
    """As far as it is known."""

    model: str | None = None
    corpus: str | None = None
    rows: str | None = None
    site: str | None = None
    layer: int | None = None
    part: int | None = None


@dataclass(frozen=True)
class Damage:
    kind: str
    path: StorePath
    problem: str
    repair: Steps = field(repr=False)
    """Empty if there is nothing to drop."""
    then: str = _BUILD_AGAIN
    """What is left to do after the repair. Empty if that restores everything."""
    owner: Owner = field(default_factory=Owner)


def _dropping(path: StorePath) -> Steps:
    """Also behind a link, since builds write through one, and would trust the file."""
    return [partial(path.unlink, missing_ok=True)] if path.exists() else []


def _problem_of(path: StorePath, read: Callable[[], object]) -> str | None:
    """What is wrong with a file that should be there, if `read` shows anything."""
    try:
        if path.exists():
            read()
            return None
    except DamageError as error:
        if path.exists():
            return "is empty" if path.is_file() and not path.stat().st_size else error.problem
    return "is missing"


@dataclass
class Findings:
    names: list[EntryName]
    """Those that were checked."""
    unnamed: list[StorePath] = field(default_factory=list)
    """Entries that a repair kept without a name."""
    found: dict[StorePath, Damage] = field(default_factory=dict)
    repaired: set[StorePath] = field(default_factory=set)

    @property
    def damage(self) -> list[Record]:
        """With the keys of COLUMNS."""
        return [
            {"kind": each.kind, **each.owner._asdict(), "path": str(path), "problem": each.problem}
            | {"repaired": path in self.repaired, "then": each.then or None}
            for path, each in self.found.items()
        ]


def verify(layout: Layout, choice: EntryChoice, repair: bool) -> Findings:
    """Unless there is something to repair, nothing is written, not even a lock."""
    if not layout.entry_names.is_dir() and not layout.marker.exists():
        layout.require()
    names, whole_store = _chosen(layout, choice), choice == EntryChoice()
    findings = Findings(names)
    examine = partial(_examine, layout, findings, repair)
    examine(partial(_check_marker, layout))
    layers = (layer for name in names for layer in name.layers.values())
    size = sum(layer.generation.rows * layer.generation.row_bytes for layer in layers)
    with progress.track("Verifying", size, "bytes") as bar:
        for name in names:
            locks = {name.key, *(s.id for s in name.states)}
            examine(partial(_check_current_entry, layout, name, bar), locks)
    examine(partial(_check_names, layout))
    if whole_store:
        examine(partial(_check_unnamed, layout))
    if whole_store or repair:
        findings.unnamed = [path.parent for path in matching(layout.root, f"features/*/{UNNAMED}")]
        for folder in findings.unnamed:
            examine(partial(_check_unnamed_entry, layout, folder.name), [folder.name])
    ids = {state.id for name in names for state in name.states}
    examine(partial(_check_results, layout, None if whole_store else ids))
    return findings


def _chosen(layout: Layout, choice: EntryChoice) -> list[EntryName]:
    try:
        return among(layout, all_entry_names(layout, skip_damaged=True), choice)
    except NotFoundError:
        if _has_damaged_name(layout):
            return []
        raise


def _examine(
    layout: Layout,
    findings: Findings,
    repair: bool,
    check: Callable[[], Iterable[Damage]],
    build_locks: Iterable[str] = (),
) -> None:
    def unseen() -> dict[StorePath, Damage]:
        return {damage.path: damage for damage in check() if damage.path not in findings.found}

    if not (new := unseen()) or not repair:
        findings.found |= new
        return
    with ExitStack() as stack:
        if not all(stack.enter_context(layout.lock_if_free(key)) for key in build_locks):
            findings.found |= {path: replace(damage, then=_BUSY) for path, damage in new.items()}
            return
        # Again, now that no build can change it, and because one repair may uncover more damage.
        while new := unseen():
            for damage in new.values():
                _repair(layout, damage)
            findings.found |= new
            findings.repaired |= new.keys()
            if not any(damage.kind == "metadata" for damage in new.values()):
                break


def _repair(layout: Layout, damage: Damage) -> None:
    if damage.repair:
        is_own = layout.own_results and lies_in(damage.path, layout.own_results)
        with layout.results_lock() if is_own else layout.names_lock():
            for step in damage.repair:
                step()


def _check_current_entry(layout: Layout, listed: EntryName, bar: progress.Bar) -> list[Damage]:
    """What is removed or replaced while it is checked is not damaged, so it is checked anew."""
    current = partial(read_entry_name, layout, listed)
    while name := current():
        try:
            found = list(_check_entry(layout, name, bar))
        except StoreError:
            if name == current():
                raise
        else:
            if not found or name == current():
                return found
    return []


def _check_entry(layout: Layout, name: EntryName, bar: progress.Bar) -> Iterator[Damage]:
    owner, entry, pending = (
        Owner(name.model, name.corpus, name.rows, name.site),
        name.entry,
        name.pending,
    )
    if entry:
        yield from _check_plan(layout, entry.id, owner, finished=True)
        yield from _check_corpus(layout, name.corpus, entry)
        for number in entry.layers:
            yield from _check_finished(layout, name, number, bar)
    if pending:
        yield from _check_plan(layout, pending.id, owner, finished=False)
        for number in pending.layers:
            folder, finished = layout.layer(pending.id, number), name.layers.get(number)
            yield from _check_unfinished(folder, owner._replace(layer=number), finished)


def _check_unnamed_entry(layout: Layout, entry_id: str) -> Iterator[Damage]:
    yield from _check_plan(layout, entry_id, Owner(), finished=False)
    for number in layers_on_disk(layout, entry_id):
        yield from _check_unfinished(layout.layer(entry_id, number), Owner(layer=number))


def _check_marker(layout: Layout) -> Iterator[Damage]:
    if problem := _problem_of(layout.marker, partial(read_record, layout.marker)):
        yield Damage("record", layout.marker, problem, [layout.write_marker], "")


def _check_names(layout: Layout) -> Iterator[Damage]:
    for folder, read, then in (
        (layout.entry_names, entry_name_at, _ENTRY_NAME_LOST),
        (layout.corpus_names, corpus_name_at, _CORPUS_NAME_LOST),
    ):
        for path in matching(folder, NAME_FILES):
            if (problem := _problem_of(path, partial(read, layout, path))) and path.exists():
                yield Damage("name", path, problem, [partial(_drop_name, layout, path)], then)


def _check_unnamed(layout: Layout) -> Iterator[Damage]:
    """Layers whose name is lost. They are kept, since a build can name them again."""
    for folder in _unnamed(layout) if not _has_damaged_name(layout) else []:
        keep = partial(write_mark, folder / UNNAMED)
        yield Damage("name", folder, "has lost its name", [keep], _ENTRY_NAME_LOST)


def _check_plan(layout: Layout, entry_id: str, owner: Owner, *, finished: bool) -> Iterator[Damage]:
    path = plan_path(layout, entry_id)
    if problem := _problem_of(path, partial(read_plan, layout, entry_id)):
        # A build that has only begun has no plan yet.
        if path.exists() or finished:
            yield Damage("record", path, problem, _dropping(path), _REUSED, owner)
    elif finished and (plan := read_plan(layout, entry_id)):
        for table in plan.tables:
            yield from _check_table(Table(layout.entry(entry_id), table), owner)


def _check_corpus(layout: Layout, name: str, entry: Entry) -> Iterator[Damage]:
    path, owner = layout.corpus_name(name, entry.words_id), Owner(corpus=name)
    if problem := _problem_of(path, partial(corpus_name_at, layout, path)):
        yield Damage("name", path, problem, _dropping(path), _CORPUS_NAME_LOST, owner)
    elif record := corpus_name_at(layout, path):
        corpus = Corpus.stored(layout, record)
        columns = {table: column for column, table in record.labels.items()}
        for table in corpus.tables:
            for damage in _check_table(table, owner):
                column = columns.get(table.name)
                if column in (*record.added, *record.corrected):
                    forget = partial(_drop_label, layout, name, entry.words_id, column)
                    then = f"Add {column} again with featstore label."
                    damage = replace(damage, repair=[forget, *damage.repair], then=then)
                elif column:
                    damage = replace(damage, then=f"{_REUSED} Its files must have {column}.")
                yield damage


def _check_results(layout: Layout, entries: Collection[str] | None) -> Iterator[Damage]:
    """With `entries`, only the results of those, and any whose record does not say."""
    for folder in (record.parent for record in result_records(layout)):
        problem = _problem_of(path := folder / RECORD, partial(result_at, layout, path))
        record = None if problem else result_at(layout, path)
        if record and (entries is None or not entries_of(record).isdisjoint(entries)):
            for name in record["files"]:
                path = folder / name
                if problem := _problem_of(path, partial(check_result, layout, folder, name)):
                    break
        # Without its record, it is a result that was not finished, or has been removed.
        if problem and (folder / RECORD).exists():
            drop: Steps = [*_dropping(folder / RECORD), partial(layout.delete, folder)]
            yield Damage("result", path, problem, drop, "Run its probe again.")


def _check_table(table: Table, owner: Owner) -> Iterator[Damage]:
    path = table.record_path
    problem = _problem_of(path, partial(read_record, path))
    if not problem or not table.path.exists():
        problem = _problem_of(path := table.path, table.verify)
    if problem:
        yield Damage("table", path, problem, _dropping(path), _REUSED, owner)


def _drop_label(layout: Layout, name: str, words_id: str, column: str | None) -> None:
    """No build brings back a column that `label` added, so it must not keep the rest unreadable."""
    if record := read_corpus_name(layout, name, words_id):
        labels = {key: value for key, value in record.labels.items() if key != column}
        added = [each for each in record.added if each != column]
        write_corpus_name(layout, replace(record, labels=labels, added=added))


def _drop_name(layout: Layout, path: StorePath) -> None:
    if path.parent == layout.entry_names:
        for folder in _unnamed(layout):
            write_mark(folder / UNNAMED)
    path.unlink(missing_ok=True)


def _has_damaged_name(layout: Layout) -> bool:
    return any(damage.path.parent == layout.entry_names for damage in _check_names(layout))


def _unnamed(layout: Layout) -> list[StorePath]:
    # In this order: a build names before it writes, and a removal marks before it drops a name.
    folders = [path.parent for path in matching(layout.root, "features/*/entry.json")]
    names = all_entry_names(layout, skip_damaged=True)
    known = {state.id for name in names for state in name.states}
    known |= {mark.name.partition("-")[0] for mark in layout.garbage_marks.glob("*")}
    return [f for f in folders if f.name not in known and f.exists() and not (f / UNNAMED).exists()]


def _check_finished(
    layout: Layout, name: EntryName, number: int, bar: progress.Bar
) -> Iterator[Damage]:
    layer, parts = name.layers[number], layout.parts(name, number)
    owner, record = (
        Owner(name.model, name.corpus, name.rows, name.site, number),
        parts.folder / GENERATION,
    )
    # begin stamps a generation of an earlier release, for the build to know it without a name.
    unfinish: Steps = [parts.begin, partial(_unfinish, layout, layer.generation.id, number)]
    if problem := _problem_of(record, partial(read_generation, parts.folder)):
        yield Damage("record", record, problem, [parts.begin], "", owner)
    if (path := parts.backend.damaged_metadata()) is not None:
        problem = "is damaged" if path.exists() else "is missing"
        restore: Steps = [parts.backend.create, parts.backend.finish]
        yield Damage("metadata", path, problem, restore, "", owner)
    whole = True
    for part in layer.generation.parts:
        for damage in _check_part(parts, part, owner):
            yield replace(damage, repair=unfinish + damage.repair) if whole else damage
            whole = False
        bar.advance(len(layer.generation.rows_of(part)) * layer.generation.row_bytes)
    if whole and parts.checksum() != layer.checksum:
        problem = "holds other values than when it was finished"
        yield Damage("layer", parts.folder, problem, unfinish, owner=owner)


def _check_unfinished(
    layer: StorePath, owner: Owner, finished: Layer | None = None
) -> Iterator[Damage]:
    """The parts that a build has written so far, which the next one would trust."""
    for record in matching(layer, f"*/{GENERATION}"):
        folder = record.parent
        if finished and finished.generation.id == folder.name:
            continue
        if (problem := _problem_of(record, partial(read_generation, folder))) and record.exists():
            yield Damage("record", record, problem, _dropping(record), owner=owner)
        elif generation := read_generation(folder):
            parts = Parts(folder, generation)
            for part in sorted(set(generation.parts) - set(parts.missing())):
                yield from _check_part(parts, part, owner)


def _check_part(parts: Parts, part: int, owner: Owner) -> Iterator[Damage]:
    record, data = parts.record_path(part), parts.backend.part_path(part)
    for path, check in ((record, parts.checksums), (data, parts.verify)):
        if problem := _problem_of(path, partial(check, part)):
            drop = _dropping(record) + _dropping(data)
            yield Damage("part", path, problem, drop, owner=owner._replace(part=part))
            return


def _unfinish(layout: Layout, generation: str, number: int) -> None:
    """Under every name that has it, the layer shows as unfinished until a build completes it."""
    for name in all_entry_names(layout, skip_damaged=True):
        entry, layer = name.entry, name.layers.get(number)
        if entry is None or layer is None or layer.generation.id != generation:
            continue
        pending = name.pending or Pending(entry.id, entry.words_id, layer.generation.format, [])
        # A name has room for one unfinished build. If that is an --overwrite, reading the layer
        # goes on to fail on its missing part.
        if pending.id == entry.id:
            pending = replace(pending, layers=sorted({*pending.layers, number}))
            write_entry_name(layout, replace(name, entry=entry.without([number]), pending=pending))
