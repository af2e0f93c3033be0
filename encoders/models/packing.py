"""Arranges sequences into the passes that take the least arithmetic, where a trial allows it.

A prefix that all share is run once, and its keys and values serve every later pass and part.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from encoders.models.network import Network, largest_difference, run_checked, run_padded
from encoders.models.passes import (
    KeysAndValues,
    Pass,
    Sequences,
    TokenBatch,
    padded_batch,
    plain_pass,
    tree_pass,
)
from encoders.models.protocol import Capture
from encoders.models.trial import EXACT, Behaviour
from encoders.tokens.batching import Batcher
from encoders.tokens.trees import (
    USUAL_NODES,
    Tree,
    common_length,
    packed,
    padded_size,
    prefix_trees,
)
from featstore.compute.runtime import thread_pool
from featstore.rows import Indices

T = TypeVar("T")

_LEAST_PREFIX = 16
_LEAST_TREES = 4
"""Fewer would not pay for their trial."""
_MOST_NODES_PER_TOKEN = 0.9
"""Prefix trees that save less lose that to their uneven sizes."""
_MOST_BYTES_UNDER_EDITS = 1 << 30
"""Each edit has keys and values of its own."""
_HEADROOM = 16
"""A trial takes so many more tokens than it must, so that the next parts seldom need another."""
_NEIGHBOUR_TOKENS = 8


@dataclass
class Prefix:
    ids: tuple[int, ...]
    """The last is not run with the others. It begins each tree, so no sequence is left empty."""
    purpose: Hashable = None
    past: Sequence[KeysAndValues] = field(default_factory=lambda: [{}])
    _found: Any = None

    @property
    def length(self) -> int:
        return len(self.ids) - 1

    def run(self, work: Callable[[TokenBatch], T], device: torch.device) -> T:
        """Only the first time."""
        if self._found is None:
            batch = padded_batch([self.ids[:-1]], device=device)
            self._found = work(batch._replace(past=self.past))
        found: T = self._found
        return found


class Passes(NamedTuple):
    """For some sequences. Their prefix must be run first."""

    prefix: Prefix | None
    sizes: list[int]
    """Of each tree, or of each sequence that runs plainly."""
    make: Callable[[Indices], Pass]


class Strain(NamedTuple):
    """What could make a model compute a sequence wrongly in its tree."""

    length: int
    """For a sliding window."""
    reach: int
    """From its first node to its last, for a window that counts nodes."""


class Packer:
    def __init__(
        self,
        network: Network,
        behaviour: Behaviour,
        batcher: Batcher,
        *,
        packs: bool,
        uses_pool: bool,
    ) -> None:
        self._network, self._behaviour, self._batcher = network, behaviour, batcher
        self._packs, self._uses_pool = packs and network.takes_trees, uses_pool
        self._prefix: Prefix | None = None
        self._proven: dict[tuple[int, bool], Strain] = {}
        self._refuted: dict[bool, list[Strain]] = {False: [], True: []}

    def arrange(
        self, sequences: Sequences, types: Sequences, depth: int, purpose: Hashable, edits: int = 0
    ) -> list[Passes]:
        """`purpose` is all but its tokens that decides what the prefix's pass gives."""
        plain, found = list(range(len(sequences))), []
        if self._packs and len(sequences) > 1 and not any(types):
            if shared := self._shared(sequences, depth, purpose, edits):
                return [shared]
            short = {n: ids for n, ids in enumerate(sequences) if len(ids) <= USUAL_NODES}
            trees = packed(short)
            if _LEAST_TREES <= len(trees) < len(short) and self._allows(None, trees, depth):
                plain, found = [n for n in plain if n not in short], [self._of_trees(None, trees)]

        def make(batch: Indices) -> Pass:
            return plain_pass([plain[n] for n in batch], sequences, types, self._network.device)

        return [*found, Passes(None, [len(sequences[n]) for n in plain], make)]

    def map(self, passes: Passes, work: Callable[[Pass], T]) -> Iterator[T]:
        with thread_pool(self._network.device) if self._uses_pool else nullcontext(map) as each:
            yield from self._batcher.map(passes.sizes, lambda batch: work(passes.make(batch)), each)

    def _shared(
        self, sequences: Sequences, depth: int, purpose: Hashable, edits: int
    ) -> Passes | None:
        if not self._behaviour.causal:
            return None
        first, last = min(map(tuple, sequences)), max(map(tuple, sequences))
        ids = first[: common_length(first, last)]
        size = 8 * edits * len(ids) * sum(self._behaviour.widths)
        if len(ids) > _LEAST_PREFIX and size <= _MOST_BYTES_UNDER_EDITS:
            prefix = self._prefix
            if not prefix or (prefix.ids, prefix.purpose) != (ids, purpose):
                prefix = self._prefix = Prefix(ids, purpose, [{} for _ in range(1 + edits)])
            trees = prefix_trees([each[prefix.length :] for each in sequences])
            if self._allows(prefix, trees, depth):
                return self._of_trees(prefix, trees)
        trees = prefix_trees(sequences)
        nodes = sum(len(tree.ids) for tree in trees)
        pays = nodes < _MOST_NODES_PER_TOKEN * sum(map(len, sequences))
        return self._of_trees(None, trees) if pays and self._allows(None, trees, depth) else None

    def _of_trees(self, prefix: Prefix | None, trees: list[Tree]) -> Passes:
        def make(batch: Indices) -> Pass:
            return self._tree_pass(prefix, [trees[number] for number in batch])

        return Passes(prefix, [padded_size(len(tree.ids)) for tree in trees], make)

    def _tree_pass(self, prefix: Prefix | None, trees: list[Tree]) -> Pass:
        device, causal = self._network.device, self._behaviour.causal
        if prefix:
            return tree_pass(trees, device, past=prefix.past, start=prefix.length)
        return tree_pass(trees, device, causal=causal)

    def _allows(self, prefix: Prefix | None, trees: list[Tree], depth: int) -> bool:
        """Whether a sequence that is harder than any of these is the same in a tree as alone."""
        paths = [(tree, path) for tree in trees for path in tree.paths.values()]
        start, key = prefix.length if prefix else 0, (depth, bool(prefix))
        tree, longest = max(paths, key=lambda pair: len(pair[1]))
        reach = max(int(path[-1] - (0 if prefix else path[0])) + 1 for _, path in paths)
        needed = Strain(start + len(longest), start + reach)
        if _is_within(needed, self._proven.get(key, Strain(0, 0))):
            return True
        if any(_is_within(refuted, needed) for refuted in self._refuted[bool(prefix)]):
            return False
        limit = self._network.limit or needed.length + _HEADROOM
        tried = Strain(min(needed.length + _HEADROOM, limit), needed.reach + 2 * _HEADROOM)
        ids = np.resize([tree.ids[node] for node in longest], tried.length - start).tolist()
        if not self._is_same_in_tree(prefix, ids, tried.reach - tried.length, depth):
            self._refuted[bool(prefix)].append(needed)
            return False
        self._proven[key] = tried
        return True

    def _is_same_in_tree(self, prefix: Prefix | None, ids: list[int], gap: int, depth: int) -> bool:
        """Between neighbours, which show recurrence, and positions that ignore the given ones."""
        network, capture, tree = self._network, Capture.of([depth]), Tree.empty()
        shared, others = int(self._behaviour.causal), ids[::-1][:_NEIGHBOUR_TOKENS]
        before = -(-(gap if shared else 1) // len(others))
        for number, each in enumerate([*[others] * before, ids[shared:], others]):
            tree.add(number, [*ids[:shared], *each], shared * bool(number))
        own = prefix and Prefix(prefix.ids)
        try:
            if own:
                own.run(lambda batch: run_checked(network, batch, capture), network.device)
            batch, places = self._tree_pass(own, [tree])
            (found,) = run_checked(network, batch, capture).values()
        except Exception:  # A model that makes its own use of mask or cache fails in many ways.
            return False
        (alone,) = run_padded(network, [[*(own.ids[:-1] if own else ()), *ids]], capture).values()
        return largest_difference(found[0, places[before]], alone[0, -len(ids) :]) < EXACT


def _is_within(strain: Strain, other: Strain) -> bool:
    return strain.length <= other.length and strain.reach <= other.reach
