"""Which torch device a `--device` value means. Callers count the GPUs: torch is not for here."""

import os
import re

from featstore.errors import InputError, SettingError
from featstore.spec import setting

WORKER_NUMBER = "FEATSTORE_WORKER"
"""Set for each of --workers, which take the GPUs in turn."""


def device_setting() -> str:
    """The field of each spec that has a device."""
    return setting("auto", "cpu, cuda or cuda:N; auto prefers CUDA.")


def check_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(device)):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}.")


def resolve_device(device: str, gpus: int) -> str:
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
