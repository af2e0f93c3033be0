"""`preview` shows how a corpus is read and what a build would store, and writes nothing."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from encoders.building.parts import needed_space
from encoders.building.plan import plan_build, waiting_texts, with_source
from encoders.spec import BuildSpec
from featstore import Store
from featstore.corpus.options import Given
from featstore.corpus.source import Source
from featstore.errors import SettingError
from featstore.paths import PathLike
from featstore.storage.layout import Layout
from featstore.storage.options import WORD
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import EntryWriter
from featstore.storage.writing.requests import EntryRequest, ModelInfo, free_bytes, writable
from featstore.store import layout_of

if TYPE_CHECKING:
    from distributed import Client

_BYTES_BESIDE_THE_WEIGHTS = 1_500_000_000
_COMMONEST = 5
_SENTENCES_TO_CHOOSE_FROM = 20
_TELLING_LENGTH = 5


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
    rows: str = WORD
    row_count: int | None = None
    """What the model would give, of that kind."""
    text: list[str] | None = None
    """Unless the rows are words: the first text or pair, as the model reads it."""
    weight_bytes: int | None = None
    """Of a saved transformer, with only the blocks that these layers need."""
    memory_bytes: int | None = None
    """The build's peak, at most, unless single texts are very long."""
    free_memory_bytes: int | None = None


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
    if layout.service:
        raise SettingError(
            "A service makes no dry run. To see how the corpus is read, leave out --model, and "
            "give any new folder as --store. Nothing is written there."
        )
    if spec.model is None:
        (spec, source), layout = with_source(spec), writable(layout, spec.writing.format)
        with (
            waiting_texts(spec) as (texts, _),
            staged_corpus(layout, source, spec.writing, texts, reuse=False) as staged,
        ):
            first, kind = next(iter(texts)).segments if texts else None, spec.row_settings.rows
            return replace(_of_corpus(layout, source, staged), rows=str(kind), text=first)
    with plan_build(spec, layout, on_cluster=client is not None, dry_run=True) as plan:
        entries = {site: EntryWriter(plan.layout, *each) for site, each in plan.entries.items()}
        needed, (request, info) = needed_space(entries), next(iter(plan.entries.values()))
        weights, free = plan.model.weight_bytes() or (None, None)
        return replace(
            _of_corpus(plan.layout, plan.source, plan.corpus),
            model=request.model_name,
            layers=request.layers_among(info.widths),
            needed_bytes=needed.least,
            most_needed_bytes=needed.most,
            rows=request.name.rows,
            row_count=entries[request.name.site].row_count,
            text=_first_text(plan.layout, request, info),
            weight_bytes=weights,
            memory_bytes=weights and weights * 5 // 4 + _BYTES_BESIDE_THE_WEIGHTS,
            free_memory_bytes=free,
        )


def _first_text(layout: Layout, request: EntryRequest, info: ModelInfo) -> list[str] | None:
    if info.rows is None:
        return None
    stored = layout.table(layout.entry(request.entry_id), info.rows.text_table)
    table = next(iter(info.tables), stored)
    return [table.column(n, range(1))[0].as_py() for n in ("text", "text_pair") if n in table.names]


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
