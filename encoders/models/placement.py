"""Which devices a model's weights go to, decided before any of them is fetched or read."""

import logging
from typing import NamedTuple

import torch

from encoders.models.protocol import ModelOptions
from featstore.compute.devices import resolve_device
from featstore.errors import OutOfMemoryError
from featstore.wording import size_text

log = logging.getLogger(__name__)

_MARGIN = 1.1
"""For the batches that run beside the weights."""
_TOO_SMALL_TO_ASK = 256 << 20


class Needs(NamedTuple):
    weights: int
    quantised_bytes: int

    def bytes(self, dtype: str) -> int:
        return self.weights * (4 if dtype == "float32" else 2) + self.quantised_bytes


def free_memory(device: str) -> int:
    if device.startswith("cuda"):
        return torch.cuda.mem_get_info(device)[0]
    import psutil
    from distributed.system import memory_limit  # It knows of containers and of SLURM.

    return int(min(psutil.virtual_memory().available, memory_limit()))


def devices_for(options: ModelOptions) -> list[str]:
    """The first, and then all that a model may be spread over if that is too small."""
    first = resolve_device(options.device, gpus := torch.cuda.device_count())
    may_spread = (options.device, first, options.untrained) == ("auto", "cuda", False)
    return [*(f"cuda:{number}" for number in range(gpus)), "cpu"] if may_spread else [first]


def place(needs: Needs, of_one_block: Needs, options: ModelOptions, label: str) -> str:
    """A device, or "auto" for accelerate to choose several. It refuses what fits nowhere."""
    # Random weights are drawn in float32.
    size = needs.bytes("float32" if options.untrained else options.weights)
    devices = devices_for(options)
    if size < _TOO_SMALL_TO_ASK:
        return devices[0]
    rooms = [free_memory(device) / _MARGIN for device in devices]
    if size <= rooms[0]:
        return devices[0]
    if size <= (room := sum(rooms)):
        log.warning("%s is too large for one GPU, so it is spread. That is slower.", label)
        return "auto"
    ways = []
    if not options.untrained and (half := needs.bytes("bfloat16")) <= room:
        ways.append(f"With --weights bfloat16 it takes {size_text(half)}, which fits.")
    for dtype in dict.fromkeys([options.weights, "bfloat16"]):
        if not options.untrained and of_one_block.bytes(dtype) <= room:
            flag = f" with --weights {dtype}" * (dtype != options.weights)
            ways.append(f"Lower --layers{flag} load fewer blocks.")
            break
    raise OutOfMemoryError(
        f"{label} takes {size_text(size)} in {options.weights} for these layers, and there is room "
        f"for {size_text(int(room))} on {' and '.join(devices)}. "
        f"{' '.join(ways) or 'Choose a smaller model, or a machine with more memory.'}"
    )
