"""A network for each lane: modules of its own, for their hooks and caches, on the same weights."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from encoders.lanes import has_lanes, in_lanes
from encoders.pieces.network import Network

T = TypeVar("T")


class Lanes:
    def __init__(self, network: Network, *, copyable: bool) -> None:
        self._networks, self._own = [network], threading.local()
        if copyable and network.device.type == "cpu" and has_lanes():
            shared = {id(weights): weights for weights in network.model.parameters()}
            self._networks.append(copy.deepcopy(network, shared))

    @property
    def network(self) -> Network:
        """The calling lane's."""
        return getattr(self._own, "network", self._networks[0])

    def map(self, work: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        if len(free := list(self._networks)) == 1:
            return map(work, items)
        return in_lanes(work, items, lambda: setattr(self._own, "network", free.pop()))
