"""One name means one thing: a build that would change that needs `--overwrite`."""

import logging

from featstore.corpora.corpus import Corpus
from featstore.errors import ConflictError, listed
from featstore.fingerprints import fingerprint
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, all_entry_names, corpus_names, read_corpus_name
from featstore.storage.plans import read_plan
from featstore.storage.records import Record
from featstore.writing.corpus_writer import changed_labels

log = logging.getLogger(__name__)

_SETTINGS = ("dtype", "pooling", "input", "window", "seed", "context", "language")
"""The keys of a fingerprint whose values a user chose; the others are hashes."""


def refuse_other_entry(layout: Layout, name: EntryName, made_from: Record) -> None:
    for state in name.states:
        if state.id != fingerprint(made_from):
            plan = read_plan(layout, state.id)
            changes = listed(_changes(plan.fingerprint, made_from)) if plan else "unknown"
            add = ""
            if plan and plan.fingerprint | {"dtype": made_from["dtype"]} == made_from:
                add = f"Add to it with --dtype {plan.fingerprint['dtype']}. "
            unfinished = "" if state is name.entry else "an unfinished build of "
            raise ConflictError(
                f"The store holds {unfinished}{name} already, made differently (changed: "
                f"{changes}). {add}Replace all its layers and results with --overwrite, or keep "
                "both with a new --model-name or --corpus-name."
            )


def refuse_other_words(layout: Layout, corpus: str, words_id: str) -> None:
    """Models are compared by corpus name, so that name must mean the same words."""
    known = corpus_names(layout, corpus)
    if known and all(record.words_id != words_id for record in known):
        raise ConflictError(
            f"The store holds a corpus named {corpus} already, with other words or sentence "
            "boundaries. Keep both with a new --corpus-name, or pass --overwrite."
        )


def refuse_other_task(layout: Layout, corpus: Corpus) -> None:
    """A new model that brings mostly other labels has another task, and no correction."""
    for column, changed in changed_labels(layout, corpus).items():
        if 2 * changed > corpus.record.words:
            raise ConflictError(
                f"The store holds a corpus named {corpus.record.name} already, in which "
                f"{changed:,} words have another {column}. Keep both with a new --corpus-name or "
                "another name in --columns, or replace it for every model with --overwrite."
            )


def refuse_lost_labels(layout: Layout, corpus: Corpus) -> None:
    """What `label` added or corrected is in none of the corpus's files, so nothing restores it."""
    new = corpus.record
    if (old := read_corpus_name(layout, new.name, new.words_id)) is None:
        return
    own = {*old.added, *(c for c, table in old.corrected.items() if new.labels.get(c) != table)}
    changed = changed_labels(layout, corpus) if own else {}
    if lost := sorted(column for column in own if changed.get(column)):
        raise ConflictError(
            f"These files have other labels for {listed(lost)} than featstore label gave "
            f"{new.name}. Keep both with a new --corpus-name, or replace them with --overwrite."
        )


def warn_of_other_words(layout: Layout, corpus: str, words_id: str) -> None:
    if len(corpus_names(layout, corpus)) > 1:
        models = [
            name.model
            for name in all_entry_names(layout)
            if name.corpus == corpus and name.entry and name.entry.words_id != words_id
        ]
        if models:
            log.warning(
                "These models were built on other words under the name %s: %s. Build them again "
                "with --overwrite before you compare them.",
                corpus,
                listed(models),
            )


def _changes(old: Record, new: Record) -> list[str]:
    changes = []
    old, new = ({"context": "sentence"} | made_from for made_from in (old, new))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key):
            readable = key in _SETTINGS and key in old and key in new
            values = f" from {old[key]} to {new[key]}" if readable else ""
            changes.append(key + values)
    return changes
