"""Which type a layer is stored in: two bytes a value, unless that would lose its signal."""

from collections.abc import Callable

import numpy as np

from featstore.rows import Vectors
from featstore.storage.chunks import Stored, widen
from featstore.storage.records import SCALES

_FLOAT16 = np.finfo(np.float16)
_FLOAT16_MAX = float(_FLOAT16.max)
_HEADROOM = 4
_LARGEST_ERROR, _LARGEST_POOLED_ERROR = 1e-3, 1e-2
"""Of the spread. Texts that end alike have most of their vector in common, so their spread is small
beside their values. Rounding then still adds under a ten-thousandth to their variance."""
_SAMPLE_ROWS = 2048
_LEAST_STEPS = 64
"""Of float16, between a unit's lowest and highest value."""
_LEAST_ROWS = 64
_COMPARED_ROWS = 256
_LEAST_MERGED = 4

Narrow = Callable[[Vectors], Stored]
"""Casts to float16. The caller brings it, since it may have torch, whose cast is the faster."""


def _narrow(values: Vectors) -> Stored:
    return values.astype(np.float16)


def safe_dtype(values: Vectors, is_pooled: bool = False, narrow: Narrow = _narrow) -> str:
    """For a layer's first part: the narrowest with room to spare, if its rounding is small."""
    needed = _largest(values) * _HEADROOM / _FLOAT16_MAX
    dtype = next((name for name, scale in SCALES.items() if needed <= scale), "float32")
    if dtype == "float32" or _loses_a_unit(values := unscaled(values, dtype)):
        return "float32"
    sample = values[:: -(-len(values) // _SAMPLE_ROWS)]
    widen(narrow(sample), rounded := np.empty(sample.shape, np.float32))
    error = np.square(rounded - sample, dtype=np.float64).mean(axis=0)
    share = _LARGEST_POOLED_ERROR if is_pooled else _LARGEST_ERROR
    allowed = share**2 * sample.var(axis=0, dtype=np.float64)
    # Most units must pass on their own too: a few huge ones could hide the loss in the rest.
    safe = error.sum() <= allowed.sum() and np.mean(error <= allowed) >= 0.9
    return dtype if safe else "float32"


def wider_dtype(values: Vectors, dtype: str, is_pooled: bool) -> str | None:
    """For a later part. None if `dtype` holds it."""
    if dtype == "float32":
        return None
    if _largest(values) > _FLOAT16_MAX * SCALES[dtype]:
        return safe_dtype(values, is_pooled)
    # A few last rows may lie close together by chance.
    is_too_fine = len(values) >= _LEAST_ROWS and _loses_a_unit(unscaled(values, dtype))
    return "float32" if is_too_fine else None


def unscaled(values: Vectors, dtype: str) -> Vectors:
    return values if SCALES[dtype] == 1 else values / np.float32(SCALES[dtype])


def _are_bfloat16(values: Vectors) -> bool:
    """As a model in that type gives them. float16 has three more bits, so it rounds none."""
    return not any((each.view(np.uint32) & 0xFFFF).any() for each in (values[0], values))


def _largest(values: Vectors) -> float:
    return max(float(values.max()), -float(values.min()))


def _loses_a_unit(values: Vectors) -> bool:
    """Whether rounding would erase what some unit tells, as of one that is 1 +/- 0.0001."""
    low, high = values.min(axis=0), values.max(axis=0)
    size = np.maximum(high, -low)
    if _are_bfloat16(values) and (high > low).any():
        return bool(np.any((size > 0) & (size < _FLOAT16.smallest_normal)))
    # Also one that is constant here, as it may be by a hair another constant in the next part.
    step = np.maximum(size * _FLOAT16.eps, _FLOAT16.smallest_subnormal)
    if np.any((size > 0) & (high - low < _LEAST_STEPS * step)):
        return True
    # Outliers widen a unit's range, so its rows must also stay distinct from each other.
    sample = values[:: -(-len(values) // _COMPARED_ROWS)]
    rounded, differ = sample.astype(np.float16).view(np.int16), sample[1:] != sample[:-1]
    merged = (differ & (rounded[1:] == rounded[:-1])).sum(axis=0)
    return bool(np.any((2 * merged > differ.sum(axis=0)) & (merged >= _LEAST_MERGED)))
