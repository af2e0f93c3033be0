"""Notices held-out sentences that training has too, or near copies of them."""

from array import array
from collections import defaultdict

import numpy as np

from featstore.corpora.splitting import copy_key

_MOST_SHARED = 0.1
"""Of a split's words. Real corpora repeat some short sentences, such as "Thanks"."""


class Overlap:
    def __init__(self) -> None:
        self._hashes: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._lengths: dict[str, array[int]] = defaultdict(lambda: array("i"))

    def add(self, forms: list[str], split: str) -> None:
        self._hashes[split].append(copy_key(forms))
        self._lengths[split].append(len(forms))

    def warnings(self, corpus: str, trained_on: str | None = None) -> list[str]:
        """Of so much overlap that every probe should say it."""
        train = f"the train split of {trained_on}" if trained_on else "its train split"
        return [
            f"{share:.0%} of the {split} words of {corpus} are in sentences that {train} has too, "
            "which inflates scores."
            for split in ("dev", "test")
            if (share := self._shared(split)[1]) > _MOST_SHARED
        ]

    def notices(self, corpus: str) -> list[str]:
        """Of less."""
        count, share = self._shared("test")
        if not count or share > _MOST_SHARED:
            return []
        return [
            f"{count:,} of the {len(self._hashes['test']):,} test sentences of {corpus} also occur "
            f"in train. They hold {share:.1%} of the test words."
        ]

    def _shared(self, split: str) -> tuple[int, float]:
        """How many sentences of the split train has too, and their share of its words."""
        if not self._hashes[split]:
            return 0, 0.0
        shared = np.isin(self._hashes[split], self._hashes["train"])
        return int(shared.sum()), float(np.average(shared, weights=self._lengths[split]))
