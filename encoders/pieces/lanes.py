"""A network for each lane: modules of its own, for their hooks and caches, on the same weights."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from encoders.pieces.network import Network
from featstore.compute.lanes import has_lanes, lanes

T = TypeVar("T")


class Lanes:
    def __init__(self, network: Network, *, copyable: bool) -> None:
        self._networks, self._own = [network], threading.local()
        if copyable and has_lanes(network.device):
            shared = {id(weights): weights for weights in network.model.parameters()}
            self._networks.append(copy.deepcopy(network, shared))

    @property
    def network(self) -> Network:
        """The calling lane's."""
        return getattr(self._own, "network", self._networks[0])

    def map(self, work: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        if len(free := list(self._networks)) == 1:
            yield from map(work, items)
            return
        with lanes(free[0].device, lambda: setattr(self._own, "network", free.pop())) as each:
            yield from each(work, items)
