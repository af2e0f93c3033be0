"""A user's own `Encoder`, with all that it gives checked sentence by sentence."""

import json
import logging
from collections.abc import Iterator, Sequence
from types import MethodType, ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import nn

from encoders.models.network import largest_difference
from encoders.models.protocol import (
    Activations,
    Capture,
    Encoder,
    HookPoint,
    Model,
    TextReader,
    are_sentences,
)
from encoders.tokens.batching import Batcher
from encoders.tokens.pooling import pool_word_rows
from encoders.tokens.texts import words_as_tokens
from featstore.corpus.sentences import Sentence
from featstore.errors import InputError
from featstore.fingerprints import canonical
from featstore.rows import Indices, Vectors, spread
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.models.protocol import Batch, HookPoint
    from featstore.storage.entry_rows import TokenizedText

log = logging.getLogger(__name__)

ALGORITHM = "custom-1"
"""Change it when the same encoder and words would give other values."""
BATCH_WORDS = 1024
_SEARCH_DEPTH = 3


def modules_of(encoder: Encoder) -> nn.Module:
    """One module for all that it holds, in attributes, lists, dicts or helper objects."""
    return nn.ModuleList(dict.fromkeys(_modules_in(encoder, _SEARCH_DEPTH)))


def _modules_in(value: object, depth: int) -> Iterator[nn.Module]:
    if isinstance(value, nn.Module):
        yield value
    elif depth and not isinstance(value, type | ModuleType):
        if isinstance(value, dict | list | tuple):
            inner = list(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, MethodType):
            inner = [value.__self__]
        elif hasattr(value, "__dict__"):
            inner = [*vars(value).values(), *vars(type(value)).values()]
        else:
            inner = [getattr(value, slot, None) for slot in getattr(value, "__slots__", ())]
        for each in inner:
            yield from _modules_in(each, depth - 1)


class CustomModel(Model):
    def __init__(self, encoder: Encoder, weights: str) -> None:
        """`weights` is the fingerprint of the modules that it holds."""
        self._encoder, self._name, self._weights = encoder, type(encoder).__name__, weights
        self._batcher = Batcher(BATCH_WORDS)
        self._largest_checked, self._needs_no_batch = 1, False
        try:
            self._widths = [width.__index__() for width in encoder.widths]
            self._own = json.loads(canonical(dict(encoder.fingerprint)))
            if min(self._widths) < 1:
                raise ValueError("a width is below 1")
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self._name} needs widths as a list of whole numbers, and fingerprint as a dict "
                f"of JSON data ({error})."
            ) from error

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        own = {f"fingerprint[{key!r}]": value for key, value in self._own.items()}
        known = {"class": self._name, "widths": self._widths, "weights": self._weights}
        return {"encoder": ALGORITHM, **known, **own}

    def info(self, corpus: Corpus) -> ModelInfo:
        return ModelInfo(self._widths, {"encoder": {"class": self._name}}, {})

    def text_reader(self, corpus: Corpus) -> TextReader:
        widths, description = self.info(corpus)[:2]
        return TextReader(
            lambda text, _: words_as_tokens(text),
            *(widths, description),
            reads_words=True,
            has_vocabulary=False,
        )

    def load(self, corpus: Corpus) -> None:
        """It is in memory already."""

    def run(self, batch: "Batch", capture: Capture) -> Iterator[Activations]:
        if are_sentences(batch):
            return self._run(batch, capture)
        return pool_word_rows(self._run, cast("Sequence[TokenizedText]", batch), capture)

    def _run(self, batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        lengths = [len(sentence.forms) for sentence in batch]
        edges = np.cumsum([0, *lengths])

        def encode(numbers: Indices) -> Activations:
            vectors = self._right_vectors([batch[n].forms for n in numbers], capture.layers)
            by_point = {HookPoint(layer): each for layer, each in vectors.items()}
            return Activations(spread(edges[numbers], edges[numbers + 1]), by_point)

        return self._batcher.map(lengths, encode)

    def _vectors(self, sentences: list[list[str]], layers: Sequence[int]) -> dict[int, Vectors]:
        arrays: dict[int, list[Vectors]] = {layer: [] for layer in layers}
        count = 0
        # Copies, so that an encoder which edits its input cannot move the checks.
        given = self._encoder.encode([list(forms) for forms in sentences], list(layers))
        for count, encoded in enumerate(given, 1):
            for layer in layers if count <= len(sentences) else []:
                arrays[layer].append(self._checked(encoded, layer, sentences[count - 1]))
        if count != len(sentences):
            raise InputError(
                f"{self._name}.encode gave {count} results for {len(sentences)} sentences. "
                "Give one for each sentence, in order."
            )
        return {layer: np.concatenate(each) for layer, each in arrays.items()}

    def _checked(self, encoded: Any, layer: int, forms: list[str]) -> Vectors:
        try:
            given = encoded[layer]
        except (LookupError, TypeError):
            raise InputError(
                f"{self._name}.encode gave no layer {layer} for {_quoted(forms)}. For each "
                "sentence, give a list of all layers, or a dict by layer number."
            ) from None
        if isinstance(given, torch.Tensor):
            given = given.detach().float().cpu().numpy()
        vectors = np.array(given, np.float32)
        if vectors.shape != (shape := (len(forms), self._widths[layer])):
            raise InputError(
                f"{self._name}.encode gave shape {vectors.shape} instead of {shape} in layer "
                f"{layer} for {_quoted(forms)}. Give one row for each word, without padding."
            )
        return vectors

    def _right_vectors(
        self, sentences: list[list[str]], layers: Sequence[int]
    ) -> dict[int, Vectors]:
        """A sentence at a time, once a batch has been seen to change them."""
        if not self._needs_no_batch:
            vectors = self._vectors(sentences, layers)
            if len(sentences) < 2 * self._largest_checked:
                return vectors
            self._largest_checked = len(sentences)
            if self._is_as_alone(sentences[-1], vectors):
                return vectors
            self._needs_no_batch = True
            log.warning(
                "%s gives a sentence other vectors in a batch than alone, so it gets one at a "
                "time, which is slower. Check that it masks padding and draws no random numbers.",
                self._name,
            )
        each = [self._vectors([forms], layers) for forms in sentences]
        return {layer: np.concatenate([vectors[layer] for vectors in each]) for layer in layers}

    def _is_as_alone(self, last: list[str], batch: dict[int, Vectors]) -> bool:
        """The last sentence of a batch is its shortest, and would have the most padding."""
        return all(
            largest_difference(torch.from_numpy(batch[layer][-len(last) :]), torch.from_numpy(rows))
            <= 1e-3
            for layer, rows in self._vectors([last], list(batch)).items()
        )


def _quoted(forms: list[str]) -> str:
    return repr(" ".join(forms)[:120])
