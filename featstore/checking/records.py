"""Checks all but the layers: names, tables, plans and results."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from featstore.checking.damage import BUILD_AGAIN, Damage, Owner, dropping, in_turn, problem_of
from featstore.corpora.corpus import Corpus
from featstore.storage.layout import Layout
from featstore.storage.names import (
    NAME_FILES,
    Entry,
    all_entry_names,
    corpus_name_at,
    entry_name_at,
    read_corpus_name,
    write_corpus_name,
)
from featstore.storage.places import StorePath, matching, write_mark
from featstore.storage.plans import UNNAMED, plan_path, read_plan
from featstore.storage.records import read_record
from featstore.storage.results import RECORD, check_result, entries_of, read_result, result_records
from featstore.storage.tables import Table

_REUSED = f"{BUILD_AGAIN} Stored layers are reused."
_ENTRY_NAME_LOST = f"{_REUSED} Its --meta is lost, so give that again."
_CORPUS_NAME_LOST = f"{_REUSED} Whatever featstore label added or corrected must be added again."


def check_marker(layout: Layout) -> Iterator[Damage]:
    if problem := problem_of(layout.marker, partial(read_record, layout.marker)):
        yield Damage("record", layout.marker, problem, layout.write_marker, "")


def check_names(layout: Layout) -> Iterator[Damage]:
    for folder, read, then in (
        (layout.entry_names, entry_name_at, _ENTRY_NAME_LOST),
        (layout.corpus_names, corpus_name_at, _CORPUS_NAME_LOST),
    ):
        for path in matching(folder, NAME_FILES):
            if (problem := problem_of(path, partial(read, layout, path))) and path.exists():
                yield Damage("name", path, problem, partial(_drop_name, layout, path), then)


def check_unnamed(layout: Layout) -> Iterator[Damage]:
    """Layers whose name is lost. They are kept, since a build can name them again."""
    for folder in _unnamed(layout) if not has_damaged_name(layout) else []:
        yield Damage(
            "name",
            folder,
            "has lost its name",
            partial(write_mark, folder / UNNAMED),
            _ENTRY_NAME_LOST,
        )


def check_plan(layout: Layout, entry_id: str, owner: Owner, *, finished: bool) -> Iterator[Damage]:
    path = plan_path(layout, entry_id)
    if problem := problem_of(path, partial(read_plan, layout, entry_id)):
        # A build that has only begun has no plan yet.
        if path.exists() or finished:
            yield Damage("record", path, problem, dropping(path), _REUSED, owner)
    elif finished and (plan := read_plan(layout, entry_id)) and plan.vocabulary_table:
        yield from _check_table(Table(layout.entry(entry_id), plan.vocabulary_table), owner)


def check_corpus(layout: Layout, name: str, entry: Entry) -> Iterator[Damage]:
    path, owner = layout.corpus_name(name, entry.words_id), Owner(corpus=name)
    if problem := problem_of(path, partial(corpus_name_at, layout, path)):
        yield Damage("name", path, problem, dropping(path), _CORPUS_NAME_LOST, owner)
    elif record := corpus_name_at(layout, path):
        corpus = Corpus.stored(layout, record)
        columns = {table: column for column, table in record.labels.items()}
        for table in corpus.tables:
            for damage in _check_table(table, owner):
                column = columns.get(table.name)
                if column in (*record.added, *record.corrected):
                    forget = partial(_drop_label, layout, name, entry.words_id, column)
                    then = f"Add {column} again with featstore label."
                    damage = replace(
                        damage, repair=partial(in_turn, forget, damage.repair), then=then
                    )
                elif column:
                    damage = replace(damage, then=f"{_REUSED} Its files must have {column}.")
                yield damage


def check_results(layout: Layout, entries: Collection[str] | None) -> Iterator[Damage]:
    """With `entries`, only the results of those, and any whose record does not say."""
    for folder in (record.parent for record in result_records(layout)):
        path = folder / RECORD
        problem = problem_of(path, partial(read_result, layout, folder))
        record = None if problem else read_result(layout, folder)
        if record and (entries is None or not entries_of(record).isdisjoint(entries)):
            for name in record["files"]:
                path = folder / name
                if problem := problem_of(path, partial(check_result, layout, folder, name)):
                    break
        # Without its record, it is a result that was not finished, or has been removed.
        if problem and (folder / RECORD).exists():
            drop = partial(in_turn, dropping(folder / RECORD), partial(layout.delete, folder))
            yield Damage("result", path, problem, drop, "Run its probe again.")


def _check_table(table: Table, owner: Owner) -> Iterator[Damage]:
    path = table.record_path
    problem = problem_of(path, partial(read_record, path))
    if not problem or not table.path.exists():
        problem = problem_of(path := table.path, table.verify)
    if problem:
        yield Damage("table", path, problem, dropping(path), _REUSED, owner)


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


def has_damaged_name(layout: Layout) -> bool:
    return any(damage.path.parent == layout.entry_names for damage in check_names(layout))


def _unnamed(layout: Layout) -> list[StorePath]:
    # In this order: a build names before it writes, and a removal marks before it drops a name.
    folders = [path.parent for path in matching(layout.root, "features/*/entry.json")]
    names = all_entry_names(layout, skip_damaged=True)
    known = {state.id for name in names for state in name.states}
    known |= {mark.name.partition("-")[0] for mark in layout.suspects.glob("*")}
    return [f for f in folders if f.name not in known and f.exists() and not (f / UNNAMED).exists()]
