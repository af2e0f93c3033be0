"""Whether a text is tokenised, going by its first lines."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from encoders.lstm.vocabulary import unescape
from encoders.text.reading import Text

log = logging.getLogger(__name__)

_LINES = 10_000
_TELLING_SHARE = 0.2
_SIGNS = {
    # Two letters, so that "U.S." at the end of a tokenised line does not count.
    "attached": re.compile(r"""[^\W\d_]{2}([,;!?،؟]["'”»)]*( |$)|\.["'”»)]*$)"""),
    "detached": re.compile(r"\w [,.]( |$)"),
    "unspaced": re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{8}|[\u0e00-\u0e7f]{25}"),
}


class Look(NamedTuple):
    """A text without punctuation is neither."""

    raw: bool
    tokenised: bool


def looks_of(text: Text) -> list[Look]:
    """Of each side that is plain words. Corpus files and tagged text have none."""
    if text.objective.tags or not text.sources[0].is_plain:
        return []
    whole_lines = replace(text, cuts_lines=False).examples("Reading")
    examples = [example for example in islice(whole_lines, _LINES) if example.complete]
    sides = [[e.source for e in examples], [e.target or [] for e in examples]]
    looks = []
    for path, side in zip(filter(None, [text.paths[0], text.target]), sides, strict=False):
        lines = [unescape(" ".join(words)) for words in side]
        counts = Counter(name for name, sign in _SIGNS.items() for n in lines if sign.search(n))
        told = {name for name, count in counts.items() if count > _TELLING_SHARE * len(lines)}
        if "unspaced" in told:
            log.warning(
                "%s has no spaces between its words, and Moses adds none, so whole phrases will "
                "count as words. Split it into words or characters first.",
                path.name,
            )
        looks.append(Look("attached" in told, "detached" in told and "attached" not in told))
    return looks
