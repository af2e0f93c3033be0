"""Notices held-out sentences that training has too, which would inflate every score."""

from array import array
from collections import defaultdict

import numpy as np

_MOST_SHARED = 0.1
"""Of a split's words. Real corpora repeat some short sentences, such as "Thanks"."""


class Overlap:
    def __init__(self) -> None:
        self._hashes: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._lengths: dict[str, array[int]] = defaultdict(lambda: array("i"))

    def add(self, forms: list[str], split: str) -> None:
        self._hashes[split].append(hash(tuple(forms)))
        self._lengths[split].append(len(forms))

    def warnings(self, corpus: str, trained_on: str | None = None) -> list[str]:
        train = f"the train split of {trained_on}" if trained_on else "its train split"
        found = []
        for split in ("dev", "test"):
            if self._hashes[split]:
                shared = np.isin(self._hashes[split], self._hashes["train"])
                if (share := np.average(shared, weights=self._lengths[split])) > _MOST_SHARED:
                    found.append(
                        f"{share:.0%} of the {split} words of {corpus} are in sentences that "
                        f"{train} has too, which inflates scores."
                    )
        return found
