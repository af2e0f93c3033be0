"""Two batches at a time on a CPU, each on half of the threads.

Threads that share a batch wait for each other after every operation, so they need large batches,
which need more padding.
"""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from encoders.arithmetic import exact_inference
from encoders.pieces.network import Network

LANES = 2

T = TypeVar("T")


class Lanes:
    def __init__(self, network: Network, *, copyable: bool) -> None:
        self._networks, self._own = [network], threading.local()
        if copyable and network.device.type == "cpu" and torch.get_num_threads() % LANES == 0:
            # A lane has modules of its own, for their hooks and caches, on the same weights.
            shared = {id(weights): weights for weights in network.model.parameters()}
            self._networks.append(copy.deepcopy(network, shared))

    @property
    def network(self) -> Network:
        """The calling lane's."""
        return getattr(self._own, "network", self._networks[0])

    def map(self, work: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        # A Dask worker is told its threads after it has loaded the model.
        threads, free = torch.get_num_threads(), list(self._networks)
        if len(free) == 1 or threads % LANES:
            yield from map(work, items)
            return

        def start() -> None:
            self._own.network = free.pop()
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
