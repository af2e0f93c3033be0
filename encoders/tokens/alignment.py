"""Gives every word of a sentence a run of one or more tokens, and audits how that went."""

import operator
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from encoders.tokens.texts import Cut, Tokens, words_as_tokens
from featstore.corpus.sentences import Sentence
from featstore.corpus.texts import Text
from featstore.errors import InputError, SettingError

_SPACE = re.compile(r"\s")

WORD_AUDIT = (
    *("words_without_pieces", "words_with_unknown_pieces", "special_words", "words_with_spaces"),
    *("long_sentences", "cut_words", "words_sharing_pieces"),
)

Span = tuple[int, int]
"""Where some characters of a text start and stop."""


class Encoding(NamedTuple):
    ids: Sequence[int]
    offsets: Sequence[Span] = ()
    """Each token's characters. Only an encoding of natural text has them."""
    spells_special: bool = False
    """Whether the plain tokenizer would have found a special token here."""


class Tokenizer(Protocol):
    before: Sequence[int]
    """The special tokens that open a sentence."""
    after: Sequence[int]
    unknown: int | None
    limit: int | None
    """The most tokens that the tokenizer says its model takes."""
    start: int | None
    """The token that begins a text, whether or not it is put there."""

    def encode_words(self, words: list[str]) -> list[Encoding]:
        """Each as it would be split after a space."""

    def encode_texts(self, texts: list[str]) -> list[Encoding]:
        """With offsets, and with no text read as a special token."""

    def tokenize(self, text: Text, cut: Cut | None) -> Tokens:
        """As the model's own users would, with all its special tokens."""


@dataclass
class LookupTokenizer:
    """A user's dict or function from a word to its id or ids."""

    lookup: Mapping[str, Any] | Callable[[str], Any]
    before: Sequence[int]
    after: Sequence[int]
    unknown: int | None
    limit: int | None = None
    start: int | None = None

    def encode_words(self, words: list[str]) -> list[Encoding]:
        return [Encoding(self._ids(word)) for word in words]

    def encode_texts(self, texts: list[str]) -> list[Encoding]:
        raise SettingError("input='text' needs a Hugging Face tokenizer, which gives offsets.")

    def tokenize(self, text: Text, cut: Cut | None) -> Tokens:
        words, aligned = words_as_tokens(text), Alignment()
        own = [
            (token, form, place)
            for form, place in zip(words.strings, words.places or [], strict=True)
            for token in self._ids(form) or [_unknown_token(self, form, aligned, words=1)]
        ]
        before, after = ([(n, f"<{n}>", None) for n in ids] for ids in (self.before, self.after))
        if cut and (room := cut.window - len(before + after)) < len(own):
            words.uncut_length = len(before + own + after)
            own = own[:room] if cut.keep == "first" else own[-room:]
        words.ids, words.strings, words.places = map(list, zip(*before, *own, *after, strict=True))
        words.audit["texts_with_unknown_tokens"] = self.unknown in words.ids
        return words

    def _ids(self, word: str) -> list[int]:
        lookup = self.lookup
        found: Any = lookup.get(word) if isinstance(lookup, Mapping) else lookup(word)
        found = found.tolist() if hasattr(found, "tolist") else found
        ids = () if found is None else found if isinstance(found, Iterable) else [found]
        try:
            return [operator.index(token) for token in ids]
        except TypeError:
            raise InputError(
                f"The tokenizer gave {found!r:.80} for the word {word!r}. It must give a whole "
                "number, a list of them, or None."
            ) from None


@dataclass
class Alignment:
    """Word i has ids[starts[i]:stops[i]]. Neither starts nor stops ever fall."""

    ids: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    stops: list[int] = field(default_factory=list)
    audit: Counter[str] = field(default_factory=Counter)


