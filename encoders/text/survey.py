"""A first, quick pass over a text. It finds bad input before any long work starts."""

import re
from dataclasses import dataclass

from encoders.lstm.vocabulary import unescape
from encoders.text.reading import Text
from featstore.errors import InputError
from featstore.fingerprints import ListFingerprint

_SAMPLE = 10_000
_RAW_SHARE = 0.2
# Two letters, so that "U.S." at the end of a tokenised line does not count.
_ATTACHED_PUNCTUATION = re.compile(r"""[^\W\d_]{2}([,;!?،؟]["'”»)]*( |$)|\.["'”»)]*$)""")


@dataclass(frozen=True)
class Survey:
    sentences: int
    blank: int
    """Pairs that are left out, because one side is blank."""
    fingerprint: str
    raw: tuple[bool, bool]
    """Whether the source and the target look untokenised."""


def survey(text: Text) -> Survey:
    content, sentences, blank, raw = ListFingerprint(), 0, 0, [0, 0]
    for example in text.examples("Reading"):
        if not example.complete:
            blank += bool(example.source or example.target)
            continue
        content.extend([example.source])
        if example.target is not None:
            content.extend([example.target])
        if text.objective.next_sentence:
            content.extend([example.follows])
        sentences += 1
        if sentences <= _SAMPLE:
            for side, words in enumerate([example.source, example.target or []]):
                raw[side] += bool(_ATTACHED_PUNCTUATION.search(unescape(" ".join(words))))
    if not sentences:
        raise InputError(f"There is no whole example in {text}. Check that it is the right text.")
    source, target = (count > _RAW_SHARE * min(sentences, _SAMPLE) for count in raw)
    return Survey(sentences, blank, content.result(), (source, target))
