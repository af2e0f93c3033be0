"""From a spec to what the store is to hold. Nothing is written."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from encoders.building.rows import ALGORITHM, tokenise, usual_pooling, with_sources
from encoders.interventions.fitting import Fit
from encoders.interventions.wishes import Wish
from encoders.models.folders import is_saved
from encoders.models.protocol import Edit, Model, ModelOptions, Site, TextReader
from encoders.models.saved import NOT_FETCHED, open_saved
from encoders.spec import BuildSpec
from featstore.compute.devices import memory_explained
from featstore.corpus.source import Source, open_source
from featstore.corpus.texts import Texts
from featstore.errors import NotFoundError, SettingError, listed
from featstore.fingerprints import file_fingerprint, fingerprint
from featstore.paths import last_part, scratch_folder
from featstore.storage.layout import Layout
from featstore.storage.names import read_plan
from featstore.storage.options import DECODER, RESIDUAL, WORD
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.requests import (
    EntryRequest,
    ModelInfo,
    stored_fingerprints,
    stored_model_info,
    writable,
)
from featstore.wording import parse_layers

_USUAL = ("last", "mean")


class PlannedEntry(NamedTuple):
    request: EntryRequest
    info: ModelInfo


class BuildPlan(NamedTuple):
    spec: BuildSpec
    layout: Layout
    source: Source
    corpus: Corpus
    entries: dict[str, PlannedEntry]
    """By their sites."""
    model: Model
    model_fingerprint: Record
    """The model's own share of each request's."""
    fit: Fit | None

    def edit(self) -> Edit | None:
        """It reads the stored rows, so only a build that encodes asks."""
        scale = next(iter(self.spec.editing.scale), None)
        return self.fit.edits(scale, 0)[0] if self.fit else None


class Inputs(NamedTuple):
    """A model and what it is to read, before any claim on the store."""

    spec: BuildSpec
    layout: Layout
    source: Source
    model: Model
    model_fingerprint: Record
    request: EntryRequest
    """For the residual stream."""
    describe: Callable[[], ModelInfo]
    """It may load the model and tokenise the corpus, once."""
    texts: Texts | None
    folder: Path | None
    """Of the tables of other rows than words."""


@contextmanager
def plan_build(
    spec: BuildSpec, layout: Layout, *, on_cluster: bool = False, dry_run: bool = False
) -> Iterator[BuildPlan]:
    """Reads the corpus and hashes the model, with the store untouched.

    A saved model is loaded only if the store has never seen this fingerprint.
    """
    wish = None
    if spec.editing.changed():
        wish = Wish(layout, spec.editing, spec.edit_site)
        layer = wish.only_layer(spec.edit_layer)
        spec = replace(spec, running=replace(spec.running, edited=wish.site))
    with opened_inputs(spec, layout, on_cluster=on_cluster, dry_run=dry_run) as inputs:
        spec, layout, source, model, own, request, describe, *_ = inputs
        fit, entries = None, {}
        if wish:
            fit = wish.fit(own, request.corpus, request.model_name, [layer])[layer]
            request, describe = _edited(spec, request, describe, fit)
        for site in spec.running.site:
            at_site = _at_site(spec, layout, request, site)
            info = stored_model_info(layout, at_site) or _described(model, at_site, describe)
            at_site.layers_among(info.widths)
            entries[site] = PlannedEntry(at_site, info)
        yield BuildPlan(spec, layout, source, request.corpus, entries, model, own, fit)


def _edited(
    spec: BuildSpec, request: EntryRequest, describe: Callable[[], ModelInfo], fit: Fit
) -> tuple[EntryRequest, Callable[[], ModelInfo]]:
    (scale,), name = spec.editing.scale or [None], request.model_name
    made_from = {**request.model_fingerprint, "edit": fit.key(scale)}
    facts = {"what": fit.title, "layer": fit.point.layer, "site": fit.point.site, "scale": scale}
    if name == default_name(spec.model) + spec.running.name_suffix:  # That is the plain model's.
        parts = [name, *fit.title.split(), *([] if scale is None else [f"by{scale:g}"])]
        name = "-".join(
            [*parts, *[fit.point.site] * (fit.point.site != RESIDUAL), f"at{fit.point.layer}"]
        )

    def described() -> ModelInfo:
        return describe()._replace(description=describe().description | {"edit": facts})

    return replace(
        request, model_name=name.replace(",", "+"), model_fingerprint=made_from
    ), described


@contextmanager
def opened_inputs(
    spec: BuildSpec, layout: Layout, *, on_cluster: bool = False, dry_run: bool = False
) -> Iterator[Inputs]:
    spec, source = with_source(spec)
    pooling, depth = spec.running.pooling, spec.depth
    spec = replace(spec, running=(options := _model_options(spec)))
    if on_cluster:
        if not is_saved(spec.model):
            raise SettingError(
                "Each worker loads the model itself, so it must be a folder or a name on the Hub. "
                "Save it with save_pretrained, or leave the client out."
            )
        options = replace(options, device="cpu")  # The GPUs are the workers'.
        depth = depth if dry_run else 1
    name = spec.model_name or default_name(spec.model) + options.name_suffix
    layout = writable(layout, spec.writing.format)
    with (
        memory_advice(name),
        _opened(spec.model, options, depth, dry_run) as model,
        waiting_texts(spec) as (texts, folder),
        staged_corpus(layout, source, spec.writing, texts) as corpus,
    ):
        own, writing = model.fingerprint(corpus), spec.writing
        if own.get("weights") == NOT_FETCHED:  # So it cannot be told from what is stored.
            writing = replace(writing, overwrite=True)
        request = EntryRequest(name, writing, corpus, own, scores=model.scores)
        if texts and folder:
            request, describe = _of_texts(spec, layout, request, model, texts, pooling, folder)
        else:
            request = replace(request, number_words=model.number_words)
            describe = cache(partial(model.info, corpus))
        yield Inputs(spec, layout, source, model, own, request, describe, texts, folder)


def _at_site(spec: BuildSpec, layout: Layout, request: EntryRequest, site: str) -> EntryRequest:
    made_from, layers = dict(request.model_fingerprint), parse_layers(spec.layers)
    if site != RESIDUAL:
        made_from["site"] = site
    if layers and site not in (RESIDUAL, DECODER):  # The embedding is no block.
        layers = [layer for layer in layers if layer] or layers
    if not is_saved(spec.model):
        # No hash sees every change to its code, so a new name or `overwrite` encodes anew.
        stored = stored_fingerprints(layout, replace(request.name, site=site))
        overwrites = max((each.get("overwrites", 0) for each in stored), default=0)
        made_from["overwrites"] = overwrites + bool(spec.writing.overwrite)
        made_from["names"] = [request.model_name, request.corpus_name]
    return replace(request, model_fingerprint=made_from, layers=layers)


def _described(model: Model, request: EntryRequest, describe: Callable[[], ModelInfo]) -> ModelInfo:
    if (name := request.name.site) == RESIDUAL:
        return describe()
    site, info = _site_of(model, request, name), describe()
    spans = info.rows.side_by_side if info.rows else 1
    facts = {"site": {"name": name} | ({"heads": site.heads} if site.heads else {})}
    widths = [spans * width for width in site.widths] or info.widths
    return info._replace(widths=widths, description=info.description | facts)


def _site_of(model: Model, request: EntryRequest, name: str) -> Site:
    if name not in (sites := model.sites(request.corpus)):
        raise NotFoundError(
            f"{request.model_name} has no {name} site that a trial could confirm. "
            f"Choose --site from: {listed([RESIDUAL, *sites])}."
        )
    return sites[name]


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
) -> tuple[EntryRequest, Callable[[], ModelInfo]]:
    """With what tokenises them, once, if the store lacks their tables."""
    settings, corpus, given = spec.row_settings, request.corpus, iter(texts)
    made_from = {**request.model_fingerprint, **settings.key(), **settings.texts.key()}
    made_from |= {"rows_algorithm": ALGORITHM, "texts": texts.fingerprint}
    made_from |= {"chat_template": model.chat_fingerprint()} if settings.texts.chat else {}
    if spec.source is not None:
        given = with_sources(given, corpus, path := Path(spec.source).expanduser())
        made_from["source"] = [file_fingerprint(path), fingerprint(corpus.source_order().tolist())]

    def pooled_by(pooling: str | None, **more: object) -> EntryRequest:
        return replace(request, model_fingerprint=made_from | {"pooling": pooling} | more)

    @cache
    def reader() -> TextReader:
        if spec.running.decodes:
            _site_of(model, request, DECODER)
        return model.text_reader(corpus)

    if pooling is None and settings.rows != "token":
        # Only a trial tells a decoder, so a stored entry keeps what it showed.
        requests = (_at_site(spec, layout, pooled_by(p), spec.running.site[0]) for p in _USUAL)
        plans = (read_plan(layout, each.entry_id) for each in requests)
        known = next((plan.description["rows"]["usual_pooling"] for plan in plans if plan), None)
        pooling = known or usual_pooling(reader())
    describe = cache(lambda: tokenise(reader(), corpus, given, settings, pooling, folder))
    if is_saved(spec.model):
        return pooled_by(pooling), describe
    # No files vouch for its tokenizer or its chat template.
    tokens = fingerprint([table.name for table in describe().tables])
    return pooled_by(pooling, tokens=tokens), describe


def default_name(model: object) -> str:
    if is_saved(model):
        return last_part(Path(model).expanduser())
    from encoders.models.in_memory import class_name  # It imports torch.

    return class_name(model)


def _opened(
    model: object, options: ModelOptions, depth: int | None, dry_run: bool
) -> AbstractContextManager[Model]:
    """A saved model is not loaded yet. One in memory is as it was when the block ends."""
    if is_saved(model):
        return nullcontext(open_saved(model, options, depth, only_plans=dry_run))
    from encoders.models.in_memory import open_in_memory

    return open_in_memory(model, options)


def memory_advice(model_name: str) -> AbstractContextManager[None]:
    return memory_explained(
        f"{model_name}, and smaller batches do not help. Finished parts are kept: free some memory "
        "or choose another --device, and run the build again. Lower --layers need less, and for a "
        "transformer so do --weights bfloat16 and, on long sentences, a smaller --window."
    )
