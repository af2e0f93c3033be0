"""From a spec to what the store is to hold. `preview` shows it, and writes nothing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from encoders.models.folders import is_saved
from encoders.models.protocol import Model, ModelOptions
from encoders.models.saved import open_saved
from encoders.spec import BuildSpec
from featstore import Store
from featstore.compute.devices import memory_explained
from featstore.corpus.options import Given
from featstore.corpus.source import Source, open_source
from featstore.errors import SettingError
from featstore.paths import PathLike, last_part
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import EntryWriter
from featstore.storage.writing.requests import (
    EntryRequest,
    ModelInfo,
    free_bytes,
    stored_fingerprints,
    stored_model_info,
    writable,
)
from featstore.store import layout_of
from featstore.wording import parse_layers

if TYPE_CHECKING:
    from distributed import Client

_COMMONEST = 5
_SENTENCES_TO_CHOOSE_FROM = 20
_TELLING_LENGTH = 5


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
    source, options = open_source(spec.corpus), spec.running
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
