"""From a spec to what the store is to hold. A build and its preview do this alike."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import NamedTuple

from encoders.building.spec import BuildSpec
from encoders.models.folders import is_saved
from encoders.models.opening import default_name, open_model
from encoders.models.protocol import Model
from encoders.tokens.batching import memory_explained
from featstore.corpus.source import Source, open_source
from featstore.errors import SettingError
from featstore.layers import parse_layers
from featstore.storage.layout import Layout
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.requests import (
    EntryRequest,
    ModelInfo,
    stored_fingerprints,
    stored_model_info,
    writable,
)


class BuildPlan(NamedTuple):
    spec: BuildSpec
    layout: Layout
    source: Source
    request: EntryRequest
    model: Model
    info: ModelInfo


@contextmanager
def plan_build(spec: BuildSpec, layout: Layout, *, on_cluster: bool = False) -> Iterator[BuildPlan]:
    """Reads the corpus and hashes the model, with the store untouched.

    A saved model is loaded only if the store has never seen this fingerprint.
    """
    source, options, name = open_source(spec.corpus), spec.running, spec.model_name
    if on_cluster:
        if not is_saved(spec.model):
            raise SettingError(
                "Each worker loads the model itself, so it must be a folder or a name on the Hub. "
                "Save it with save_pretrained, or leave the client out."
            )
        options = replace(options, device="cpu")  # The GPUs are the workers'.
    name = name or default_name(spec.model) + options.name_suffix
    layout = writable(layout, spec.writing.format)
    with (
        memory_advice(name),
        open_model(spec.model, options) as model,
        staged_corpus(layout, source, spec.writing) as corpus,
    ):
        made_from = model.fingerprint(corpus)
        if not is_saved(spec.model):
            # No hash sees every change to its code, so a new name or `overwrite` encodes anew.
            names = [name, corpus.record.name]
            counts = (each.get("overwrites", 0) for each in stored_fingerprints(layout, *names))
            overwrites = max(counts, default=0) + bool(spec.writing.overwrite)
            made_from |= {"names": names, "overwrites": overwrites}
        layers = parse_layers(spec.layers)
        request = EntryRequest(
            name, spec.writing, corpus, made_from, layers, model.number_words, model.scores
        )
        info = stored_model_info(layout, request) or model.info(corpus)
        yield BuildPlan(spec, layout, source, request, model, info)


def memory_advice(model_name: str) -> AbstractContextManager[None]:
    return memory_explained(
        f"{model_name}, and smaller batches do not help. Finished parts are kept: free some memory "
        "or choose another --device, and run the build again. Fewer --layers or, for a transformer "
        "on long sentences, a smaller --window need less."
    )
