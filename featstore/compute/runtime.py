"""How torch code is run: in exact arithmetic, on a thread pool, and beside copies to a GPU."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from featstore.rows import Vectors

POOL_SIZE = 2

K = TypeVar("K")
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""As the built-in `map`. Items begin in order."""


@contextmanager
def exact_inference() -> Iterator[None]:
    """No gradients, autocast, TF32 or bfloat16, whose rounding makes a row depend on its batch.

    Not inference_mode: a tensor that a model caches under it would break later training.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.cuda.is_initialized():
            stack.enter_context(torch.autocast("cuda", enabled=False))
        precision = "highest"
        with suppress(RuntimeError):  # Raised for one who has used torch's newer switches.
            precision = torch.get_float32_matmul_precision()
        for switch, name, exact in _switches():
            if (value := getattr(switch, name)) != exact:
                stack.callback(setattr, switch, name, value)
                setattr(switch, name, exact)
        if precision != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
        yield


def _switches() -> list[tuple[object, str, object]]:
    """Parents first: a switch that only follows its parent is then left to go on following it."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):  # Before torch 2.9.
        return [(backends.cudnn, "allow_tf32", False)]
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    every = [backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul]
    every += [mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    return [(switch, "fp32_precision", "ieee") for switch in every]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making modules on the CPU. The caller's random numbers go on as if nothing were drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def has_thread_pool(device: torch.device) -> bool:
    return device.type == "cpu" and torch.get_num_threads() % POOL_SIZE == 0


@contextmanager
def thread_pool(device: torch.device) -> Iterator[Map]:
    """Two items at a time on a CPU, each on half of torch's threads and without gradients.

    Threads that share an operation wait for each other at its end, so they need large batches,
    and they all wait when another thread displaces one of them. On a GPU, or with an odd number
    of threads, the caller does the work.
    """
    keep_freed_memory()
    if not has_thread_pool(device):
        yield map
        return
    threads = torch.get_num_threads()

    def start() -> None:
        torch.set_grad_enabled(False)
        torch.get_num_threads()  # Or torch would set this thread's count at its first use.
        torch.set_num_threads(threads // POOL_SIZE)

    pool = ThreadPoolExecutor(POOL_SIZE, initializer=start)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # `start` also set the count for new threads.


@cache
def keep_freed_memory() -> None:
    """glibc keeps freed blocks only up to the largest that it has seen, and at most 32 MB.

    Every other temporary tensor would come as new pages from the system.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def upload(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """To a GPU through pinned memory, so that the processor need not wait for the copy.

    The caller may reuse `values` once this returns, unless it shares them on a CPU.
    """
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        # torch reuses a pinned block only after the copies that read it.
        with torch.cuda.device(device):  # Or pinning would take memory on the first card.
            return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(layers: Mapping[K, Tensor]) -> Mapping[K, Vectors]:
    """From a GPU, the copies run beside later work, and the first look at one waits for them."""
    if all(values.is_cuda for values in layers.values()):
        return _Arriving(layers)
    return {layer: values.cpu().numpy() for layer, values in layers.items()}


class _Arriving(Mapping[K, Vectors]):
    def __init__(self, layers: Mapping[K, Tensor]) -> None:
        (device,) = {values.device for values in layers.values()}
        stream, self._pinned = _copying_stream(device), dict[K, Tensor]()
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for layer, values in layers.items():
                self._pinned[layer] = torch.empty_like(values, device="cpu", pin_memory=True)
                self._pinned[layer].copy_(values, non_blocking=True)
                values.record_stream(stream)  # Or the next batch could be given its memory.
        self._arrived = stream.record_event()

    def __getitem__(self, layer: K) -> Vectors:
        self._arrived.synchronize()
        return self._pinned[layer].numpy()

    def __iter__(self) -> Iterator[K]:
        return iter(self._pinned)

    def __len__(self) -> int:
        return len(self._pinned)


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
