"""Cuts a sentence that is too long for a model into overlapping windows."""

from typing import NamedTuple

import numpy as np

from encoders.pieces.alignment import Pieces
from featstore.rows import Indices


class Window(NamedTuple):
    ids: tuple[int, ...]
    words: Indices
    """The words of the sentence that are taken from this window."""
    starts: Indices
    """Where their pieces are in `ids`."""
    stops: Indices


def cut_windows(pieces: Pieces, room: int, causal: bool) -> list[Window]:
    """Windows of at most `room` pieces, between which every word is taken exactly once.

    A word comes from where it has the most pieces on its shorter side or, for a model that
    cannot look ahead, before it. A word that no window can hold keeps its first pieces.
    """
    starts, stops = np.array(pieces.starts), np.array(pieces.stops)
    if len(pieces.ids) <= room:
        return [Window(tuple(pieces.ids), np.arange(len(starts)), starts, stops)]
    stops = np.minimum(stops, starts + room)
    spans = _spans(starts, stops, room)
    best, chosen = np.full(len(starts), -1), np.zeros(len(starts), np.int64)
    for number, (first, last) in enumerate(spans):
        words = slice(first, last + 1)
        left, right = starts[words] - starts[first], stops[last] - stops[words]
        context = left if causal else np.minimum(left, right) * room + left + right
        chosen[words] = np.where(context > best[words], number, chosen[words])
        best[words] = np.maximum(context, best[words])
    windows = []
    for number, (first, last) in enumerate(spans):
        if len(taken := first + np.flatnonzero(chosen[first : last + 1] == number)):
            ids, offset = tuple(pieces.ids[starts[first] : stops[last]]), starts[first]
            windows.append(Window(ids, taken, starts[taken] - offset, stops[taken] - offset))
    return windows


def _spans(starts: Indices, stops: Indices, room: int) -> list[tuple[int, int]]:
    """Each window's first and last word. They begin half a window apart, and the last is full."""
    final = int(np.searchsorted(starts, stops[-1] - room))
    spans, first = [], 0
    while True:
        last = int(np.searchsorted(stops, starts[first] + room, side="right")) - 1
        spans.append((first, last))
        if first == final:
            return spans
        halfway = int(np.searchsorted(starts, starts[first] + max(room // 2, 1)))
        first = min(halfway, last + 1, final)
