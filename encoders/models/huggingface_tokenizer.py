"""A Hugging Face tokenizer, for which all input is ordinary text."""

import copy
import json
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from unicodedata import category

import tokenizers

from encoders.models.protocol import ModelOptions
from encoders.tokens.alignment import Encoding, Tokenizer
from featstore.errors import InputError, SettingError, listed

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
                f"Cannot tell where {type(tokenizer).__name__} puts its special pieces. "
                "Wrap the model in encoders.TappedModel, with a function as its tokenizer."
            )
        stop = start + len(bare)
        self.before, self.after = ids[:start], ids[stop:]
        self.types = (types[:start], types[start], types[stop:]) if any(types) else None
        """The token types before, in and after a sentence, unless all are 0."""
        if options.bos and not self.before:
            self.before = [_start_token(tokenizer, model_config)]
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


def _start_token(tokenizer: Any, model_config: Any) -> int:
    """Qwen names it in the model's config alone."""
    for token in (tokenizer.bos_token_id, getattr(model_config, "bos_token_id", None)):
        if isinstance(token, int):
            return token
    raise SettingError("This model has no token that begins a sequence. Leave out --bos.")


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
