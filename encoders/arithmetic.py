"""How every model is run, whatever the caller has set for training."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from encoders.config import ModelConfig
from featstore_torch.products import has_bf16

log = logging.getLogger(__name__)


@contextmanager
def exact_inference() -> Iterator[None]:
    """No gradients, autocast or TF32, whose rounding makes a vector depend on its batch.

    Not inference_mode: a tensor that a model caches under it would break later training.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.cuda.is_initialized():
            stack.enter_context(torch.autocast("cuda", enabled=False))
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
        with suppress(RuntimeError):  # Raised for one who has used torch's newer switches.
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                stack.callback(torch.set_float32_matmul_precision, precision)
        yield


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
