"""Two batches at a time on a CPU, each on half of the threads.

Threads that share a batch wait for each other after every operation, so they need large batches,
which need more padding.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from encoders.arithmetic import exact_inference

LANES = 2

T = TypeVar("T")


def has_lanes() -> bool:
    return torch.get_num_threads() % LANES == 0


def in_lanes(
    work: Callable[[Any], T], items: Iterable[Any], on_start: Callable[[], None] = lambda: None
) -> Iterator[T]:
    """Items begin and are returned in order. Each lane's thread calls `on_start` first."""
    if not has_lanes():
        yield from map(work, items)
        return
    threads = torch.get_num_threads()

    def start() -> None:
        on_start()
        torch.get_num_threads()  # Or torch would set this thread's count at its first use.
        torch.set_num_threads(threads // LANES)

    def run(item: Any) -> T:
        with exact_inference():
            return work(item)

    pool = ThreadPoolExecutor(LANES, initializer=start)
    try:
        yield from pool.map(run, items)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # A lane's call also set the count for new threads.
