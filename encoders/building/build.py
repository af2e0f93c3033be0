"""`build` runs a model over a corpus once and stores its layers."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any

from encoders.building.parts import encode_missing
from encoders.building.plan import BuildPlan, plan_build, with_source
from encoders.models.protocol import ModelOptions
from encoders.spec import BuildSpec, EditSpec, RowOptions
from featstore import Features, Store
from featstore.compute.cluster import Cluster
from featstore.corpus.options import (
    Columns,
    CorpusSpec,
    Given,
    LabelFiles,
    ReadOptions,
    TextOptions,
)
from featstore.errors import SettingError, StoreError
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.options import RESIDUAL, WORD, MetaValue, WriteOptions
from featstore.storage.writing.entries import write_entry
from featstore.store import layout_of
from featstore.wording import LayerChoice

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class BuildResult:
    model: str
    corpus: str
    layers: list[int]
    """Those asked for. The entry may hold more."""
    sentences: int
    words: int
    """The rows of the entry, of whatever kind."""
    encoded_sentences: int
    """0 when everything was stored already."""
    seconds: float
    unknown_share: float | None
    """The share of the corpus's words that a word-level model's vocabulary lacks."""
    features: Features = field(repr=False)
    audit: dict[str, int] = field(default_factory=dict)
    """How many words and sentences needed each kind of care."""
    rows: str = WORD
    """Their kind."""
    pooling: str | None = None
    """Of the tokens of a text or span."""
    sites: list[str] = field(default_factory=lambda: [RESIDUAL])
    """Each is an entry. `features` and `layers` are those of the first."""

    def facts(self) -> dict[str, Any]:
        """All but the features, as JSON holds them."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "features"}


def build(
    store: Store | PathLike | None,
    model: Any,
    corpus: Given = CorpusSpec.corpus,
    *,
    train: Given = CorpusSpec.train,
    dev: Given = CorpusSpec.dev,
    test: Given = CorpusSpec.test,
    labels: LabelFiles = CorpusSpec.labels,
    columns: Columns = ReadOptions.columns,
    corpus_format: str | None = ReadOptions.corpus_format,
    encoding: str | None = ReadOptions.encoding,
    text_column: Columns = ReadOptions.text_column,
    split_column: str | None = ReadOptions.split_column,
    header: bool | None = ReadOptions.header,
    layers: LayerChoice = BuildSpec.layers,
    rows: str | None = RowOptions.rows,
    site: str | Iterable[str] = RESIDUAL,
    source: PathLike | None = BuildSpec.source,
    template: str | None = TextOptions.template,
    chat: bool = TextOptions.chat,
    system: str | None = TextOptions.system,
    span: Columns = TextOptions.span,
    role: str | None = RowOptions.role,
    keep: str | None = RowOptions.keep,
    pooling: str | None = ModelOptions.pooling,
    input: str = ModelOptions.input,
    context: str = ModelOptions.context,
    weights: str = ModelOptions.weights,
    precision: str = ModelOptions.precision,
    window: int | None = ModelOptions.window,
    bos: bool = ModelOptions.bos,
    language: str | None = ModelOptions.language,
    tokenizer: Any = ModelOptions.tokenizer,
    revision: str | None = ModelOptions.revision,
    untrained: bool = ModelOptions.untrained,
    seed: int = ModelOptions.seed,
    trust_remote_code: bool = ModelOptions.trust_remote_code,
    erase: str | None = EditSpec.erase,
    steer: str | None = EditSpec.steer,
    scale: float | None = None,
    toward: str | None = EditSpec.toward,
    ablate: Any = EditSpec.ablate,
    top: int | None = EditSpec.top,
    fit_corpus: str | None = EditSpec.fit_corpus,
    edit_layer: int | None = BuildSpec.edit_layer,
    edit_site: str | None = BuildSpec.edit_site,
    format: str | None = WriteOptions.format,
    dtype: str = WriteOptions.dtype,
    model_name: str | None = BuildSpec.model_name,
    corpus_name: str | None = WriteOptions.corpus_name,
    meta: Mapping[str, MetaValue] | None = WriteOptions.meta,
    overwrite: bool = WriteOptions.overwrite,
    device: str = ModelOptions.device,
    client: "Client | None" = None,
) -> BuildResult:
    """Store the model's layers over the corpus, computing only what the store lacks.

    The arguments are the flags of `featstore build`. `model` may also be a transformers model
    with its `tokenizer`, a `TappedModel` or an `Encoder`. The corpus may be a list of texts, lists
    of words, or a table. The store is made if it does not exist. With a Dask `client`, its
    workers do the encoding. A `store` that is a service's address is asked to do the build.
    """
    spec = BuildSpec.parse(
        model=model,
        corpus=corpus,
        train=train,
        dev=dev,
        test=test,
        labels=labels,
        columns=columns,
        corpus_format=corpus_format,
        encoding=encoding,
        text_column=text_column,
        split_column=split_column,
        header=header,
        layers=layers,
        rows=rows,
        site=site,
        source=source,
        template=template,
        chat=chat,
        system=system,
        span=span,
        role=role,
        keep=keep,
        pooling=pooling,
        input=input,
        context=context,
        weights=weights,
        precision=precision,
        window=window,
        bos=bos,
        language=language,
        tokenizer=tokenizer,
        revision=revision,
        untrained=untrained,
        seed=seed,
        trust_remote_code=trust_remote_code,
        erase=erase,
        steer=steer,
        scale=scale,
        toward=toward,
        ablate=ablate,
        top=top,
        fit_corpus=fit_corpus,
        edit_layer=edit_layer,
        edit_site=edit_site,
        format=format,
        dtype=dtype,
        model_name=model_name,
        corpus_name=corpus_name,
        meta=meta,
        overwrite=overwrite,
        device=device,
    )
    layout, cluster = layout_of(store), Cluster.of(client)
    if layout.service and cluster:
        raise SettingError("A service has its own workers. Leave out --workers and --scheduler.")
    return _request(spec, layout) if layout.service else run_build(spec, layout, cluster)


