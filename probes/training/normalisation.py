"""Statistics of the training rows, which make a probe blind to a layer's scale and offset."""

from dataclasses import dataclass

import torch
from torch import Tensor

from featstore import progress
from featstore.rows import Indices
from featstore_torch.lanes import lanes
from featstore_torch.products import transposed_product
from probes.training.blocks import Source, block_groups, read_ahead
from probes.training.settings import ProbeSettings

_SAMPLE_ROWS = 16_384
_ROWS_PER_PRODUCT = 2048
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


@torch.inference_mode(False)  # The structural probe takes gradients through the result.
def measure(source: Source, rows: Indices, settings: ProbeSettings) -> Normalisation:
    """Means and spreads from all rows; correlations from an evenly spaced sample of them."""
    mean = torch.zeros(source.width, dtype=torch.float64, device=source.device)
    if settings.features == "raw":
        return Normalisation(mean.float(), None)
    step = -(-len(rows) // _SAMPLE_ROWS)
    sample = mean.new_empty(-(-len(rows) // step), source.width, dtype=torch.float32)
    squares = torch.zeros_like(mean)
    with progress.track("Reading", len(rows), "words") as bar, lanes(source.device) as each:
        groups = read_ahead(block_groups(source, rows))
        blocks = (block for group in groups for block in each(_with_moments, group))
        for run, values, centre, own_squares in blocks:
            # Chan's update, which a large mean does not swamp as it would a sum of squares.
            shift = centre - mean
            mean += shift * (len(values) / run.stop)
            squares += own_squares
            squares += shift.square() * (run.start * len(values) / run.stop)
            sample[-(-run.start // step) : -(-run.stop // step)] = values[-run.start % step :: step]
            bar.advance(len(values))
    spread = (squares / len(rows)).sqrt()
    scale = torch.where(spread > _NOISE * mean.abs(), 1 / spread, 0).float()
    if settings.features == "standardised":
        return Normalisation(mean.float(), scale)
    sample.sub_(mean.float()).mul_(scale)
    whitening = _whitening(sample, settings.ridge * source.width / len(rows))
    return Normalisation(mean.float(), scale[:, None] * whitening)


def _with_moments(block: tuple[slice, Tensor]) -> tuple[slice, Tensor, Tensor, Tensor]:
    """Each unit's mean, and its sum of squares around that."""
    wide = block[1].double()
    centre = wide.mean(dim=0)
    return *block, centre, wide.sub_(centre).square_().sum(dim=0)


def _whitening(standardised: Tensor, damping: float) -> Tensor:
    parts = standardised.split(_ROWS_PER_PRODUCT)
    products = sum(transposed_product(part, part).double() for part in parts)
    variances, directions = torch.linalg.eigh(products / len(standardised))
    present = variances > _LEAST_VARIANCE
    # Against the median and not the mean, which one dominant direction would raise for all.
    typical = variances[present].median() if present.any() else 1.0
    factors = (variances.clamp(min=0) + damping * typical + _LEAST_VARIANCE).rsqrt()
    # Rotated back, so that the result does not depend on the signs or order of eigenvectors.
    whitening: Tensor = (directions * factors) @ directions.T
    return whitening.float()
