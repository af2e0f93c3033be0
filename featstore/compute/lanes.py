"""Two pieces of work at a time on a CPU, each on half of the threads.

Threads that share an operation wait for each other at its end, so they need large batches, and
they all wait when another thread displaces one of them.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

_LANES = 2

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""As the built-in `map`. Items begin in order."""


def has_lanes(device: torch.device) -> bool:
    return device.type == "cpu" and torch.get_num_threads() % _LANES == 0


@contextmanager
def lanes(device: torch.device, on_start: Callable[[], None] = lambda: None) -> Iterator[Map]:
    """A lane takes no gradients, and calls `on_start` first. Without lanes, the caller works."""
    if not has_lanes(device):
        yield map
        return
    threads = torch.get_num_threads()

    def start() -> None:
        on_start()
        torch.set_grad_enabled(False)
        torch.get_num_threads()  # Or torch would set this thread's count at its first use.
        torch.set_num_threads(threads // _LANES)

    pool = ThreadPoolExecutor(_LANES, initializer=start)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # A lane's call also set the count for new threads.
