"""What is scored: the rows of a corpus, or its minimal pairs. Both edits and surprisal use it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from encoders.building.plan import Inputs, default_name, opened_inputs, with_source
from encoders.models.protocol import Edit, Surprisals, TextReader
from encoders.models.saved import is_lstm
from encoders.spec import BuildSpec
from featstore import progress
from featstore.corpus.folders import name_of
from featstore.corpus.options import Columns
from featstore.corpus.texts import Text
from featstore.errors import InputError, SettingError
from featstore.rows import Indices, runs
from featstore.storage.entry import OpenEntry
from featstore.storage.entry_rows import EntryRows, TokenizedText
from featstore.storage.layout import Layout
from featstore.storage.names import EntryChoice, named, the_usual
from featstore.storage.options import DECODER, WORD
from featstore.storage.records import Record
from featstore.storage.row_table import RowTable

_WORDS_AT_ONCE = 16_384
_NOT_FOR_SCORING = ("layers", "source", "client", "erase", "steer", "ablate", "edit_layer")


def with_stored_settings(
    layout: Layout, model: Any, corpus: Any, given: Mapping[str, Any]
) -> tuple[Record, OpenEntry | None]:
    """Keywords of `build`. Those left out are as in the entry of this model and corpus, if any."""
    settings = {name: value for name, value in given.items() if value is not None}
    for name in settings.keys() & set(_NOT_FOR_SCORING):
        raise TypeError(f"Unexpected keyword argument {name!r}.")
    spec, source = with_source(BuildSpec.parse(model=model, corpus=corpus, **settings))
    name = spec.model_name or default_name(model) + spec.running.name_suffix
    asked = BuildSpec.parse(**settings).row_settings.rows
    choice = EntryChoice(name, spec.writing.corpus_name or source.name, asked, settings.get("site"))
    names = named(layout, choice) if layout.exists() else []
    found = the_usual([each for each in names if each.entry and each.site != DECODER])
    if len(found) != 1:
        return settings, None
    entry = OpenEntry(layout, found[0])
    if "edit" in entry.plan().fingerprint:
        raise InputError(
            f"{entry.name} was built with an edit. Score that with featstore intervene."
        )
    return entry.build_settings() | settings, entry


@contextmanager
def opened_for_scoring(
    layout: Layout,
    model: Any,
    corpus: Any,
    settings: Record,
    pairs: Columns,
    edited: str | None,
    *,
    as_written: bool = False,
) -> Iterator["Scorer"]:
    settings = {name: each for name, each in settings.items() if name not in ("site", "pooling")}
    if pairs is not None:
        if len(names := pairs.split(",") if isinstance(pairs, str) else list(pairs)) != 2:
            raise SettingError("--pairs names two columns, the good sentence's and the bad one's.")
        for name in settings.keys() & {"rows", "template", "chat", "span", "text_column", "keep"}:
            raise SettingError(f"--pairs scores whole sentences as written. Leave out --{name}.")
        settings |= {"text_column": names, "rows": "text"}
        if isinstance(corpus, str | os.PathLike) and Path(corpus).exists():  # All are tested.
            name = name_of([Path(corpus)], is_whole=True)
            settings, corpus = {"corpus_name": name, "test": corpus} | settings, None
    spec, _ = with_source(BuildSpec.parse(model=model, corpus=corpus, **settings))
    # A row's value covers all its tokens, whichever of them its vector has.
    pooling = "mean" if spec.row_settings.rows in ("text", "span") else None
    running = replace(spec.running, predicts=True, edited=edited, pooling=pooling)
    if as_written and spec.row_settings.rows == WORD and not is_lstm(model):
        running = replace(running, input="text")
    with opened_inputs(replace(spec, running=running), layout) as inputs:
        yield Scorer(inputs) if pairs is None else PairScorer(inputs)


class Scorer:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.corpus = inputs, inputs.request.corpus
        self._is_loaded = False

    @property
    def key(self) -> Record:
        """All that decides a score, without loading the model."""
        return {**self.inputs.request.model_fingerprint, "words": self.corpus.id}

    @cached_property
    def table(self) -> RowTable:
        if self.inputs.request.name.rows == WORD:
            return self.corpus
        rows, folder = self.inputs.describe().rows, self.inputs.folder
        assert rows is not None
        assert folder is not None
        return EntryRows(self.corpus, folder, rows)

    def score(
        self, sentences: Indices, edits: Sequence[Edit] = (), title: str = "Scoring"
    ) -> Surprisals:
        """Of these ascending sentences."""
        from featstore.compute.runtime import exact_inference

        if not self._is_loaded:
            self.inputs.model.load(self.corpus)
            self._is_loaded = True
        words, found = np.diff(self.corpus.boundaries)[sentences], []
        with exact_inference(), progress.track(title, len(sentences), "texts") as bar:
            for part in runs(np.diff(words.cumsum() // _WORDS_AT_ONCE) > 0):
                found.append(self.inputs.model.score(self._batch(sentences[part]), edits))
                bar.advance(part.stop - part.start)
        rows, totals, tokens = (np.concatenate(each, axis=-1) for each in zip(*found, strict=True))
        if not tokens.any():
            raise InputError(f"No token of {self.corpus.name} follows another. Give --bos.")
        return Surprisals(rows, totals, tokens)

    def _batch(self, sentences: Indices) -> Sequence[Any]:
        every = self.table.inputs(range(sentences[0], sentences[-1] + 1))
        return [every[number] for number in sentences - sentences[0]]


class PairScorer(Scorer):
    """Each pair has two totals in turn, the good sentence's and the bad one's."""

    @cached_property
    def pairs(self) -> list[Text]:
        return list(self.inputs.texts or ())

    @cached_property
    def _reader(self) -> TextReader:
        return self.inputs.model.text_reader(self.corpus)

    def _batch(self, sentences: Indices) -> Sequence[Any]:
        return [each for number in sentences for each in self._tokenised(self.pairs[number])]

    def _tokenised(self, pair: Text) -> list[TokenizedText]:
        reader = self._reader
        alone = (replace(pair, segments=[each], words=[]) for each in pair.segments)
        both = [reader.tokenize(each, None).ids for each in alone]
        if not all(both) or max(map(len, both)) >= (reader.window or np.inf):
            raise InputError(f"{pair.source}: a sentence is empty, or too long for the model.")
        if reader.causal and not reader.reads_words and both[0][0] != both[1][0]:
            # A first token has no score, so without a start the very difference would be left out.
            if reader.start is None:
                raise InputError(
                    f"{pair.source}: the two differ in their first token, which this model cannot "
                    "score. Begin both with the same word."
                )
            both = [[reader.start, *ids] for ids in both]
        return [TokenizedText(ids, None, None, [[*range(len(ids))]], 1, False) for ids in both]


def margins(totals: np.ndarray) -> np.ndarray:
    """By how many nats each pair's good sentence is the likelier. A pair is right above 0."""
    return np.asarray(totals[..., 1::2] - totals[..., ::2])
