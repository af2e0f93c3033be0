"""A Hugging Face tokenizer, on words and on whole texts. A word never spells a special token."""

import copy
import json
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from unicodedata import category

import numpy as np
import tokenizers

from encoders.models.protocol import ModelOptions
from encoders.tokens.alignment import Encoding, Tokenizer
from encoders.tokens.texts import Cut, Place, Tokens, render, target_tokens, whole
from featstore.corpus.texts import Text
from featstore.errors import InputError, SettingError, listed
from featstore.rows import Vectors

_NO_LIMIT = 1 << 24
"""Tokenizers that have none state a huge number."""


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, tokenizer: Any, options: ModelOptions, model_config: Any = None) -> None:
        tokenizer = _in_language(tokenizer, options)
        self._fast = getattr(tokenizer, "is_fast", False)
        if self._fast and getattr(tokenizer.backend_tokenizer.model, "dropout", None):
            tokenizer = copy.deepcopy(tokenizer)
            tokenizer.backend_tokenizer.model.dropout = None
        self._tokenizer, self.size = tokenizer, len(tokenizer)
        added = added_tokens(tokenizer)
        self._special = {*tokenizer.all_special_ids, *(n for n in added if added[n].special)}
        self.unknown: int | None = tokenizer.unk_token_id
        limit = tokenizer.model_max_length
        self.limit = int(limit) if 0 < limit < _NO_LIMIT else None

        both, first, second, bare = self._plain(["a b", "a", "b", "a 1 ."])["input_ids"]
        # Asked by trial, since many tokenizers ignore add_prefix_space or apply it inside words.
        self._space = "" if both == first + second else " "
        framed = tokenizer("a 1 .", verbose=False)
        ids, types = framed["input_ids"], framed.get("token_type_ids", [])
        start = next((n for n in range(len(ids)) if bare and ids[n : n + len(bare)] == bare), None)
        if start is None:
            raise InputError(
                f"Cannot tell where {type(tokenizer).__name__} puts its special tokens. "
                "Wrap the model in encoders.TappedModel, with a function as its tokenizer."
            )
        stop = start + len(bare)
        self.before, self.after = ids[:start], ids[stop:]
        self.types = (types[:start], types[start], types[stop:]) if any(types) else None
        """The token types before, in and after a sentence, unless all are 0."""
        self._added_start: list[int] = []
        self.start = _start_token(tokenizer, model_config)
        self._decoding_config = model_config if options.decodes else None
        if options.bos and not self.before:
            if self.start is None:
                raise SettingError(
                    "This model has no token that begins a sequence. Leave out --bos."
                )
            self.before = self._added_start = [self.start]
            self.types = self.types and ([types[0]], *self.types[1:])

    def encode_words(self, words: list[str]) -> list[Encoding]:
        spaced = [word if word.startswith(" ") else self._space + word for word in words]
        return self._encode(spaced, with_offsets=False)

    def encode_texts(self, texts: list[str]) -> list[Encoding]:
        if not self._fast:
            raise InputError(
                f"--input text aligns by offsets, which {type(self._tokenizer).__name__} does not "
                "give. Use --input words."
            )
        skips = list(map(self._dropped_at_start, texts))
        rests = [text[skip:] for text, skip in zip(texts, skips, strict=True)]
        return [
            encoding._replace(
                offsets=[(start + skip, stop + skip) for start, stop in encoding.offsets]
            )
            for encoding, skip in zip(self._encode(rests, with_offsets=True), skips, strict=True)
        ]

    def tokenize(self, text: Text, cut: Cut | None) -> Tokens:
        if self._decoding_config:
            return target_tokens(text, self._as_target, self._ids_of)
        texts, segments = text.segments, whole(text.segments)
        if text.messages:
            written, segments = render(self._tokenizer, text.messages)
            texts = [written]
        # A chat template writes the special tokens itself.
        framed = {"add_special_tokens": not text.messages, "return_offsets_mapping": self._fast}
        encoded = self._tokenizer(*texts, **framed, verbose=False)
        start = [n for n in self._added_start if [n] != encoded["input_ids"][:1]]
        tokens = self._tokens(texts, segments, encoded, start)
        if cut and len(tokens.ids) > cut.window:
            uncut_length, first = len(tokens.ids), tokens.ids[0]
            is_written = text.messages or (self._added_start and not start)
            if cut.keep == "last" and is_written and first in (*self.before, self._bos):
                start = [first]
            self._cutter.truncation_side = "right" if cut.keep == "first" else "left"
            most = cut.window - len(start)
            encoded = self._cutter(*texts, **framed, truncation=True, max_length=most)
            tokens = self._tokens(texts, segments, encoded, start)
            tokens.uncut_length = uncut_length
        tokens.audit["texts_with_unknown_tokens"] = self._has_unknown(tokens)
        tokens.audit["texts_with_special_tokens"] = any(
            special in segment for segment in text.segments for special in self._spellings
        )
        tokens.audit["glued_pairs"] = bool(texts[1:]) and self._glues_pairs
        return tokens

    @property
    def mask(self) -> int | None:
        return self._tokenizer.mask_token_id  # type: ignore[no-any-return]

    def word_marks(self) -> Vectors:
        """(tokens, 3): whether each begins a word after a space, ends the text, or does neither."""
        strings = self._tokenizer.convert_ids_to_tokens(list(range(self.size)))
        marks = np.zeros((self.size, 3), np.float32)
        marks[:, 0] = [str(each).startswith(("Ġ", "▁", " ")) for each in strings]
        if not marks.any() and any(str(each).startswith("##") for each in strings):
            marks[:, 0] = [not str(each).startswith("##") for each in strings]
        if (end := self._tokenizer.eos_token_id) is not None:
            marks[end, :2] = 0, 1
        marks[:, 2] = 1 - marks.sum(axis=1)
        return marks

    def _ids_of(self, text: str) -> list[int]:
        return list(self._tokenizer(text, verbose=False)["input_ids"])

    def _as_target(self, text: Text, _: Cut | None) -> Tokens:
        """As in training: after the start token, and without the end, which is only predicted."""
        start = getattr(self._decoding_config, "decoder_start_token_id", None)
        if start is None or hasattr(self._tokenizer, "set_src_lang_special_tokens"):
            raise InputError(
                "This model's decoder begins with a language, or its config has no "
                "decoder_start_token_id, so --site decoder cannot tell what it should read."
            )
        given = {"text_target": text.segments[0], "return_offsets_mapping": self._fast}
        encoded = self._tokenizer(**given, verbose=False)
        tokens = self._tokens(text.segments, whole(text.segments), encoded, [start])
        if tokens.ids[1:][-1:] == [self._tokenizer.eos_token_id]:
            del tokens.ids[-1], tokens.strings[-1]
            tokens.places = tokens.places and tokens.places[:-1]
        tokens.audit["texts_with_unknown_tokens"] = self._has_unknown(tokens)
        return tokens

    def _tokens(
        self, texts: list[str], segments: list[Place], encoded: Any, start: list[int]
    ) -> Tokens:
        ids, types = start + encoded["input_ids"], encoded.get("token_type_ids", [])
        strings = self._tokenizer.convert_ids_to_tokens(ids)
        tokens = Tokens(texts, segments, ids, list(map(str, strings)), None)
        tokens.types = [0] * len(start) + types if any(types) else None
        if self._fast:
            halves, offsets = encoded.sequence_ids(), encoded["offset_mapping"]
            skips = list(map(self._shift_of, texts))
            tokens.places = [None for _ in start]
            tokens.places += [
                None if half is None else Place(half, first + skips[half], end + skips[half])
                for half, (first, end) in zip(halves, offsets, strict=True)
            ]
        return tokens

    def _shift_of(self, text: str) -> int:
        """By how many characters its offsets fall short. See `_dropped_at_start`."""
        if not (skip := self._dropped_at_start(text)):
            return 0
        both, rest = self._plain([text, text[skip:]], return_offsets_mapping=True)["offset_mapping"]
        return skip + rest[-1][1] - both[-1][1] if both and rest else 0

    def _has_unknown(self, tokens: Tokens) -> bool:
        """Some tokenizers name their start or end token as the unknown one too."""
        return self.unknown not in (self._bos, self._tokenizer.eos_token_id) and (
            self.unknown in tokens.ids
        )

    @cached_property
    def _bos(self) -> int | None:
        return self._tokenizer.bos_token_id  # type: ignore[no-any-return]

    @cached_property
    def _spellings(self) -> list[str]:
        return list(filter(None, self._tokenizer.convert_ids_to_tokens(sorted(self._special))))

    @cached_property
    def _glues_pairs(self) -> bool:
        pair, alone = (len(self._tokenizer(*x)["input_ids"]) for x in (["a", "b"], ["a"]))
        return pair == alone + len(self._plain(["b"])["input_ids"][0])

    @cached_property
    def _cutter(self) -> Any:
        """A copy, as truncation changes a tokenizer, which may be the caller's."""
        return copy.deepcopy(self._tokenizer)

    def _dropped_at_start(self, text: str) -> int:
        """SentencePiece's normaliser shifts every offset when it drops a text's first character."""
        normalizer = self._tokenizer.backend_tokenizer.normalizer
        dropped = (
            normalizer and category(character) == "Cc" and not normalizer.normalize_str(character)
            for character in text
        )
        return next((place for place, gone in enumerate(dropped) if not gone), len(text))

    def _encode(self, texts: list[str], *, with_offsets: bool) -> list[Encoding]:
        plain = self._plain(texts, return_offsets_mapping=with_offsets)
        offsets = plain["offset_mapping"] if with_offsets else [()] * len(texts)
        encodings = list(map(Encoding, plain["input_ids"], offsets))
        for number, encoding in enumerate(encodings):
            if not self._special.isdisjoint(encoding.ids):
                literal = self._encode_literally(texts[number])
                if literal.ids != encoding.ids:
                    encodings[number] = literal._replace(spells_special=True)
        return encodings

    def _plain(self, texts: list[str], split_special_tokens: bool = False, **options: bool) -> Any:
        return self._tokenizer(
            texts,
            add_special_tokens=False,
            split_special_tokens=split_special_tokens,
            return_attention_mask=False,
            verbose=False,
            **options,
        )

    def _encode_literally(self, text: str) -> Encoding:
        if self._fast:
            encoding = self._literal.encode(text, add_special_tokens=False)
            return Encoding(encoding.ids, encoding.offsets)
        (ids,) = self._plain([text], not _is_mistrals(self._tokenizer))["input_ids"]
        kept = (self.unknown if token in self._special else token for token in ids)
        return Encoding([token for token in kept if token is not None])

    @cached_property
    def _literal(self) -> Any:
        """A copy in which no text spells a special token, since each has another name.

        split_special_tokens is not enough where they are in the vocabulary too, as for T5.
        """
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str())
        special = [added for added in spec["added_tokens"] if added["id"] in self._special]
        model = spec["model"]
        # BPE reaches a token only by its merges. A single character may be ordinary text too.
        hidden = {
            added["content"]: f"\U0010ffff special {added['id']}"
            for added in special
            if model["type"] != "BPE" and len(added["content"]) > 1
        }
        for added in special:
            added.update(special=True, content=hidden.get(added["content"], added["content"]))
        if isinstance(model["vocab"], dict):
            model["vocab"] = {hidden.get(token, token): n for token, n in model["vocab"].items()}
            model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
        else:
            model["vocab"] = [[hidden.get(token, token), score] for token, score in model["vocab"]]
        spec.update(truncation=None, padding=None)
        literal = tokenizers.Tokenizer.from_str(json.dumps(spec))
        literal.encode_special_tokens = True
        return literal