def align_words(sentences: Sequence[Sentence], tokenizer: Tokenizer) -> list[Alignment]:
    """Each word is split on its own, so none can take or lose a neighbour's tokens."""
    words = list(dict.fromkeys(form for sentence in sentences for form in sentence.forms))
    encodings = dict(zip(words, tokenizer.encode_words(words), strict=True))
    alignments = []
    for sentence in sentences:
        alignments.append(aligned := Alignment())
        for form in sentence.forms:
            encoding = encodings[form]
            aligned.starts.append(len(aligned.ids))
            aligned.ids += encoding.ids or [_unknown_token(tokenizer, form, aligned, words=1)]
            aligned.stops.append(len(aligned.ids))
            if encoding.spells_special:
                aligned.audit["special_words"] += 1
    return alignments


def align_text(sentences: Sequence[Sentence], tokenizer: Tokenizer) -> list[Alignment]:
    """The natural text is split whole, and a word gets every token that touches its span."""
    written = [sentence.written() for sentence in sentences]
    encodings = tokenizer.encode_texts([text for text, _ in written])
    return [
        _align_spans(text, Counter(spans), encoding, tokenizer)
        for (text, spans), encoding in zip(written, encodings, strict=True)
    ]


def _align_spans(
    text: str, words_of: Counter[Span], encoding: Encoding, tokenizer: Tokenizer
) -> Alignment:
    """Several words may have one span, as "de" and "el" have that of "del"."""
    spans = list(words_of)
    aligned, used = Alignment(), 0
    for span, run in zip(spans, _tokens_of_spans(spans, encoding.offsets), strict=True):
        words = words_of[span]
        if run is None:
            aligned.ids.append(_unknown_token(tokenizer, text[slice(*span)], aligned, words))
            length = 1
        else:
            aligned.ids += encoding.ids[used : run.stop]
            used, length = run.stop, len(run)
        aligned.starts += [len(aligned.ids) - length] * words
        aligned.stops += [len(aligned.ids)] * words
    if encoding.spells_special:
        alone = tokenizer.encode_words([text[slice(*span)] for span in spans])
        # One at least: glued words can spell what none of them does.
        aligned.audit["special_words"] = max(1, sum(each.spells_special for each in alone))
    return aligned


def _tokens_of_spans(spans: list[Span], offsets: Sequence[Span]) -> list[range | None]:
    starts, stops = zip(*spans, strict=True)
    runs: list[range | None] = [None] * len(spans)
    last = 0
    for token, (start, stop) in enumerate(offsets):
        # A token that is only the space before a span belongs to that span.
        first = min(max(bisect_right(stops, start), last), len(spans) - 1)
        last = max(bisect_left(starts, stop) - 1, first)
        for span in range(first, last + 1):
            earlier = runs[span]
            runs[span] = range(earlier.start if earlier else token, token + 1)
    return runs


def _unknown_token(tokenizer: Tokenizer, form: str, aligned: Alignment, words: int) -> int:
    if tokenizer.unknown is None:
        raise InputError(
            f"The tokenizer gives no token for the word {form!r}, and has no unknown token to "
            "stand in. Set its unk_token, or pass unknown= to TappedModel."
        )
    aligned.audit["words_without_pieces"] += words
    return tokenizer.unknown


def audit_sentence(
    sentence: Sentence, aligned: Alignment, room: int, unknown: int | None
) -> Counter[str]:
    runs = list(zip(aligned.starts, aligned.stops, strict=True))
    counts = aligned.audit.copy()
    if unknown in aligned.ids:
        with_unknown = sum(unknown in aligned.ids[start:stop] for start, stop in runs)
        counts["words_with_unknown_pieces"] = with_unknown - counts["words_without_pieces"]
    counts["words_with_spaces"] = sum(bool(_SPACE.search(form)) for form in sentence.forms)
    counts["long_sentences"] = int(len(aligned.ids) > room)
    counts["cut_words"] = sum(stop - start > room for start, stop in runs)
    shared = [n for n in range(1, len(runs)) if aligned.starts[n] < aligned.stops[n - 1]]
    counts["words_sharing_pieces"] = len({*shared, *(n - 1 for n in shared)})
    return +counts
