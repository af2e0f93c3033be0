"""When float16 is a safe way to store a layer, and how it is read back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featstore.rows import Vectors

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_HEADROOM = 4
_LARGEST_RELATIVE_ERROR = 1e-3
_SAMPLE_ROWS = 2048
_WIDENED_AT_ONCE = 1 << 19
_SIGN_AND_LOW_BITS = np.int32(~0x7000_0000)
_EXPONENT_SHIFT = np.float32(2.0 ** (127 - 15))
_SUBNORMAL = np.ones(1, np.int32).view(np.float32)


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


def widen(narrow: NDArray[Any], wide: NDArray[Any]) -> None:
    """Finite float16 into float32: the bits of NumPy's cast, in an eighth of its time."""
    if not (_SUBNORMAL * _EXPONENT_SHIFT)[0]:  # As after torch.set_flush_denormal(True).
        wide[:] = narrow
        return
    step = max(_WIDENED_AT_ONCE // wide.shape[1], 1)
    for row in range(0, len(wide), step):
        values = wide[row : row + step]
        bits = values.view(np.int32)
        np.left_shift(narrow[row : row + step].view("<i2"), 13, out=bits, dtype=np.int32)
        bits &= _SIGN_AND_LOW_BITS
        values *= _EXPONENT_SHIFT
