"""A first, quick pass over a text. It finds bad input before any long work starts."""

import re
from dataclasses import dataclass
from itertools import islice

from encoders.lstm.vocabulary import unescape
from encoders.text.reading import Example, Text
from featstore.errors import InputError
from featstore.fingerprints import ListFingerprint

_GROUP = 256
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
    examples = text.examples("Reading")
    while group := list(islice(examples, _GROUP)):
        complete = [example for example in group if example.complete]
        blank += sum(bool(each.source or each.target) for each in group) - len(complete)
        if text.objective.parallel or text.objective.next_sentence:
            content.extend([part for example in complete for part in _deciding(example)])
        else:
            content.extend([example.source for example in complete])
        for example in complete[: max(_SAMPLE - sentences, 0)]:
            for side, words in enumerate([example.source, example.target or []]):
                raw[side] += bool(_ATTACHED_PUNCTUATION.search(unescape(" ".join(words))))
        sentences += len(complete)
    if not sentences:
        raise InputError(f"There is no whole example in {text}. Check that it is the right text.")
    source, target = (count > _RAW_SHARE * min(sentences, _SAMPLE) for count in raw)
    return Survey(sentences, blank, content.result(), (source, target))


def _deciding(example: Example) -> tuple[object, object]:
    return example.source, example.follows if example.target is None else example.target
