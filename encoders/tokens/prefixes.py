"""Packs sequences into prefix trees, so that a causal model computes a shared beginning once.

A tree is run as one sequence, in which each token has its own position and sees only its ancestors.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from featstore.rows import Indices

_LEAST_NODES, _MOST_NODES = 96, 1024
"""Attention costs the square of a tree's size, and each new tree computes its beginning again."""
_NODES_PER_SHARED = 5


class Tree(NamedTuple):
    """Its nodes are in depth-first order."""

    ids: list[int]
    positions: list[int]
    ends: list[int]
    """For each node, where its descendants stop."""
    paths: dict[int, Indices]
    """The nodes of each sequence, by that sequence's number."""


def prefix_trees(sequences: Sequence[Sequence[int]]) -> list[Tree]:
    trees, path, last = list[Tree](), list[int](), list[int]()
    for number in sorted(range(len(sequences)), key=lambda n: tuple(sequences[n])):
        ids = list(sequences[number])
        shared = len(list(takewhile(bool, map(int.__eq__, ids, last))))
        room = max(min(_NODES_PER_SHARED * shared, shared + _MOST_NODES), _LEAST_NODES)
        if not trees or len(trees[-1].ids) + len(ids) - shared > room:
            trees.append(Tree([], [], [], {}))
            shared = 0
        tree, first = trees[-1], len(trees[-1].ids)
        path = [*path[:shared], *range(first, first + len(ids) - shared)]
        tree.ids.extend(ids[shared:])
        tree.positions.extend(range(shared, len(ids)))
        tree.ends.extend(ids[shared:])
        for node in path:
            tree.ends[node] = len(tree.ids)
        tree.paths[number], last = np.array(path), ids
    return trees


def strains(path: Indices) -> tuple[int, int, int]:
    """What could make a model compute a sequence wrongly in its tree.

    Its length, for a sliding window; its reach there, for a window that counts nodes; and how far
    its nodes are from their positions, for recurrence and for positions that ignore the given ones.
    """
    return len(path), int(path[-1] - path[0]), int(path[-1]) - len(path) + 1
