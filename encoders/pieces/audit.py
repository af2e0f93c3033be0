"""Counts the words that needed more than plain splitting."""

import re
from collections import Counter
from collections.abc import Mapping

from encoders.pieces.alignment import Pieces
from featstore.corpus.sentences import Sentence

_SPACE = re.compile(r"\s")

MEANINGS = {
    "words_without_pieces": ("word", "without a piece", "given the unknown piece"),
    "words_with_unknown_pieces": ("word", "with an unknown piece", "not in the vocabulary"),
    "special_words": ("word", "spelling a special token", "kept as text"),
    "words_with_spaces": ("word", "with a space", "kept as one word"),
    "long_sentences": ("sentence", "longer than the window", "encoded in overlapping windows"),
    "cut_words": ("word", "longer than the window", "cut to the first pieces"),
    "words_sharing_pieces": ("word", "sharing a piece", "with a neighbour"),
}


def audit_sentence(
    sentence: Sentence, pieces: Pieces, room: int, unknown: int | None
) -> Counter[str]:
    runs = list(zip(pieces.starts, pieces.stops, strict=True))
    counts = pieces.audit.copy()
    if unknown in pieces.ids:
        with_unknown = sum(unknown in pieces.ids[start:stop] for start, stop in runs)
        counts["words_with_unknown_pieces"] = with_unknown - counts["words_without_pieces"]
    counts["words_with_spaces"] = sum(bool(_SPACE.search(form)) for form in sentence.forms)
    counts["long_sentences"] = int(len(pieces.ids) > room)
    counts["cut_words"] = sum(stop - start > room for start, stop in runs)
    shared = [n for n in range(1, len(runs)) if pieces.starts[n] < pieces.stops[n - 1]]
    counts["words_sharing_pieces"] = len({*shared, *(n - 1 for n in shared)})
    return +counts


def audit_lines(audit: Mapping[str, int]) -> list[str]:
    """Nothing for a model that reads whole words."""
    lines = []
    for key, (unit, what, done) in MEANINGS.items():
        if (count := audit.get(key)) is not None:
            found = f"{count:>8,} {unit}{'' if count == 1 else 's'} {what}"
            lines.append(f"{found} ({done})" if count else found)
    return ["Audit:", *lines] if lines else []
