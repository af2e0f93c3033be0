"""A Hugging Face tokenizer as a splitter, for which all input is ordinary text."""

import copy
import json
import logging
from functools import cached_property
from typing import Any
from unicodedata import category

import tokenizers

from encoders.pieces.splitter import Split
from featstore.errors import InputError

log = logging.getLogger(__name__)

_NO_LIMIT = 1 << 24
"""Tokenizers that have none state a huge number."""


class TokenizerSplitter:
    def __init__(self, tokenizer: Any) -> None:
        self._fast = getattr(tokenizer, "is_fast", False)
        if self._fast and getattr(tokenizer.backend_tokenizer.model, "dropout", None):
            tokenizer = copy.deepcopy(tokenizer)
            tokenizer.backend_tokenizer.model.dropout = None
        self._tokenizer, self.size = tokenizer, len(tokenizer)
        added = tokenizer.added_tokens_decoder
        self._special = {*tokenizer.all_special_ids, *(n for n in added if added[n].special)}
        self.unknown: int | None = tokenizer.unk_token_id
        limit = tokenizer.model_max_length
        self.limit = int(limit) if 0 < limit < _NO_LIMIT else None

        both, first, second, bare = self._plain(["a b", "a", "b", "a 1 ."])["input_ids"]
        # Asked by trial, since many tokenizers ignore add_prefix_space or apply it inside words.
        self._space = "" if both == first + second else " "
        framed = tokenizer("a 1 .", return_token_type_ids=True, verbose=False)
        ids, types = framed["input_ids"], framed["token_type_ids"]
        start = next((n for n in range(len(ids)) if bare and ids[n : n + len(bare)] == bare), None)
        if start is None:
            raise InputError(
                f"Cannot tell where {type(tokenizer).__name__} puts its special pieces. "
                "Wrap the model in encoders.TappedModel, with a function as its tokenizer."
            )
        stop = start + len(bare)
        self.before, self.after = ids[:start], ids[stop:]
        typed = "token_type_ids" in tokenizer.model_input_names and any(types)
        self.types = (types[:start], types[start], types[stop:]) if typed else None
        """The token types before, in and after a sentence, unless all are 0."""
        if language := getattr(tokenizer, "src_lang", None):
            log.warning(
                "This tokenizer takes every sentence to be in the language %s. For another, save "
                "it with another src_lang, and name that folder with --tokenizer.",
                language,
            )

    def split_words(self, words: list[str]) -> list[Split]:
        spaced = [word if word.startswith(" ") else self._space + word for word in words]
        return self._split(spaced, with_offsets=False)

    def split_texts(self, texts: list[str]) -> list[Split]:
        if not self._fast:
            raise InputError(
                f"--input text aligns by offsets, which {type(self._tokenizer).__name__} does not "
                "give. Use --input words."
            )
        skips = list(map(self._dropped_at_start, texts))
        rests = [text[skip:] for text, skip in zip(texts, skips, strict=True)]
        return [
            split._replace(offsets=[(start + skip, stop + skip) for start, stop in split.offsets])
            for split, skip in zip(self._split(rests, with_offsets=True), skips, strict=True)
        ]

    def _dropped_at_start(self, text: str) -> int:
        """SentencePiece's normaliser shifts every offset when it drops a text's first character."""
        normalizer = self._tokenizer.backend_tokenizer.normalizer
        dropped = (
            normalizer and category(character) == "Cc" and not normalizer.normalize_str(character)
            for character in text
        )
        return next((place for place, gone in enumerate(dropped) if not gone), len(text))

    def _split(self, texts: list[str], *, with_offsets: bool) -> list[Split]:
        plain = self._plain(texts, return_offsets_mapping=with_offsets)
        offsets = plain["offset_mapping"] if with_offsets else [()] * len(texts)
        splits = list(map(Split, plain["input_ids"], offsets))
        for number, split in enumerate(splits):
            if not self._special.isdisjoint(split.ids):
                literal = self._split_literally(texts[number])
                if literal.ids != split.ids:
                    splits[number] = literal._replace(spells_special=True)
        return splits

    def _plain(self, texts: list[str], split_special_tokens: bool = False, **options: bool) -> Any:
        return self._tokenizer(
            texts,
            add_special_tokens=False,
            split_special_tokens=split_special_tokens,
            return_attention_mask=False,
            verbose=False,
            **options,
        )

    def _split_literally(self, text: str) -> Split:
        if self._fast:
            encoding = self._literal.encode(text, add_special_tokens=False)
            return Split(encoding.ids, encoding.offsets)
        (ids,) = self._plain([text], split_special_tokens=True)["input_ids"]
        kept = (self.unknown if piece in self._special else piece for piece in ids)
        return Split([piece for piece in kept if piece is not None])

    @cached_property
    def _literal(self) -> Any:
        """A copy in which no text spells a special token, since each has another name.

        split_special_tokens is not enough where they are in the vocabulary too, as for T5.
        """
        spec = json.loads(self._tokenizer.backend_tokenizer.to_str())
        special = [token for token in spec["added_tokens"] if token["id"] in self._special]
        model = spec["model"]
        # BPE reaches a piece only by its merges. A single character may be ordinary text too.
        hidden = {
            token["content"]: f"\U0010ffff special {token['id']}"
            for token in special
            if model["type"] != "BPE" and len(token["content"]) > 1
        }
        for token in special:
            token.update(special=True, content=hidden.get(token["content"], token["content"]))
        if isinstance(model["vocab"], dict):
            model["vocab"] = {hidden.get(piece, piece): n for piece, n in model["vocab"].items()}
            model["unk_token"] = hidden.get(model["unk_token"], model["unk_token"])
        else:
            model["vocab"] = [[hidden.get(piece, piece), score] for piece, score in model["vocab"]]
        spec.update(truncation=None, padding=None)
        literal = tokenizers.Tokenizer.from_str(json.dumps(spec))
        literal.encode_special_tokens = True
        return literal
