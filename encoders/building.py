"""Build: run a model over a corpus once, and store its layers."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import featstore
from encoders.batching import memory_explained
from encoders.config import ModelConfig
from encoders.filling import fill_entry
from encoders.opening import default_name, is_saved, open_model
from featstore import Features, Store
from featstore.corpora.given import Given, given_source
from featstore.layers import LayerChoice, parse_layers
from featstore.meta import MetaValue, checked_meta
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.writing.choices import DEFAULT_DTYPE
from featstore.writing.corpus_writer import staged_corpus
from featstore.writing.entry_writer import known_facts, stored_fingerprints, write_entry
from featstore.writing.request import EntryRequest, Storing

_MEMORY_ADVICE = (
    "and smaller batches do not help. Finished parts are kept: free some memory or choose another "
    "--device, and run the build again. Fewer --layers or, for long sentences, a smaller --window "
    "need less."
)


@dataclass(frozen=True)
class BuildResult:
    model: str
    corpus: str
    layers: list[int]
    """Those asked for. The entry may hold more."""
    sentences: int
    words: int
    encoded_sentences: int
    """0 when everything was stored already."""
    seconds: float
    unknown_share: float | None
    """The share of the corpus's words that a word-level model's vocabulary lacks."""
    features: Features = field(repr=False)
    audit: dict[str, int] = field(default_factory=dict)
    """How many words and sentences needed each kind of care."""


def build(
    store: Store | PathLike | None,
    model: Any,
    corpus: Given = None,
    *,
    train: Given = None,
    dev: Given = None,
    test: Given = None,
    columns: str | Sequence[str] | None = None,
    layers: LayerChoice = None,
    pooling: str = ModelConfig.pooling,
    input: str = ModelConfig.input,
    context: str = ModelConfig.context,
    window: int | None = None,
    tokenizer: Any = None,
    revision: str | None = None,
    untrained: bool = False,
    seed: int = ModelConfig.seed,
    trust_remote_code: bool = False,
    format: str | None = None,
    dtype: str = DEFAULT_DTYPE,
    model_name: str | None = None,
    corpus_name: str | None = None,
    meta: Mapping[str, MetaValue] | None = None,
    overwrite: bool = False,
    device: str = ModelConfig.device,
) -> BuildResult:
    """Store the model's layers over the corpus, computing only what the store lacks.

    The arguments are the flags of `featstore build`. `model` may also be a transformers model
    with its `tokenizer`, a `TappedModel` or an `Encoder`, and the corpus may be lists of words.
    The store is made if it does not exist.
    """
    started = time.perf_counter()
    asked = parse_layers(layers)
    config = ModelConfig(
        *(pooling, input, window, tokenizer, revision),
        *(untrained, seed, trust_remote_code, device, context),
    )
    source = given_source(corpus, train, dev, test, columns)
    name = default_name(model) + config.name_suffix if model_name is None else model_name
    corpus_name = source.name if corpus_name is None else corpus_name
    storing = Storing(name, corpus_name, format, dtype, checked_meta(meta or {}), overwrite)
    layout = Layout.at(store.path if isinstance(store, Store) else store)
    layout.exists()  # Refuses a folder that is not a store before the corpus is read.
    with (
        memory_explained(f"{name}, {_MEMORY_ADVICE}"),
        open_model(model, config) as producer,
        staged_corpus(layout, source, corpus_name, reuse=not overwrite) as staged,
    ):
        made_from = dict(producer.fingerprint(staged))
        if not is_saved(model):
            made_from |= _apart_from_others(layout, storing)
        request = EntryRequest(
            storing, staged, made_from, asked, producer.number_words, producer.scores
        )
        facts = known_facts(layout, request) or producer.facts(staged)
        chosen = request.layers_among(facts.widths)
        with write_entry(layout, request, facts) as entry:
            encoded = fill_entry(entry, producer, staged)
    unknown = entry.audit.get("unknown_words")
    return BuildResult(
        model=name,
        corpus=corpus_name,
        layers=chosen,
        sentences=staged.record.sentences,
        words=staged.record.words,
        encoded_sentences=encoded,
        seconds=round(time.perf_counter() - started, 3),
        unknown_share=None if unknown is None else unknown / staged.record.words,
        features=featstore.open(layout.root).features(name, corpus_name),
        audit=dict(entry.audit),
    )


def _apart_from_others(layout: Layout, storing: Storing) -> dict[str, object]:
    """No hash sees every change to code in memory, so a new name or `overwrite` encodes anew."""
    earlier = max((f.get("overwrites", 0) for f in stored_fingerprints(layout, storing)), default=0)
    names = [storing.model_name, storing.corpus_name]
    return {"names": names, "overwrites": earlier + bool(storing.overwrite)}
