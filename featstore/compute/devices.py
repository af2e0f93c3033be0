"""Which device a `--device` value means, and whether it ran out of memory. Needs no torch."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from featstore.errors import InputError, OutOfMemoryError, SettingError
from featstore.spec import setting

WORKER_NUMBER = "FEATSTORE_WORKER"
"""Set for each of --workers, which take the GPUs in turn."""

# torch's CPU allocator, cuBLAS and cuDNN raise plain RuntimeErrors.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


def device_setting(*, mps: bool = False) -> str:
    """The field of each spec that has a device."""
    return setting("auto", f"cpu, {'mps, ' * mps}cuda or cuda:N; auto prefers CUDA.")


def check_device(device: str, *, mps: bool = False) -> None:
    """Only builds run on Apple's GPUs, which lack the float64 that the rest needs."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?" + "|mps" * mps, str(device)):
        known = f"auto, cpu, {'mps, ' * mps}cuda or cuda:N"
        raise SettingError(f"device must be {known}, not {device!r}.")


def resolve_device(device: str, gpus: int) -> str:
    """`gpus` is how many torch finds."""
    if device == "mps":
        if not sys.modules["torch"].backends.mps.is_available():
            raise InputError("torch finds no Apple GPU (mps) here. Use --device cpu.")
        return device
    if device in ("auto", "cuda") and gpus > 1 and WORKER_NUMBER in os.environ:
        return f"cuda:{int(os.environ[WORKER_NUMBER]) % gpus}"
    if device == "auto":
        return "cuda" if gpus else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise InputError(
            f"Device {device} was asked for, but torch finds {gpus} CUDA devices here. "
            "Use --device cpu, or install a CUDA build of torch."
        )
    return device


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


@contextmanager
def memory_explained(job_and_advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemoryError) or not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(f"There is too little memory for {job_and_advice}") from error
