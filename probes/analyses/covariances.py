"""Linear CKA and SVCCA of two layers, from sums over the words in float64."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.rows import Rows
from featstore.storage.chunks import LayerReader

KEPT_VARIANCE = 0.99
"""SVCCA keeps the fewest directions of each layer that hold this share."""

_BLOCK_VALUES = 1 << 23
_BLOCK_ROWS = (256, 4096)

Matrix = NDArray[np.float64]
Pair = tuple[Any, Any]


def similarities(
    readers: Mapping[Hashable, LayerReader], pairs: Iterable[Pair], rows: Rows, bar: progress.Bar
) -> dict[Pair, dict[str, float | None]]:
    """One pass over the rows. A layer that is constant is like nothing."""
    pairs = list(pairs)
    layers = list(dict.fromkeys(layer for pair in pairs for layer in pair))
    products = _covariances(
        {n: readers[n] for n in layers}, [*pairs, *zip(layers, layers, strict=True)], rows, bar
    )

    @cache
    def whitening(layer: Hashable) -> Matrix:
        variances, directions = np.linalg.eigh(products[layer, layer])
        shares = np.cumsum(variances[::-1]) / variances.sum()
        kept = int(np.searchsorted(shares, KEPT_VARIANCE)) + 1
        basis: Matrix = directions[:, -kept:] / np.sqrt(variances[-kept:])
        return basis

    def scores(a: Hashable, b: Hashable) -> dict[str, float | None]:
        if not (sizes := np.linalg.norm(products[a, a]) * np.linalg.norm(products[b, b])):
            return {"cka": None, "svcca": None}
        correlations = np.linalg.svdvals(whitening(a).T @ products[a, b] @ whitening(b))
        cka = np.square(products[a, b]).sum() / sizes
        return {"cka": min(float(cka), 1), "svcca": min(float(correlations.mean()), 1)}

    return {pair: scores(*pair) for pair in pairs}


def _covariances(
    readers: Mapping[Hashable, LayerReader], pairs: list[Pair], rows: Rows, bar: progress.Bar
) -> dict[Pair, Matrix]:
    widths = {layer: reader.generation.width for layer, reader in readers.items()}
    products = {(a, b): np.zeros((widths[a], widths[b])) for a, b in pairs}
    sums = {layer: np.zeros(width) for layer, width in widths.items()}
    shifts: dict[Hashable, Matrix] = {}
    step = int(np.clip(_BLOCK_VALUES // sum(widths.values()), *_BLOCK_ROWS))
    for start in range(0, len(rows), step):
        span, blocks = rows[start : start + step], {}
        for layer, reader in readers.items():
            block = blocks[layer] = reader.read(span).astype(np.float64)
            # About a point near the mean, or a large one would swamp the sums of products.
            block -= shifts.setdefault(layer, block[0].copy())
            sums[layer] += block.sum(axis=0)
        for (a, b), product in products.items():
            product += blocks[a].T @ blocks[b]
        bar.advance(len(span))
    for (a, b), product in products.items():
        product -= np.outer(sums[a], sums[b]) / len(rows)
    return products
