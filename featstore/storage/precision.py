"""When float16 is a safe way to store a layer."""

import numpy as np

from featstore.rows import Vectors

_FLOAT16 = np.finfo(np.float16)
_FLOAT16_MAX = float(_FLOAT16.max)
_HEADROOM = 4
_LARGEST_RELATIVE_ERROR = 1e-3
_SAMPLE_ROWS = 2048
_LEAST_STEPS = 64
"""Of float16, between a unit's lowest and highest value."""
_LEAST_ROWS = 64
_COMPARED_ROWS = 256
_LEAST_MERGED = 4


def safe_dtype(values: Vectors) -> str:
    """For a layer's first part: float16 if it has room to spare, and its rounding is small."""
    if _largest(values) * _HEADROOM > _FLOAT16_MAX or _loses_a_unit(values):
        return "float32"
    sample = values[:: -(-len(values) // _SAMPLE_ROWS)].astype(np.float64)
    error = np.square(sample.astype(np.float16) - sample).mean(axis=0)
    allowed = _LARGEST_RELATIVE_ERROR**2 * sample.var(axis=0)
    # Most units must pass on their own too: a few huge ones could hide the loss in the rest.
    safe = error.sum() <= allowed.sum() and np.mean(error <= allowed) >= 0.9
    return "float16" if safe else "float32"


def outgrows_float16(values: Vectors) -> bool:
    """For a later part. A few last rows may lie close together by chance."""
    return _largest(values) > _FLOAT16_MAX or (len(values) >= _LEAST_ROWS and _loses_a_unit(values))


def _largest(values: Vectors) -> float:
    return max(float(values.max()), -float(values.min()))


def _loses_a_unit(values: Vectors) -> bool:
    """Whether rounding would erase what some unit tells, as of one that is 1 +/- 0.0001."""
    low, high = values.min(axis=0), values.max(axis=0)
    size = np.maximum(high, -low)
    # Also one that is constant here, as it may be by a hair another constant in the next part.
    step = np.maximum(size * _FLOAT16.eps, _FLOAT16.smallest_subnormal)
    if np.any((size > 0) & (high - low < _LEAST_STEPS * step)):
        return True
    # Outliers widen a unit's range, so its rows must also stay distinct from each other.
    sample = values[:: -(-len(values) // _COMPARED_ROWS)]
    rounded, differ = sample.astype(np.float16).view(np.int16), sample[1:] != sample[:-1]
    merged = (differ & (rounded[1:] == rounded[:-1])).sum(axis=0)
    return bool(np.any((2 * merged > differ.sum(axis=0)) & (merged >= _LEAST_MERGED)))
