"""A first, quick pass over a text. It finds bad input before any long work starts."""

from dataclasses import dataclass
from itertools import islice

from encoders.text.reading import Example, Text
from featstore.errors import InputError
from featstore.fingerprints import ListFingerprint

_GROUP = 256


@dataclass(frozen=True)
class Survey:
    sentences: int
    lines: int
    """Fewer than the sentences, if lines were cut."""
    blank: int
    """Pairs that are left out, because one side is blank."""
    fingerprint: str


def survey(text: Text) -> Survey:
    content, sentences, lines, blank = ListFingerprint(), 0, 0, 0
    examples = text.examples("Reading")
    while group := list(islice(examples, _GROUP)):
        complete = [example for example in group if example.complete]
        blank += sum(bool(each.source or each.target) for each in group) - len(complete)
        if text.objective.parallel or text.objective.next_sentence:
            content.extend([part for example in complete for part in _deciding(example)])
        else:
            content.extend([example.source for example in complete])
        sentences, lines = sentences + len(complete), group[-1].line
    if not sentences:
        raise InputError(f"There is no whole example in {text}. Check that it is the right text.")
    return Survey(sentences, lines, blank, content.result())


def _deciding(example: Example) -> tuple[object, object]:
    return example.source, example.follows if example.target is None else example.target
