"""Statistics of the training rows, which make a probe blind to a layer's scale and offset."""

from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.linalg import vector_norm

from featstore import progress
from featstore.compute.products import transposed_product
from featstore.compute.runtime import thread_pool, upload
from featstore.outliers import centre_of, limit_of
from featstore.rows import Indices
from probes.estimators.hyperparameters import Hyperparameters
from probes.estimators.sources import Source, block_groups, read_ahead

_SAMPLE_ROWS = 16_384
_SAMPLE_OUTLIERS = 2048
_ROWS_PER_PRODUCT = 2048
_SQUARES_FIT = 1e15
"""Up to here, and down to its inverse, float32 holds sums of squares."""
_NOISE = 1e-6
"""A unit that varies less than this, relative to its mean, is constant but for rounding."""
_LEAST_VARIANCE = 1e-5
"""Of standardised units. Below it, a direction holds little but rounding errors."""


@dataclass(frozen=True)
class Normalisation:
    """`(x - mean) @ whitening` has uncorrelated units of about unit variance."""

    mean: Tensor
    whitening: Tensor | None
    """To only standardise, just its diagonal. None for raw features."""
    outliers: "Outliers | None" = None
    whitened: dict[bytes, Tensor] = field(default_factory=dict, compare=False)
    """By their rows, which are all or the ordinary ones: vectors that every seed trains on."""

    @property
    def outlier_rows(self) -> int:
        return int(self.outliers.flags.sum()) if self.outliers else 0


class Outliers(NamedTuple):
    """Training rows that had no part in a normalisation."""

    flags: NDArray[np.bool_]
    centre: Tensor
    limit: float
    whitening: Tensor
    """For gradient descent on all rows: it also shrinks the directions in which these lie."""

    def among(self, source: Source, rows: Indices) -> NDArray[np.bool_]:
        """Which of some other rows are as large."""
        blocks = (values.double() for _, values in source.blocks(rows))
        flags = [vector_norm(block - self.centre, dim=1) > self.limit for block in blocks]
        return torch.cat(flags).cpu().numpy()


class _Moments(NamedTuple):
    mean: Tensor
    spread: Tensor
    sample: Tensor
    """Evenly spaced rows."""
    centre: Tensor
    distances: Tensor
    """Of each row from the centre."""

    @property
    def scale(self) -> Tensor:
        return torch.where(self.spread > _NOISE * self.mean.abs(), 1 / self.spread, 0).float()


@torch.inference_mode(False)  # The structural probe takes gradients through the result.
def measure(source: Source, rows: Indices, settings: Hyperparameters) -> Normalisation:
    """Means and spreads from all rows but outliers; correlations from a sample of those."""
    if settings.features == "raw":
        return Normalisation(torch.zeros(source.width, device=source.device).float(), None)
    every = _moments(source, rows)
    distances = every.distances.cpu().numpy()
    flags = distances > (limit := limit_of(distances))
    outliers = partial(Outliers, flags, every.centre, limit)
    moments = _moments(source, rows[~flags]) if flags.any() else every
    # A unit that varies only in outliers may still tell their label.
    mean, scale = moments.mean.float(), torch.where(moments.scale > 0, moments.scale, every.scale)
    if settings.features == "standardised":
        return Normalisation(mean, scale, outliers(every.scale) if flags.any() else None)
    products = _products(moments.sample.sub_(mean).mul_(scale))
    variances, directions = torch.linalg.eigh(products)
    present = variances > _LEAST_VARIANCE
    # Against the median and not the mean, which one dominant direction would raise for all.
    typical = variances[present].median() if present.any() else 1.0
    damping = settings.ridge * source.width / len(rows) * typical + _LEAST_VARIANCE
    whitening = scale[:, None] * _whitening(variances, directions, damping)
    if not flags.any():
        return Normalisation(mean, whitening)
    huge = rows[flags][:: -(-flags.sum() // _SAMPLE_OUTLIERS)]
    sample = source.tensor(huge)
    standardised = sample.sub_(mean).mul_(scale).double()
    products += standardised.T @ standardised * (flags.mean() / len(huge))
    variances, directions = torch.linalg.eigh(products)
    shrinking = scale[:, None] * _whitening(variances, directions, damping)
    return Normalisation(mean, whitening, outliers(shrinking))


def _moments(source: Source, rows: Indices) -> _Moments:
    mean = torch.zeros(source.width, dtype=torch.float64, device=source.device)
    step = -(-len(rows) // _SAMPLE_ROWS)
    sample = mean.new_empty(-(-len(rows) // step), source.width, dtype=torch.float32)
    squares, distances = torch.zeros_like(mean), mean.new_empty(len(rows))
    groups = read_ahead(block_groups(source, rows))
    first = next(groups)
    centre = upload(centre_of(torch.cat([v for _, v in first]).cpu().numpy()), source.device)

    def of_block(block: tuple[slice, Tensor]) -> tuple[slice, Tensor, Tensor, Tensor]:
        """Each unit's mean, and its sum of squares around that."""
        offsets = block[1] - centre
        sizes = offsets.abs().amax(dim=0)
        if ((sizes > _SQUARES_FIT) | ((sizes > 0) & (sizes < 1 / _SQUARES_FIT))).any():
            offsets = block[1].double().sub_(centre)
        distances[block[0]] = vector_norm(offsets, dim=1)
        offset = offsets.mean(dim=0)
        return *block, offset.double() + centre, offsets.sub_(offset).square_().sum(dim=0)

    with progress.track("Reading", len(rows), "words") as bar, thread_pool(source.device) as each:
        blocks = (block for group in chain([first], groups) for block in each(of_block, group))
        for run, values, own_mean, own_squares in blocks:
            # Chan's update, which a large mean does not swamp as it would a sum of squares.
            shift = own_mean - mean
            mean += shift * (len(values) / run.stop)
            squares += own_squares
            squares += shift.square() * (run.start * len(values) / run.stop)
            sample[-(-run.start // step) : -(-run.stop // step)] = values[-run.start % step :: step]
            bar.advance(len(values))
    return _Moments(mean, (squares / len(rows)).sqrt(), sample, centre, distances)


def _products(standardised: Tensor) -> Tensor:
    parts = standardised.split(_ROWS_PER_PRODUCT)
    products = reduce(torch.add, (transposed_product(part, part).double() for part in parts))
    return products / len(standardised)


def _whitening(variances: Tensor, directions: Tensor, damping: Tensor | float) -> Tensor:
    factors = (variances.clamp(min=0) + damping).rsqrt()
    # Rotated back, so that the result does not depend on the signs or order of eigenvectors.
    return ((directions * factors) @ directions.T).float()
