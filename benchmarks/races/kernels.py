"""A transformer's matrix products alone, on the fastest float32 kernel that the machine has."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any

import torch
from common import timed
from torch import Tensor

Kernel = Callable[[Tensor], Callable[[Tensor], Any]]


def _onednn(weight: Tensor) -> Callable[[Tensor], Any]:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, None)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")


KERNELS: dict[str, Kernel] = {
    "torch": lambda weight: lambda rows: rows @ weight.T,
    "NumPy": lambda weight: lambda rows: rows.numpy() @ weight.numpy().T,
    **({"oneDNN": _onednn} if torch.backends.mkldnn.is_available() else {}),
}


def fastest(weights: list[Tensor], pieces: int) -> tuple[str, Callable[[], None]]:
    """The kernel's name, and the products. A trial on one block also finds the rows and lanes."""
    if weights[0].is_cuda:
        return "cuBLAS", _products(KERNELS["torch"], weights, pieces, 8192, 1)
    trials = {}
    for name, rows, lanes in product(KERNELS, (384, 1536), (1, torch.get_num_threads())):
        if name != "NumPy" or lanes == 1:  # It has threads of its own.
            trial = _products(KERNELS[name], weights[:6], 3072, rows, lanes)
            trials[name, rows, lanes] = min(timed(trial)[1] for _ in range(2))
    name, rows, lanes = min(trials, key=trials.__getitem__)
    return name, _products(KERNELS[name], weights, pieces, rows, lanes)


def _products(
    kernel: Kernel, weights: list[Tensor], pieces: int, rows: int, lanes: int
) -> Callable[[], None]:
    device, widths = weights[0].device, {weight.shape[1] for weight in weights}
    inputs = {width: torch.randn(rows, width, device=device) for width in widths}
    layers = [(kernel(weight), inputs[weight.shape[1]]) for weight in weights]

    def multiply(threads: int, first: int) -> None:
        torch.get_num_threads()  # Or torch would set this thread's count at its first use.
        torch.set_num_threads(threads)
        for layer, values in layers:
            layer(values[: pieces - first])

    def run() -> None:
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(lanes) as pool:
            list(pool.map(partial(multiply, threads // lanes), range(0, pieces, rows)))
        torch.set_num_threads(threads)
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    return run
