"""Packs sequences into trees, each of which is run as one sequence.

Every token has its own position there, and sees only its own sequence. So short sequences need no
padding, and a causal model computes a beginning that several share only once.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from featstore.rows import Indices

USUAL_NODES = 64
"""Attention costs the square of a tree's size, and each new tree computes its beginning again."""
_MOST_NODES = 1024
_NODES_PER_SHARED = 5


class Tree(NamedTuple):
    """Its nodes are in depth-first order. It may have several roots."""

    ids: list[int]
    positions: list[int]
    ends: list[int]
    """For each node, where its descendants stop."""
    paths: dict[int, Indices]
    """The nodes of each sequence, by that sequence's number."""

    @classmethod
    def empty(cls) -> "Tree":
        return cls([], [], [], {})

    def add(self, number: int, ids: Sequence[int], shared: int = 0) -> None:
        """Its first `shared` tokens are those of the sequence that was added last."""
        own, first = ids[shared:], len(self.ids)
        path = next(reversed(self.paths.values()))[:shared].tolist() if shared else []
        self.ids.extend(own)
        self.positions.extend(range(shared, len(ids)))
        self.ends.extend([first + len(own)] * len(own))
        for node in path:
            self.ends[node] = len(self.ids)
        self.paths[number] = np.array([*path, *range(first, len(self.ids))])


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    return len(list(takewhile(bool, map(int.__eq__, first, second))))


def prefix_trees(sequences: Sequence[Sequence[int]]) -> list[Tree]:
    trees: list[Tree] = []
    last: Sequence[int] = ()
    for number in sorted(range(len(sequences)), key=lambda n: tuple(sequences[n])):
        shared = common_length(ids := sequences[number], last)
        room = max(min(_NODES_PER_SHARED * shared, shared + _MOST_NODES), USUAL_NODES)
        if not trees or len(trees[-1].ids) + len(ids) - shared > room:
            trees.append(Tree.empty())
            shared = 0
        trees[-1].add(number, last := ids, shared)
    return trees


def packed(sequences: Mapping[int, Sequence[int]]) -> list[Tree]:
    """Side by side, with nothing shared: longest first, each where it leaves the least room."""
    trees, by_room = list[Tree](), defaultdict[int, list[Tree]](list)
    for number, ids in sorted(sequences.items(), key=lambda pair: -len(pair[1])):
        fitting = (by_room[room] for room in range(len(ids), USUAL_NODES) if by_room[room])
        if not (found := next(fitting, None)):
            trees.extend(found := [Tree.empty()])
        (tree := found.pop()).add(number, ids)
        by_room[USUAL_NODES - len(tree.ids)].append(tree)
    return trees


def padded_size(nodes: int) -> int:
    """Nearly full trees get one size, since each new shape costs the kernels time and memory."""
    return USUAL_NODES if USUAL_NODES - 4 <= nodes < USUAL_NODES else nodes
