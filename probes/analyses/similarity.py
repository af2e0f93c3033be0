"""Similarity: how alike the layers of one or two models are, on the same words."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import chain, product
from typing import TYPE_CHECKING

import numpy as np

from featstore import Features, progress
from featstore.errors import InputError, SettingError
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.layers import LayerChoice, parse_layers
from featstore.paths import PathLike
from featstore.rows import Rows, as_indices
from featstore.storage.chunks import LayerReader
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from featstore.storage.results import load_result
from featstore.wording import parse_size
from probes.analyses.covariances import Pair, similarities
from probes.analyses.stored import Analysis, keep_analysis, side_key
from probes.defaults import DEFAULT_MEMORY
from probes.outliers import find_outliers
from probes.running.jobs import Selection
from probes.tasks.loading import where_rows
from probes.tasks.spec import TaskSpec
from probes.tasks.where import GivenWhere, parse_where, where_text

if TYPE_CHECKING:
    import pandas as pd

ALGORITHM = 2


def similarity(
    features: Features,
    against: Features | None = None,
    *,
    layers: LayerChoice = None,
    against_layers: LayerChoice = None,
    where: GivenWhere = None,
    memory: int | str = DEFAULT_MEMORY,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """What `featstore similarity --json` prints: a row for each two layers.

    Without `against`, they are the model's own. On a selection, give both the same words.
    """
    import pandas as pd

    if not all(
        isinstance(each, Features) for each in (features, features if against is None else against)
    ):
        raise SettingError("Similarity needs store.features(model, corpus), once or twice.")
    spec, room = TaskSpec("", where=parse_where(where)), parse_size(memory, "an amount of memory")
    (entry, selected), (second, _) = sides = (
        unwrap(features),
        unwrap(features if against is None else against),
    )
    own = parse_layers(layers) or list(entry.layers)
    is_square = against is None and against_layers is None
    theirs = parse_layers(against_layers) or (own if is_square else list(second.layers))
    rows = _same_rows(*sides, spec)

    shared = {"analysis": "similarity", "algorithm": ALGORITHM, **spec.record()}
    shared |= Selection(selected, entry.corpus.record.words).record
    opened, keys = {entry.id: entry, second.id: second}, {}
    for a, b in product(own, theirs):
        first, last = pair = _ordered((entry.id, a), (second.id, b))
        keys[pair] = (
            shared | side_key(opened[first[0]], first[1], spec) | {"layers": sorted({a, b})}
        )
        keys[pair]["test"] = side_key(opened[last[0]], last[1], spec)
    stored = {pair: load_result(entry.layout, fingerprint(key)) for pair, key in keys.items()}
    records = {pair: record for pair, record in stored.items() if record}
    readers: dict[Hashable, LayerReader] = {
        side: opened[side[0]].reader(side[1]) for pair in keys for side in pair
    }
    lacking = [pair for pair in keys if pair not in records]
    outliers = {side: find_outliers(readers[side], rows) for side in set(chain(*lacking))}
    passes = list(_passes(lacking, readers, room))
    with progress.track("Reading", len(rows) * len(passes), "words") as bar:
        for pairs in passes:
            for pair, scores, kept in similarities(readers, pairs, as_indices(rows), outliers, bar):
                counts = {"words": len(rows), "outlier_words": len(rows) - kept}
                records[pair] = keep_analysis(
                    entry, keys[pair], {"scores": scores, "counts": counts}
                )

    def row(a: int, b: int) -> Record:
        record = records[pair := _ordered((entry.id, a), (second.id, b))]
        return {
            **{"id": record["id"], "model": entry.name.model, "other_model": second.name.model},
            **{"corpus": entry.name.corpus, "layer": a, "other_layer": b, **record["scores"]},
            **{**record["counts"], "where": where_text(spec.where) or None},
            "cached": stored[pair] is not None,
        }

    if out is not None:
        from probes.reporting.writing import write_analyses

        write_analyses(
            [Analysis(r, opened[a[0]], opened[b[0]]) for (a, b), r in records.items()], out
        )
    return pd.DataFrame([row(a, b) for a, b in product(own, theirs)])


def _ordered(a: tuple[str, int], b: tuple[str, int]) -> Pair:
    """Both measures are symmetric, so two layers are stored once."""
    return min(a, b), max(a, b)


def _same_rows(
    first: tuple[OpenEntry, Rows], second: tuple[OpenEntry, Rows], spec: TaskSpec
) -> Rows:
    (entry, _), (other, _) = first, second
    if entry.layout != other.layout:
        raise SettingError("Both models must be in one store. featstore copy brings one over.")
    if (entry.name.corpus, entry.corpus.record.words_id) != (
        other.name.corpus,
        other.corpus.record.words_id,
    ):
        raise InputError(
            f"Similarity compares layers word by word, and {entry.name} and {other.name} are not "
            "on the same corpus. Build both models on one."
        )
    rows, theirs = (where_rows(each, chosen, spec) for each, chosen in (first, second))
    if len(rows) != len(theirs) or not np.array_equal(as_indices(rows), as_indices(theirs)):
        raise InputError("The two selections have other words. Select the same for both models.")
    if len(rows) < 2:
        raise InputError(f"Similarity needs many words, and {len(rows)} are chosen. Check --where.")
    return rows


def _passes(
    pairs: list[Pair], readers: Mapping[Hashable, LayerReader], memory: int
) -> Iterator[list[Pair]]:
    """As many pairs in each as have room for their sums, and for those of their layers alone."""

    def size(some: list[Pair]) -> int:
        every = {*some, *((layer, layer) for pair in some for layer in pair)}
        return sum(8 * readers[a].generation.width * readers[b].generation.width for a, b in every)

    batch: list[Pair] = []
    for pair in pairs:
        if batch and size([*batch, pair]) > memory:
            yield batch
            batch = []
        batch.append(pair)
    if batch:
        yield batch
