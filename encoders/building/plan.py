"""From a spec to what the store is to hold. Nothing is written."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from encoders.building.rows import ALGORITHM, tokenise, usual_pooling
from encoders.models.folders import is_saved
from encoders.models.protocol import Model, ModelOptions
from encoders.models.saved import open_saved
from encoders.spec import BuildSpec
from featstore.compute.devices import memory_explained
from featstore.corpus.source import Source, open_source
from featstore.corpus.texts import Texts
from featstore.errors import SettingError
from featstore.fingerprints import fingerprint
from featstore.paths import last_part, scratch_folder
from featstore.storage.layout import Layout
from featstore.storage.names import read_plan
from featstore.storage.options import WORD
from featstore.storage.records import EntryName, Record
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.requests import (
    EntryRequest,
    ModelInfo,
    stored_fingerprints,
    stored_model_info,
    writable,
)
from featstore.wording import parse_layers


class BuildPlan(NamedTuple):
    spec: BuildSpec
    layout: Layout
    source: Source
    request: EntryRequest
    model: Model
    model_fingerprint: Record
    """The model's own share of the request's."""
    info: ModelInfo


@contextmanager
def plan_build(spec: BuildSpec, layout: Layout, *, on_cluster: bool = False) -> Iterator[BuildPlan]:
    """Reads the corpus and hashes the model, with the store untouched.

    A saved model is loaded only if the store has never seen this fingerprint.
    """
    spec, source = with_source(spec)
    pooling, kind = spec.running.pooling, str(spec.row_settings.rows)
    spec = replace(spec, running=(options := _model_options(spec)))
    if on_cluster:
        if not is_saved(spec.model):
            raise SettingError(
                "Each worker loads the model itself, so it must be a folder or a name on the Hub. "
                "Save it with save_pretrained, or leave the client out."
            )
        options = replace(options, device="cpu")  # The GPUs are the workers'.
    name = spec.model_name or _default_name(spec.model) + options.name_suffix
    layout = writable(layout, spec.writing.format)
    with (
        memory_advice(name),
        _opened(spec.model, options) as model,
        waiting_texts(spec) as (texts, folder),
        staged_corpus(layout, source, spec.writing, texts) as corpus,
    ):
        made_from = own = model.fingerprint(corpus)
        if not is_saved(spec.model):
            # No hash sees every change to its code, so a new name or `overwrite` encodes anew.
            stored = stored_fingerprints(layout, EntryName(name, corpus.name, rows=kind))
            overwrites = max((each.get("overwrites", 0) for each in stored), default=0)
            overwrites += bool(spec.writing.overwrite)
            made_from = own | {"names": [name, corpus.name], "overwrites": overwrites}
        layers = parse_layers(spec.layers)
        request = EntryRequest(name, spec.writing, corpus, made_from, layers, scores=model.scores)
        if texts and folder:
            request, info = _of_texts(spec, layout, request, model, texts, pooling, folder)
        else:
            request = replace(request, number_words=model.number_words)
            info = stored_model_info(layout, request) or model.info(corpus)
        yield BuildPlan(spec, layout, source, request, model, own, info)


def with_source(spec: BuildSpec) -> tuple[BuildSpec, Source]:
    """The spec then has its kind of rows, which the corpus may decide."""
    settings = spec.row_settings
    source = open_source(spec.corpus, None if settings.rows in (None, WORD) else settings.texts)
    if settings.rows == WORD and source.needs_texts:
        raise SettingError("Pairs and chats have no --rows word. Choose text, token or span.")
    usual = "text" if source.needs_texts or source.is_of_strings else WORD
    return replace(spec, row_settings=replace(settings, rows=settings.rows or usual)), source


@contextmanager
def waiting_texts(spec: BuildSpec) -> Iterator[tuple[Texts | None, Path | None]]:
    """With a folder for their tables. Words need neither."""
    if spec.row_settings.rows == WORD:
        yield None, None
        return
    with scratch_folder() as folder, TemporaryFile(dir=folder) as file:
        yield Texts(spec.row_settings.texts, file), folder


def _model_options(spec: BuildSpec) -> ModelOptions:
    """A text's tokens are chosen before the model runs, so it pools only those of words."""
    options, kind = spec.running, spec.row_settings.rows
    if kind != WORD:
        options.refuse(f"--rows {kind}", "input", "context", *["pooling"] * (kind == "token"))
    return options if kind == WORD and options.pooling != "mean" else replace(options, pooling=None)


def _of_texts(
    spec: BuildSpec,
    layout: Layout,
    request: EntryRequest,
    model: Model,
    texts: Texts,
    pooling: str | None,
    folder: Path,
) -> tuple[EntryRequest, ModelInfo]:
    settings, corpus = spec.row_settings, request.corpus
    made_from = {**request.model_fingerprint, **settings.key(), **settings.texts.key()}
    made_from |= {"rows_algorithm": ALGORITHM, "texts": texts.fingerprint}
    made_from |= {"chat_template": model.chat_fingerprint()} if settings.texts.chat else {}

    def pooled_by(pooling: str | None, **more: object) -> EntryRequest:
        return replace(request, model_fingerprint=made_from | {"pooling": pooling} | more)

    if pooling is None and settings.rows != "token":
        # Only a trial tells a decoder, so a stored entry keeps what it showed.
        plans = (read_plan(layout, pooled_by(each).entry_id) for each in ("last", "mean"))
        known = next((plan.description["rows"]["usual_pooling"] for plan in plans if plan), None)
        pooling = known or usual_pooling(model.text_reader(corpus))
    if is_saved(spec.model) and (info := stored_model_info(layout, pooled_by(pooling))):
        return pooled_by(pooling), info
    info = tokenise(model.text_reader(corpus), corpus, texts, settings, pooling, folder)
    if is_saved(spec.model):
        return pooled_by(pooling), info
    # No files vouch for its tokenizer or its chat template.
    return pooled_by(pooling, tokens=fingerprint([table.name for table in info.tables])), info


def _default_name(model: object) -> str:
    if is_saved(model):
        return last_part(Path(model).expanduser())
    from encoders.models.in_memory import class_name  # It imports torch.

    return class_name(model)


def _opened(model: object, options: ModelOptions) -> AbstractContextManager[Model]:
    """A saved model is not loaded yet. One in memory is as it was when the block ends."""
    if is_saved(model):
        return nullcontext(open_saved(model, options))
    from encoders.models.in_memory import open_in_memory

    return open_in_memory(model, options)


def memory_advice(model_name: str) -> AbstractContextManager[None]:
    return memory_explained(
        f"{model_name}, and smaller batches do not help. Finished parts are kept: free some memory "
        "or choose another --device, and run the build again. Fewer --layers or, for a transformer "
        "on long sentences, a smaller --window need less."
    )
