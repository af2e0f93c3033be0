"""`build` runs a model over a corpus once and stores its layers. `preview` is its dry run."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from encoders.building.plan import plan_build
from encoders.building.spec import BuildSpec
from encoders.models.protocol import ModelOptions
from featstore import Features, Store
from featstore.compute.cluster import Cluster
from featstore.corpus.options import Columns, CorpusSpec, Given, LabelFiles, ReadOptions
from featstore.corpus.source import Source, open_source
from featstore.layers import LayerChoice
from featstore.meta import MetaValue
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import EntryWriter, write_entry
from featstore.storage.writing.options import WriteOptions
from featstore.storage.writing.requests import free_bytes, writable
from featstore.store import layout_of

if TYPE_CHECKING:
    from distributed import Client

_COMMONEST = 5
_SENTENCES_TO_CHOOSE_FROM = 20
_TELLING_LENGTH = 5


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


@dataclass(frozen=True)
class Preview:
    corpus: str
    files: list[dict[str, str | None]]
    """The name, split and format of each. No split means that the build splits it."""
    sentences: int
    words: int
    splits: dict[str, dict[str, int]]
    tasks: dict[str, dict[str, Any]]
    """For each label column: its labelled words, its classes, and the commonest of them."""
    sample: dict[str, list[object]]
    warnings: list[str]
    free_bytes: int | None
    model: str | None = None
    layers: list[int] | None = None
    needed_bytes: int | None = None
    """Beyond what is stored, if each layer whose dtype is still open becomes float16."""
    most_needed_bytes: int | None = None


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
    text_column: str | None = ReadOptions.text_column,
    split_column: str | None = ReadOptions.split_column,
    header: bool | None = ReadOptions.header,
    layers: LayerChoice = BuildSpec.layers,
    pooling: str = ModelOptions.pooling,
    input: str = ModelOptions.input,
    context: str = ModelOptions.context,
    precision: str = ModelOptions.precision,
    window: int | None = ModelOptions.window,
    bos: bool = ModelOptions.bos,
    language: str | None = ModelOptions.language,
    tokenizer: Any = ModelOptions.tokenizer,
    revision: str | None = ModelOptions.revision,
    untrained: bool = ModelOptions.untrained,
    seed: int = ModelOptions.seed,
    trust_remote_code: bool = ModelOptions.trust_remote_code,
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
    with its `tokenizer`, a `TappedModel` or an `Encoder`, and the corpus may be lists of words.
    The store is made if it does not exist. With a Dask `client`, its workers do the encoding.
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
        pooling=pooling,
        input=input,
        context=context,
        precision=precision,
        window=window,
        bos=bos,
        language=language,
        tokenizer=tokenizer,
        revision=revision,
        untrained=untrained,
        seed=seed,
        trust_remote_code=trust_remote_code,
        format=format,
        dtype=dtype,
        model_name=model_name,
        corpus_name=corpus_name,
        meta=meta,
        overwrite=overwrite,
        device=device,
    )
    return _build(spec, layout_of(store), Cluster.of(client))


def _build(spec: BuildSpec, layout: Layout, cluster: Cluster | None) -> BuildResult:
    started = time.perf_counter()
    with (
        plan_build(spec, layout, on_cluster=cluster is not None) as plan,
        write_entry(plan.layout, plan.request, plan.info) as entry,
    ):
        # A cached build imports neither Dask nor torch.
        if not entry.missing():
            encoded = 0
        elif cluster:
            from encoders.building.distributed import encode_on_cluster

            encoded = encode_on_cluster(cluster, entry, plan)
        else:
            from encoders.building.parts import encode_parts

            encoded = encode_parts(entry, plan.model, plan.request.corpus)
    request, unknown = plan.request, entry.audit.get("unknown_words")
    record = request.corpus.record
    return BuildResult(
        model=request.model_name,
        corpus=request.corpus_name,
        layers=request.layers_among(plan.info.widths),
        sentences=record.sentences,
        words=record.words,
        encoded_sentences=encoded,
        seconds=round(time.perf_counter() - started, 3),
        unknown_share=None if unknown is None else unknown / record.words,
        features=Store(plan.layout).features(request.model_name, request.corpus_name),
        audit=dict(entry.audit),
    )


def preview(
    store: Store | PathLike | None,
    model: Any = None,
    corpus: Given = None,
    *,
    client: "Client | None" = None,
    **settings: Any,
) -> Preview:
    """`featstore build --dry-run`. It takes the arguments of `build`, and writes nothing.

    Without a model, it shows the corpus alone.
    """
    spec, layout = BuildSpec.parse(model=model, corpus=corpus, **settings), layout_of(store)
    if spec.model is None:
        source, layout = open_source(spec.corpus), writable(layout, spec.writing.format)
        with staged_corpus(layout, source, spec.writing, reuse=False) as staged:
            return _of_corpus(layout, source, staged)
    with plan_build(spec, layout, on_cluster=client is not None) as plan:
        needed = EntryWriter(plan.layout, plan.request, plan.info).needed()
        return replace(
            _of_corpus(plan.layout, plan.source, plan.request.corpus),
            model=plan.request.model_name,
            layers=plan.request.layers_among(plan.info.widths),
            needed_bytes=needed.least,
            most_needed_bytes=needed.most,
        )


def _of_corpus(layout: Layout, source: Source, corpus: Corpus) -> Preview:
    record = corpus.record
    return Preview(
        corpus=record.name,
        files=[{"name": f.name, "split": s, "format": f.description} for s, f in source.files],
        sentences=record.sentences,
        words=record.words,
        splits={
            s: {"sentences": int(corpus.in_split(s).sum()), "words": len(corpus.split_rows(s))}
            for s in record.splits
        },
        tasks=_label_counts(corpus),
        sample=_sample_sentence(corpus),
        warnings=[*record.notices, *record.warnings],
        free_bytes=free_bytes(layout.root),
    )


def _label_counts(corpus: Corpus) -> dict[str, Record]:
    summary = {}
    for name, table in corpus.label_tables.items():
        counts = table.column(name, corpus.rows).drop_null().value_counts()
        values, words = (field.to_numpy(zero_copy_only=False) for field in counts.flatten())
        commonest = list(map(str, values[np.argsort(-words, kind="stable")[:_COMMONEST]]))
        summary[name] = {"words": int(words.sum()), "classes": len(words), "commonest": commonest}
    return summary


def _sample_sentence(corpus: Corpus) -> dict[str, list[object]]:
    """The first that is long enough to show a shift: its words, and each column that labels one."""
    first = range(min(corpus.record.sentences, _SENTENCES_TO_CHOOSE_FROM))
    spans = (corpus.rows_of(range(number, number + 1)) for number in first)
    rows = max(spans, key=lambda span: min(len(span), _TELLING_LENGTH))
    columns = {name: corpus.column(name, rows) for name in ("form", *corpus.label_tables)}
    return {name: each.to_pylist() for name, each in columns.items() if each.null_count < len(rows)}
