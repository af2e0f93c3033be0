"""Copies to and from a GPU through pinned memory, so that the processor need not wait for them."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.rows import Vectors


def upload(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """The caller may reuse `values` once this returns, unless it shares them on a CPU."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        # torch reuses a pinned block only after the copies that read it.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(layers: Mapping[int, Tensor]) -> Mapping[int, Vectors]:
    """From a GPU, the copies run beside later work, and the first look at one waits for them."""
    if all(values.is_cuda for values in layers.values()):
        return _Arriving(layers)
    return {layer: values.cpu().numpy() for layer, values in layers.items()}


class _Arriving(Mapping[int, Vectors]):
    def __init__(self, layers: Mapping[int, Tensor]) -> None:
        (device,) = {values.device for values in layers.values()}
        stream, self._pinned = _copying_stream(device), dict[int, Tensor]()
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for layer, values in layers.items():
                self._pinned[layer] = torch.empty_like(values, device="cpu", pin_memory=True)
                self._pinned[layer].copy_(values, non_blocking=True)
                values.record_stream(stream)  # Or the next batch could be given its memory.
        self._arrived = stream.record_event()

    def __getitem__(self, layer: int) -> Vectors:
        self._arrived.synchronize()
        return self._pinned[layer].numpy()

    def __iter__(self) -> Iterator[int]:
        return iter(self._pinned)

    def __len__(self) -> int:
        return len(self._pinned)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
