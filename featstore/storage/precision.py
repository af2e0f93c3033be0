"""When float16 is a safe way to store a layer."""

import numpy as np

from featstore.rows import Vectors

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_HEADROOM = 4
_LARGEST_RELATIVE_ERROR = 1e-3
_SAMPLE_ROWS = 2048


def overflows_float16(values: Vectors, headroom: float = 1) -> bool:
    return max(float(values.max()), -float(values.min())) * headroom > _FLOAT16_MAX


def safe_dtype(values: Vectors) -> str:
    """float16 if it has room to spare, and its rounding is small against the spread."""
    if overflows_float16(values, _HEADROOM):
        return "float32"
    sample = values[:: -(-len(values) // _SAMPLE_ROWS)].astype(np.float64)
    error = np.square(sample.astype(np.float16) - sample).mean(axis=0)
    allowed = _LARGEST_RELATIVE_ERROR**2 * sample.var(axis=0)
    # Most units must pass on their own too: a few huge ones could hide the loss in the rest.
    safe = error.sum() <= allowed.sum() and np.mean(error <= allowed) >= 0.9
    return "float16" if safe else "float32"
