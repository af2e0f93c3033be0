"""What a build and its preview do alike: read the corpus, and find what the store is to hold."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

from encoders.batching import memory_explained
from encoders.config import ModelConfig
from encoders.opening import default_name, is_saved, open_model
from encoders.producer import Producer
from featstore.corpora.given import given_source
from featstore.corpora.options import ReadOptions
from featstore.corpora.source import SentenceFile, Source
from featstore.errors import SettingError
from featstore.layers import parse_layers
from featstore.meta import checked_meta
from featstore.storage.layout import Layout
from featstore.store import layout_of
from featstore.writing.corpus_writer import staged_corpus
from featstore.writing.entry_writer import known_facts, stored_fingerprints
from featstore.writing.request import EntryRequest, ModelInfo, WriteOptions

Arguments = Mapping[str, Any]
"""All those of `build`."""

MEMORY_ADVICE = (
    "and smaller batches do not help. Finished parts are kept: free some memory or choose another "
    "--device, and run the build again. Fewer --layers or, for a transformer on long sentences, "
    "a smaller --window need less."
)


class Prepared(NamedTuple):
    layout: Layout
    request: EntryRequest
    facts: ModelInfo
    producer: Producer


def source_of(given: Arguments) -> tuple[Source[SentenceFile], str]:
    """With the corpus's name."""
    reading = ("columns", "corpus_format", "encoding", "text_column", "split_column", "header")
    options = ReadOptions.parse(*(given[name] for name in reading))
    corpus, train, dev, test = (given[name] for name in ("corpus", "train", "dev", "test"))
    source = given_source(corpus, train, dev, test, given["labels"], options)
    return source, source.name if given["corpus_name"] is None else given["corpus_name"]


def config_of(given: Arguments) -> ModelConfig:
    return ModelConfig(**{field.name: given[field.name] for field in fields(ModelConfig)})


def target_of(given: Arguments) -> Layout:
    layout = layout_of(given["store"]).local()
    layout.usual_format(given["format"])
    layout.exists()  # Refuses a folder that is not a store before the corpus is read.
    return layout


@contextmanager
def prepared(
    given: Arguments, source: Source[SentenceFile], corpus_name: str
) -> Iterator[Prepared]:
    """The store is not touched."""
    model, asked, overwrite = given["model"], parse_layers(given["layers"]), given["overwrite"]
    config = config_of(given)
    if given["client"] is not None:
        if not is_saved(model):
            raise SettingError(
                "Each worker loads the model itself, so it must be a folder or a name on the Hub. "
                "Save it with save_pretrained, or leave the client out."
            )
        config = replace(config, device="cpu")  # The GPUs are the workers'.
    name = given["model_name"]
    name = default_name(model) + config.name_suffix if name is None else name
    meta = checked_meta(given["meta"] or {})
    storing = WriteOptions(name, corpus_name, given["format"], given["dtype"], meta, overwrite)
    layout = target_of(given)
    with (
        memory_explained(f"{name}, {MEMORY_ADVICE}"),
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
        yield Prepared(layout, request, facts, producer)


def _apart_from_others(layout: Layout, storing: WriteOptions) -> dict[str, object]:
    """No hash sees every change to code in memory, so a new name or `overwrite` encodes anew."""
    earlier = max((f.get("overwrites", 0) for f in stored_fingerprints(layout, storing)), default=0)
    names = [storing.model_name, storing.corpus_name]
    return {"names": names, "overwrites": earlier + bool(storing.overwrite)}
