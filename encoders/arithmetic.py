"""The precision, random numbers and rounding errors of running a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from encoders.config import ModelConfig
from featstore.compute.products import has_bf16

log = logging.getLogger(__name__)


def note_precision(config: ModelConfig, device: torch.device) -> None:
    if config.is_bf16 and not has_bf16(device):
        log.warning("This %s has no bfloat16, so --precision bf16 will be no faster.", device.type)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making modules on the CPU. The caller's random numbers go on as if nothing were drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def largest_difference(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Over the rows, as a share of the row's norm. NaN is left for the build to report."""
    found, expected = found.nan_to_num().double(), expected.nan_to_num().double()
    norms = expected.norm(dim=-1).clamp(min=torch.finfo(torch.float32).tiny)
    return float(((found - expected).norm(dim=-1) / norms).max())
