"""Changes to entries that write no values: removing layers, and recording a model's scores."""

from collections.abc import Sequence
from dataclasses import replace

from featstore.errors import ConflictError, NotFoundError
from featstore.layers import format_layers
from featstore.storage.garbage_collection import mark_suspect, sweep
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names, read_entry_name, read_plan, write_entry_name
from featstore.storage.records import Record, merged_scores


def remove_layers(layout: Layout, model: str, corpus: str, layers: list[int] | None) -> list[int]:
    """With their results. Returns the layers removed. None means all, finished or not."""
    with layout.lock_if_free(layout.entry_name(model, corpus).stem) as free:
        if not free:
            raise ConflictError(f"{model} on {corpus} is being built. Stop that build first.")
        with layout.names_lock():
            name = read_entry_name(layout, model, corpus)
            if name is None:
                raise NotFoundError(f"{model} on {corpus} was removed already.")
            held = sorted({layer for state in name.states for layer in state.layers})
            layers = held if layers is None else layers
            if absent := set(layers) - set(held):
                raise NotFoundError(
                    f"{name} has no layer {format_layers(absent)} (stored: "
                    f"{format_layers(held)}). Nothing was removed."
                )
            entry, pending = name.entry, name.pending
            if entry:
                kept = {n: layer for n, layer in entry.layers.items() if n not in layers}
                entry = replace(entry, layers=kept) if kept else None
            if pending:
                unfinished = [layer for layer in pending.layers if layer not in layers]
                pending = replace(pending, layers=unfinished) if unfinished else None
            for state in name.states:
                mark_suspect(layout, state)
            write_entry_name(layout, replace(name, entry=entry, pending=pending))
    sweep(layout)
    return layers


def copy_scores(layout: Layout, model: Record, scores: Sequence[Record]) -> list[str]:
    """Into the entries whose fingerprint holds `model`, whatever their names. Returns those."""
    found = []
    with layout.names_lock():
        for name in all_entry_names(layout):
            plan = name.entry and read_plan(layout, name.entry.id)
            if plan and model.items() <= plan.fingerprint.items():
                found.append(str(name))
                if (merged := merged_scores(name.scores, scores)) != name.scores:
                    write_entry_name(layout, replace(name, scores=merged))
    return found