def added_tokens(tokenizer: Any) -> dict[int, Any]:
    return {} if _is_mistrals(tokenizer) else dict(tokenizer.added_tokens_decoder)


def _is_mistrals(tokenizer: Any) -> bool:
    """It adds no tokens, finds no special ones in text, and raises if asked about either."""
    return getattr(tokenizer, "backend", None) == "mistral_common"


def _start_token(tokenizer: Any, model_config: Any) -> int | None:
    """Qwen names it in the model's config alone."""
    named = tokenizer.bos_token_id, getattr(model_config, "bos_token_id", None)
    return next((token for token in named if isinstance(token, int)), None)


def _in_language(tokenizer: Any, options: ModelOptions) -> Any:
    """NLLB and its kin mark each sentence with a language, as saved unless they are told."""
    if not hasattr(tokenizer, "set_src_lang_special_tokens"):
        options.refuse("a tokenizer that marks no language", "language")
        return tokenizer
    added = (token.content for token in added_tokens(tokenizer).values() if token.special)
    named = tokenizer.special_tokens_map.values()
    marks = [token.strip("_") for token in added if token not in named]
    codes = list(getattr(tokenizer, "lang_code_to_id", None) or marks)
    if options.language not in codes:
        problem = (
            f"has no language {options.language!r}" if options.language else "needs a language"
        )
        near = get_close_matches(str(options.language or ""), codes, 5, 0.5)
        raise SettingError(
            f"This model's tokenizer {problem}, with which it marks each sentence. Give that of "
            f"the corpus as --language, from: {listed(near or codes, 250)}."
        )
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.src_lang = options.language
    return tokenizer
