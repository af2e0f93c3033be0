"""What a build and its preview do alike: read the corpus, and find what the store is to hold."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

from encoders.batching import memory_explained
from encoders.config import ModelConfig
from encoders.opening import default_name, is_saved, open_model
from encoders.producer import Producer
from featstore.corpus.options import CorpusSpec, ReadOptions
from featstore.corpus.source import Source, open_source
from featstore.errors import SettingError
from featstore.layers import parse_layers
from featstore.storage.layout import Layout
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.options import WriteOptions
from featstore.storage.writing.requests import (
    EntryRequest,
    ModelInfo,
    stored_fingerprints,
    stored_model_info,
)
from featstore.store import layout_of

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


def source_of(given: Arguments) -> tuple[Source, str]:
    """With the corpus's name."""
    reading = ReadOptions(**{each.name: given[each.name] for each in fields(ReadOptions)})
    names = ("corpus", "train", "dev", "test", "labels")
    source = open_source(CorpusSpec(**{name: given[name] for name in names}, reading=reading))
    return source, source.name if given["corpus_name"] is None else given["corpus_name"]


def config_of(given: Arguments) -> ModelConfig:
    return ModelConfig(**{field.name: given[field.name] for field in fields(ModelConfig)})


def target_of(given: Arguments) -> Layout:
    layout = layout_of(given["store"]).local()
    layout.usual_format(given["format"])
    layout.exists()  # Refuses a folder that is not a store before the corpus is read.
    return layout


@contextmanager
def prepared(given: Arguments, source: Source, corpus_name: str) -> Iterator[Prepared]:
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
    storing = WriteOptions(
        corpus_name=corpus_name,
        format=given["format"],
        dtype=given["dtype"],
        meta=given["meta"],
        overwrite=overwrite,
    )
    layout = target_of(given)
    with (
        memory_explained(f"{name}, {MEMORY_ADVICE}"),
        open_model(model, config) as producer,
        staged_corpus(layout, source, storing) as staged,
    ):
        made_from = dict(producer.fingerprint(staged))
        if not is_saved(model):
            made_from |= _apart_from_others(layout, [name, corpus_name], overwrite)
        request = EntryRequest(
            name, storing, staged, made_from, asked, producer.number_words, producer.scores
        )
        facts = stored_model_info(layout, request) or producer.facts(staged)
        yield Prepared(layout, request, facts, producer)


def _apart_from_others(layout: Layout, names: list[str], overwrite: bool) -> dict[str, object]:
    """No hash sees every change to code in memory, so a new name or `overwrite` encodes anew."""
    earlier = max((f.get("overwrites", 0) for f in stored_fingerprints(layout, *names)), default=0)
    return {"names": names, "overwrites": earlier + bool(overwrite)}
