"""Reads of one BERT layer of the whole corpus, from the system's file cache."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import h5py
import numpy as np

import featstore
from featstore.features import unwrap
from races.inputs import LAYER, Inputs
from races.scoring import Row, Side, cost_row, race, require_same, speed_row

SENTENCES = 500


def rows(inputs: Inputs) -> Iterator[Row]:
    features = inputs.layer
    exported = features.export(inputs.new("neurox-layer.hdf5"))

    def scan() -> np.ndarray:
        layer = featstore.open(inputs.scratch / "layer").features().layer(LAYER)
        return np.array([layer.max(axis=0).compute()])

    def scan_exported() -> np.ndarray:
        with h5py.File(exported) as file:
            sentences = [file[name][0].max(axis=0) for name in file if name.isdecimal()]
        return np.max(sentences, axis=0, keepdims=True)

    scan()  # No side pays for imports.
    ours, theirs = race(inputs, {"ours": scan, "theirs": scan_exported}, 5).values()
    require_same(ours.answers[-1], theirs.answers[-1], "NeuroX's file", 0)
    yield speed_row("Scan one layer, checksums on", "NeuroX's file", ours, theirs, 12)

    entry, _ = unwrap(features)
    parts, edges = entry.reader(LAYER), entry.corpus.boundaries
    numbers, places = np.divmod(edges[:-1], parts.generation.part_rows)
    in_one_part = places + np.diff(edges) <= parts.generation.part_rows
    chosen = np.random.default_rng(0).choice(np.flatnonzero(in_one_part), SENTENCES).tolist()
    spans = [(numbers[n], slice(places[n], places[n] + edges[n + 1] - edges[n])) for n in chosen]
    with ExitStack() as stack:
        paths = map(parts.backend.part_path, parts.generation.parts)
        opened = [stack.enter_context(h5py.File(path))["activations"] for path in paths]
        reads = {
            "ours": lambda: (features.sentence(number, LAYER) for number in chosen),
            "theirs": lambda: (opened[part][span].astype(np.float32) for part, span in spans),
        }
        require_same(*(np.concatenate(list(read())) for read in reads.values()), "h5py", 0)
        # Nothing is kept: the time for fresh memory, equal for both, would flatter the ratio.
        sides = {name: partial(_drain, read) for name, read in reads.items()}
        ours, theirs = race(inputs, sides, 5).values()
    each = (Side([s / SENTENCES for s in side.seconds], []) for side in (ours, theirs))
    against = "h5py, with the same part open"
    yield cost_row("One random sentence", against, *each, 5)


def _drain(read: Callable[[], Iterator[np.ndarray]]) -> None:
    for _ in read():
        pass
