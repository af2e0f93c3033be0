"""Similarity: how alike the layers of one or two models are, on the same words."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore import Features, progress
from featstore.errors import InputError, SettingError
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.outliers import find_outliers
from featstore.paths import PathLike
from featstore.results.result import ResultData, new_record
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.chunks import LayerReader
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from featstore.storage.results import load_result
from featstore.wording import LayerChoice, parse_layers
from probes.running.entries import require_same_words
from probes.running.jobs import Selection, layer_key
from probes.spec import DEFAULT_MEMORY, parse_memory
from probes.stored.listing import Analysis
from probes.tasks.labels import where_rows
from probes.tasks.spec import GivenWhere, TaskSpec, where_text

if TYPE_CHECKING:
    import pandas as pd


ALGORITHM = 2
KEPT_VARIANCE = 0.99
"""SVCCA keeps the fewest directions of each layer that hold this share."""

_BLOCK_VALUES = 1 << 23
_BLOCK_ROWS = (256, 4096)

Matrix = NDArray[np.float64]
Pair = tuple[Any, Any]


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
    spec, room = TaskSpec.parse(where=where), parse_memory("--memory", memory)
    (entry, selected), (second, _) = sides = (
        unwrap(features),
        unwrap(features if against is None else against),
    )
    own = parse_layers(layers) or list(entry.layers)
    is_square = against is None and against_layers is None
    theirs = parse_layers(against_layers) or (own if is_square else list(second.layers))
    rows = _same_rows(*sides, spec)

    shared = {"analysis": "similarity", "algorithm": ALGORITHM, **spec.key()}
    shared |= Selection(selected, len(entry.table)).record
    opened, keys = {entry.id: entry, second.id: second}, {}
    for a, b in product(own, theirs):
        first, last = pair = _ordered((entry.id, a), (second.id, b))
        keys[pair] = (
            shared | layer_key(opened[first[0]], first[1], spec) | {"layers": sorted({a, b})}
        )
        keys[pair]["test"] = layer_key(opened[last[0]], last[1], spec)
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
            for pair, scores, kept in _similarities(
                readers, pairs, as_indices(rows), outliers, bar
            ):
                counts = {"words": len(rows), "outlier_words": len(rows) - kept}
                records[pair] = new_record(keys[pair], scores, counts)
                ResultData(records[pair]).save(entry.layout)

    def row(a: int, b: int) -> Record:
        record = records[pair := _ordered((entry.id, a), (second.id, b))]
        return {
            **{"id": record["id"], "model": entry.name.model, "other_model": second.name.model},
            **{"corpus": entry.name.corpus, "rows": entry.name.rows},
            **{"site": entry.name.site, "other_site": second.name.site},
            **{"layer": a, "other_layer": b, **record["scores"]},
            **{**record["counts"], "where": where_text(spec.where)},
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
    if (entry.name.corpus, entry.corpus.id) != (other.name.corpus, other.corpus.id):
        raise InputError(
            f"Similarity compares layers row by row, and {entry.name} and {other.name} are not "
            "on the same corpus. Build both models on one."
        )
    require_same_words(entry, other)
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


class _Sums(NamedTuple):
    """Of vectors less a point near their mean, which if large would swamp the products."""

    rows: int
    vectors: dict[Hashable, Matrix]
    products: dict[Pair, Matrix]


def _similarities(
    readers: Mapping[Hashable, LayerReader],
    pairs: Iterable[Pair],
    rows: Indices,
    outliers: Mapping[Hashable, NDArray[np.bool_]],
    bar: progress.Bar,
) -> Iterator[tuple[Pair, dict[str, float | None], int]]:
    """Each pair's CKA and SVCCA on the rows that are outliers in neither, and their number."""
    pairs = list(pairs)
    layers = list(dict.fromkeys(layer for pair in pairs for layer in pair))
    shifts = {n: readers[n].read(rows[~outliers[n]][:1])[0].astype(np.float64) for n in layers}
    anywhere = np.any([outliers[layer] for layer in layers], axis=0)
    shared = _sums(readers, shifts, pairs, rows[~anywhere], bar.advance)
    bar.advance(int(anywhere.sum()))
    bases: dict[tuple[Hashable, bytes], Matrix] = {}
    for a, b in pairs:
        extra = rows[anywhere & ~outliers[a] & ~outliers[b]]
        own = _sums(readers, shifts, [(a, b)], extra, lambda _: None)
        first, last, both = (_covariance(p, shared, own) for p in ((a, a), (b, b), (a, b)))
        count, sizes = shared.rows + own.rows, np.linalg.norm(first) * np.linalg.norm(last)
        if not sizes:  # A layer that is constant is like nothing.
            yield (a, b), dict.fromkeys(["cka", "cka_baseline", "svcca"]), count
            continue
        # The layers of a model without outliers are each decomposed once.
        bases = {key: basis for key, basis in bases.items() if key[1] == extra.tobytes()}
        for layer, covariance in ((a, first), (b, last)):
            if (layer, extra.tobytes()) not in bases:
                bases[layer, extra.tobytes()] = _whitening(covariance)
        left, right = bases[a, extra.tobytes()], bases[b, extra.tobytes()]
        svcca = min(float(np.linalg.svdvals(left.T @ both @ right).mean()), 1)
        scores = {
            "cka": min(float(np.square(both).sum() / sizes), 1),
            "cka_baseline": min(float(first.trace() * last.trace() / (count - 1) / sizes), 1),
            # With more directions than rows, any two layers share some of them.
            "svcca": svcca if left.shape[1] + right.shape[1] < count else None,
        }
        yield (a, b), scores, count


def _whitening(covariance: Matrix) -> Matrix:
    variances, directions = np.linalg.eigh(covariance)
    shares = np.cumsum(variances[::-1]) / variances.sum()
    kept = int(np.searchsorted(shares, KEPT_VARIANCE)) + 1
    basis: Matrix = directions[:, -kept:] / np.sqrt(variances[-kept:])
    return basis


def _covariance(pair: Pair, first: _Sums, second: _Sums) -> Matrix:
    """Times the number of rows."""
    a, b = (first.vectors[layer] + second.vectors[layer] for layer in pair)
    products = first.products[pair] + second.products[pair]
    return products - np.outer(a, b) / max(first.rows + second.rows, 1)


def _sums(
    readers: Mapping[Hashable, LayerReader],
    shifts: Mapping[Hashable, Matrix],
    pairs: list[Pair],
    rows: Indices,
    on_rows: Callable[[int], None],
) -> _Sums:
    widths = {layer: len(shifts[layer]) for pair in pairs for layer in pair}
    every = [*pairs, *zip(widths, widths, strict=True)]
    products = {(a, b): np.zeros((widths[a], widths[b])) for a, b in every}
    vectors = {layer: np.zeros(width) for layer, width in widths.items()}
    step = int(np.clip(_BLOCK_VALUES // sum(widths.values()), *_BLOCK_ROWS))
    for start in range(0, len(rows), step):
        span = rows[start : start + step]
        blocks = {layer: readers[layer].read(span) - shifts[layer] for layer in widths}
        for layer, block in blocks.items():
            vectors[layer] += block.sum(axis=0)
        for (a, b), total in products.items():
            total += blocks[a].T @ blocks[b]
        on_rows(len(span))
    return _Sums(len(rows), vectors, products)
