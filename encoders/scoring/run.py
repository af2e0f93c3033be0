"""`surprisal` scores a corpus, and stores each row's value beside the model's vectors."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from encoders.building.build import build
from encoders.models.folders import is_saved
from encoders.scoring.inputs import PairScorer, margins, opened_for_scoring, with_stored_settings
from featstore import Features, Store
from featstore.corpus.options import Columns, Given
from featstore.errors import ConflictError, SettingError
from featstore.features import unwrap
from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.paths import PathLike
from featstore.results.intervals import share_interval
from featstore.results.result import ResultData, new_record
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.results import load_result
from featstore.storage.surprisal import SURPRISAL, surprisal_key
from featstore.store import layout_of

log = logging.getLogger(__name__)

ALGORITHM = 1
"""Raise it when the same model and texts would get other values."""
_WORST = 10


@dataclass(frozen=True)
class SurprisalResult:
    model: str
    corpus: str
    loss: float
    """The mean nats of a scored token."""
    tokens: int
    rows: str | None = None
    """The kind of rows that have the column. None for pairs, of which nothing is stored."""
    words: int | None = None
    """Those rows, and then the ones without a value."""
    missing: int | None = None
    cached: bool = False
    pairs: int | None = None
    accuracy: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    groups: list[Record] = field(default_factory=list)
    worst: list[Record] = field(default_factory=list)
    features: Features | None = field(default=None, repr=False)


def surprisal(
    store: Store | PathLike | None,
    model: Any,
    corpus: Given = None,
    *,
    pairs: Columns = None,
    group: str | None = None,
    **settings: Any,
) -> SurprisalResult:
    """As `featstore surprisal`. Other keywords are those of `build` for the corpus and the model.

    Those left out are as in the stored entry. Without one, layer 0 is built to hold the column.
    """
    layout = layout_of(store)
    if pairs is not None:
        given = {name: value for name, value in settings.items() if value is not None}
        with opened_for_scoring(layout, model, corpus, given, pairs, None) as scorer:
            assert isinstance(scorer, PairScorer)
            return _of_pairs(scorer, group)
    if group is not None:
        raise SettingError("--group is for --pairs. Leave it out.")
    return _of_rows(layout, model, corpus, settings)


def _of_rows(layout: Layout, model: Any, corpus: Given, given: Record) -> SurprisalResult:
    # These change how rows are scored, and not which rows there are.
    own = {name: given.pop(name) for name in ("input", "bos") if given.get(name) is not None}
    settings, stored = with_stored_settings(layout, model, corpus, given)
    settings |= own if settings.get("rows") == "token" else {}
    with opened_for_scoring(
        layout, model, corpus, settings | own, None, None, as_written="input" not in own
    ) as scorer:
        if SURPRISAL in scorer.corpus.label_tables:
            raise ConflictError(
                f"{scorer.corpus.name} has a label {SURPRISAL}. Rename that column."
            )
        key, is_known = fingerprint([ALGORITHM, scorer.key]), False
        if stored and is_saved(model):
            record = load_result(layout, fingerprint(surprisal_key(stored.id)))
            is_known = record is not None and record["settings"] == key
        found = None if is_known else scorer.score(np.arange(scorer.corpus.sentence_count))
        table = None if is_known else scorer.table.id
    layer = min(stored.layers) if stored else 0
    entry = unwrap(build(Store(layout), model, corpus, layers=layer, **settings).features)[0]
    if found:
        assert table == entry.table.id
        values = found.rows
        if (
            entry.name.rows == "text"
        ):  # Its first token may have no score, and the rest still count.
            values = np.where(found.tokens > 0, found.totals[0], np.nan)
        counts = {"tokens": int(found.tokens.sum()), "missing": int(np.isnan(values).sum())}
        scores = {"loss": float(found.totals.sum() / found.tokens.sum())}
        record = new_record(surprisal_key(entry.id), scores, counts)
        record |= {"settings": key, "values": bytes_fingerprint(values.tobytes())}
        if entry.table.of_the_model:
            log.warning("This replaces the %s that %s had.", SURPRISAL, entry.name)
        ResultData(record, pa.table({SURPRISAL: pa.array(values, from_pandas=True)})).save(layout)
    assert record is not None
    name, features = entry.name, Store(layout).features(**entry.name.parts)
    return SurprisalResult(
        *(name.model, name.corpus, record["scores"]["loss"], record["counts"]["tokens"]),
        *(name.rows, len(features), record["counts"]["missing"], is_known),
        features=features,
    )


def _of_pairs(scorer: PairScorer, group: str | None) -> SurprisalResult:
    corpus = scorer.corpus
    every = np.arange(corpus.sentence_count)
    if group is not None:
        names = corpus.column(group, corpus.boundaries[:-1]).cast(pa.string()).to_pylist()
    else:
        files = corpus.sentence_table.column("file", every).to_pylist()
        names = [corpus.record.files[n] for n in files] if corpus.record.files[1:] else []
    found = scorer.score(every)
    ahead = margins(found.totals[0])

    def accuracy(own: np.ndarray) -> Record:
        low, high = share_interval((own > 0)[None].astype(int), np.ones(len(own), int))
        shares = {"accuracy": float((own > 0).mean()), "accuracy_low": low, "accuracy_high": high}
        return {"pairs": len(own), **shares}

    labels = np.array(names, object)
    groups = [{"group": name, **accuracy(ahead[labels == name])} for name in dict.fromkeys(names)]
    worst = [
        dict(zip(("good", "bad"), scorer.pairs[n].segments, strict=True))
        | {"margin": float(ahead[n]), "source": scorer.pairs[n].source}
        for n in np.argsort(ahead, kind="stable")[:_WORST]
        if ahead[n] <= 0
    ]
    tokens = int(found.tokens.sum())
    return SurprisalResult(
        *(
            scorer.inputs.request.model_name,
            corpus.name,
            float(found.totals.sum()) / tokens,
            tokens,
        ),
        **accuracy(ahead),
        groups=sorted(groups, key=lambda each: str(each["group"])),
        worst=worst,
    )
