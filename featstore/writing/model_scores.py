"""Copies a model's own scores into the entries that were built from it."""

from collections.abc import Sequence
from dataclasses import replace

from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names, merged_scores, write_entry_name
from featstore.storage.plans import read_plan
from featstore.storage.records import Record


def copy_scores(layout: Layout, model: Record, scores: Sequence[Record]) -> list[str]:
    """Entries are matched by `model`, a part of their fingerprint, whatever their names."""
    found = []
    with layout.names_lock():
        for name in all_entry_names(layout):
            plan = name.entry and read_plan(layout, name.entry.id)
            if plan and model.items() <= plan.fingerprint.items():
                found.append(str(name))
                if (merged := merged_scores(name.scores, scores)) != name.scores:
                    write_entry_name(layout, replace(name, scores=merged))
    return found
