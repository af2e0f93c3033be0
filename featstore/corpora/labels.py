"""Labels are read as text, in any format. A column gets its type once all of it is known."""

import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpora.formats.lines import BLANKS
from featstore.corpora.formats.sample import NUMBER
from featstore.corpora.sentence import NO_LABEL
from featstore.spec import plain_scalar

IGNORED = "-100"
"""The label that torch's losses pass over."""

_LONGEST_CLASS = 1_000
_NO_CLASS = "\0"
_WHOLE = re.compile(r"[-+]?[0-9]+(\.0*)?")
_NO_NUMBER = ("NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL")


def is_unicode(text: str) -> bool:
    """Half of a surrogate pair cannot be stored."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def label_of(value: Any) -> str | None:
    """Raises ValueError, to which the caller adds the place."""
    if type(value) is not str:
        value = plain_scalar(value)
        if isinstance(value, list | dict):
            raise ValueError(f"{value!r:.80} is no label. Leave its column out with --columns.")
        if value is None or value != value:
            return None
        # pandas turns whole numbers into floats wherever some are missing.
        value = str(
            int(value) if type(value) is float and value % 1 == 0 and abs(value) < 1e15 else value
        )
    if not (value.isascii() or is_unicode(value)):
        raise ValueError(f"the label {value!r:.80} is not Unicode text.")
    return None if (label := value.strip(BLANKS)) in NO_LABEL else label


def text_label_of(value: Any) -> str | None:
    """A list, an object or a long text is none, and its column is left out."""
    label = _NO_CLASS if isinstance(value, (list, dict, bytes)) else label_of(value)
    return _NO_CLASS if label and len(label) > _LONGEST_CLASS else label


@dataclass
class LabelType:
    """The numbers of texts are stored as numbers. Those of words name classes, and stay text."""

    name: str
    of_texts: bool = False
    is_left_out: bool = False
    _has_text: bool = False
    _has_numbers: bool = False
    _has_fractions: bool = False
    _has_negatives: bool = False

    def see(self, distinct: pa.Array) -> None:
        if not pa.types.is_string(distinct.type):
            return
        self.is_left_out |= pc.index(distinct, _NO_CLASS).as_py() >= 0
        fractions = set[float]()
        for value in () if self._has_text else distinct.to_pylist():
            if NUMBER.fullmatch(value):
                self._has_numbers = True
                if not _WHOLE.fullmatch(value):
                    # 1.1 and 1.10 in one file are two sections or senses.
                    self._has_text |= float(value) in fractions
                    fractions.add(float(value))
                    self._has_fractions = True
                self._has_negatives |= -100 != float(value) < 0
            elif not (self.of_texts and value in _NO_NUMBER):
                self._has_text = True
                break

    def typed(self, labels: pa.DictionaryArray) -> pa.Array:
        return self._of_distinct(labels.dictionary).take(labels.indices)

    def _of_distinct(self, distinct: pa.Array) -> pa.Array:
        if not pa.types.is_string(distinct.type) or self.name == "lemma":
            return distinct
        if self._has_text or not self._has_numbers:
            return pc.if_else(pc.equal(distinct, IGNORED), None, distinct)
        if self._has_fractions and not self.of_texts:
            return distinct
        numbers = [None if v in _NO_NUMBER else float(v) for v in distinct.to_pylist()]
        if self._has_fractions:
            return pa.array(numbers, pa.float64())
        ignored = (None,) if self._has_negatives else (None, int(IGNORED))
        whole = pa.array([None if n is None or n in ignored else int(n) for n in numbers], "int64")
        return whole if self.of_texts else whole.cast(pa.string())
