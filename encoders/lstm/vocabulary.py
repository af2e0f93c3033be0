"""The words that a model knows."""

from collections import Counter
from collections.abc import Sequence

from featstore.writing.entry_writer import UNKNOWN_ID

UNKNOWN = "<unk>"
BOUNDARY = "</s>"
BOUNDARY_ID = 1
SPECIAL = [UNKNOWN, BOUNDARY]


class Vocabulary:
    """Case matters. `<unk>` in a text is the unknown word, but `</s>` in a text is just a word."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self._ids = {word: n for n, word in enumerate(words) if n >= len(SPECIAL)}

    @classmethod
    def of_commonest(cls, counts: Counter[str], size: int) -> "Vocabulary":
        ranked = sorted(counts.keys() - {UNKNOWN}, key=lambda word: (-counts[word], word))
        return cls([*SPECIAL, *ranked][:size])

    def __len__(self) -> int:
        return len(self.words)

    def number(self, words: Sequence[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN_ID) for word in words]