def _request(spec: BuildSpec, layout: Layout) -> BuildResult:
    # Imported here, so that a folder loads no network library.
    from encoders.building.requests import settings_of
    from featstore.remote import builds

    started, offer = time.perf_counter(), builds.offer_of(service := str(layout))
    builds.require_allowed(service, offer, spec.model)
    spec, source = with_source(spec)
    said = builds.request_build(service, offer, source, settings_of(spec))
    said["seconds"] = round(time.perf_counter() - started, 3)
    try:
        features = Store(layout).features(
            said["model"], said["corpus"], rows=said["rows"], site=said["sites"][0]
        )
        return BuildResult(**said, features=features)
    except (TypeError, IndexError):
        raise StoreError(f"{service} gave another kind of result. Install its version.") from None


def run_build(
    spec: BuildSpec,
    layout: Layout,
    cluster: Cluster | None,
    at_first: Callable[[BuildPlan], None] = lambda _: None,
    at_last: Callable[[BuildPlan], None] = lambda _: None,
) -> BuildResult:
    """The two checks may refuse it: before anything is written, and before an entry is named."""
    started = time.perf_counter()
    with plan_build(spec, layout, on_cluster=cluster is not None) as plan, ExitStack() as stack:
        at_first(plan)
        check = partial(at_last, plan)
        # In one order, or two builds could each wait for a lock that the other holds.
        entries = {
            site: stack.enter_context(write_entry(plan.layout, *plan.entries[site], check))
            for site in sorted(plan.entries)
        }
        encoded = encode_missing(entries, plan, cluster)
    (site, (request, info)), *_ = plan.entries.items()
    entry, record, rows = entries[site], plan.corpus.record, info.rows
    unknown = entry.audit.get("unknown_words")
    tokens, store = rows.tokens if rows else record.words, Store(plan.layout)
    return BuildResult(
        model=request.model_name,
        corpus=request.corpus_name,
        layers=request.layers_among(info.widths),
        sentences=record.sentences,
        words=entry.row_count,
        encoded_sentences=encoded,
        seconds=round(time.perf_counter() - started, 3),
        unknown_share=None if unknown is None else unknown / tokens,
        features=store.features(**request.name.parts),
        audit=dict(entry.audit),
        rows=request.name.rows,
        pooling=rows.pooling if rows else None,
        sites=list(plan.entries),
    )
