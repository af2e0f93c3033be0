"""Linear CKA and SVCCA of two layers, from sums over the words in float64."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.rows import Indices
from featstore.storage.chunks import LayerReader

KEPT_VARIANCE = 0.99
"""SVCCA keeps the fewest directions of each layer that hold this share."""

_BLOCK_VALUES = 1 << 23
_BLOCK_ROWS = (256, 4096)

Matrix = NDArray[np.float64]
Pair = tuple[Any, Any]


class _Sums(NamedTuple):
    """Of vectors less a point near their mean, which if large would swamp the products."""

    rows: int
    vectors: dict[Hashable, Matrix]
    products: dict[Pair, Matrix]


def similarities(
    readers: Mapping[Hashable, LayerReader],
    pairs: Iterable[Pair],
    rows: Indices,
    outliers: Mapping[Hashable, NDArray[np.bool_]],
    bar: progress.Bar,
) -> Iterator[tuple[Pair, dict[str, float | None], int]]:
    """Each pair's scores on the rows that are outliers in neither, and how many those are."""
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
        for (a, b), product in products.items():
            product += blocks[a].T @ blocks[b]
        on_rows(len(span))
    return _Sums(len(rows), vectors, products)
