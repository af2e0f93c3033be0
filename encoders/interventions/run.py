"""`intervene` scores a model with and without an edit, beside random edits of the same size."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from encoders.building.build import build
from encoders.interventions.fitting import Fit
from encoders.interventions.wishes import Wish
from encoders.scoring.inputs import (
    PairScorer,
    Scorer,
    margins,
    opened_for_scoring,
    with_stored_settings,
)
from encoders.spec import EditSpec
from featstore import Store
from featstore.corpus.options import Columns, Given
from featstore.errors import SettingError, require_choice, require_integer
from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.paths import PathLike
from featstore.results.intervals import bootstrap_variance
from featstore.results.interventions import INTERVENTION, intervention_row
from featstore.results.predictions import Floats
from featstore.results.result import ResultData, new_record
from featstore.rows import Indices
from featstore.storage.layout import Layout
from featstore.storage.options import SITES
from featstore.storage.records import Record
from featstore.storage.results import load_result
from featstore.store import layout_of
from featstore.wording import LayerChoice, parse_layers

if TYPE_CHECKING:
    import pandas as pd

ALGORITHM = 1
"""Raise it when the same model, edit and texts would give another result."""
DRAWS = 5


def intervene(
    store: Store | PathLike | None,
    model: Any,
    corpus: Given = None,
    *,
    layers: LayerChoice = None,
    site: str | None = None,
    erase: str | None = None,
    steer: str | None = None,
    scale: float | str | Iterable[float] | None = None,
    toward: str | None = None,
    ablate: int | str | Iterable[int] | None = None,
    top: int | None = None,
    fit_corpus: str | None = None,
    pairs: Columns = None,
    draws: int = DRAWS,
    **settings: Any,
) -> pd.DataFrame:
    """Erase, steer or ablate while a model runs, and give a row for each layer and scale.

    The columns are those of `featstore intervene --json`.
    Other keywords are those of `build` for the corpus and the model.
    """
    import pandas as pd

    spec = EditSpec.parse(
        erase=erase,
        steer=steer,
        scale=scale,
        toward=toward,
        ablate=ablate,
        top=top,
        fit_corpus=fit_corpus,
    )
    if not spec.changed():
        raise SettingError("Give one of --erase, --steer and --ablate.")
    require_integer("--draws", draws, 2)
    require_choice("--site", site or SITES[0], SITES)
    wish, chosen = Wish(layout := layout_of(store), spec, site), parse_layers(layers) or []
    settings = {name: value for name, value in settings.items() if value is not None}
    if pairs is None:
        settings, _ = with_stored_settings(layout, model, corpus, settings)
    with opened_for_scoring(layout, model, corpus, settings, pairs, wish.site) as scorer:
        own, name = scorer.inputs.model_fingerprint, scorer.inputs.request.model_name
        is_own = erase is None or erase in scorer.corpus.tasks
        if wish.needs_rows and pairs is None and is_own:
            stored = [e for e in wish.candidates(own) if e.name.corpus == scorer.corpus.name]
            if not stored or not set(chosen) <= stored[0].layers.keys():
                at_site: Record = settings | {"site": wish.site, "layers": chosen or None}
                build(Store(layout), model, corpus, **at_site)
        scales: list[float | None] = [*spec.scale] or [None]
        fits = wish.fit(own, scorer.corpus, name, chosen).values()
        return pd.DataFrame(
            [row for fit in fits for row in _rows(layout, scorer, fit, scales, draws)]
        )


def _rows(
    layout: Layout, scorer: Scorer, fit: Fit, scales: list[float | None], draws: int
) -> list[Record]:
    """All scales and draws of a layer run together, on one pass through the blocks below."""
    corpus, are_pairs = scorer.corpus, isinstance(scorer, PairScorer)
    if not are_pairs:
        corpus.require_split("test")
    sentences = np.flatnonzero(corpus.in_split("test") | are_pairs)
    scored = [scorer.key, are_pairs, bytes_fingerprint(sentences.astype("<i8").tobytes())]
    shared = {"analysis": INTERVENTION, "algorithm": ALGORITHM, "draws": draws}
    keys = {scale: shared | fit.key(scale) | {"scored": fingerprint(scored)} for scale in scales}
    records = {scale: load_result(layout, fingerprint(key)) for scale, key in keys.items()}
    if lacking := [scale for scale, record in records.items() if record is None]:
        edits = [edit for scale in lacking for edit in fit.edits(scale, draws)]
        found = scorer.score(sentences, edits, f"Editing layer {fit.layer}")
        for scale, edited in zip(lacking, np.split(found.totals[1:], len(lacking)), strict=True):
            totals = np.vstack([found.totals[:1], edited])
            counts = {"texts": len(sentences), "tokens": int(found.tokens.sum())} | fit.counts()
            record = new_record(keys[scale], _scores(totals, found.tokens, are_pairs), counts)
            record |= {"corpus": corpus.name, "edit": fit.title}
            records[scale] = record | {"metric": "accuracy" if are_pairs else "loss"}
            table = {"sentence": sentences.repeat(1 + are_pairs), "tokens": found.tokens}
            stages = ["before", "after", *(f"random_{draw}" for draw in range(draws))]
            table |= dict(zip(stages, totals, strict=True))
            ResultData(records[scale] or {}, pa.table(table)).save(layout)
    names = scorer.inputs.request.model_name, fit.entry.name.corpus
    return [
        intervention_row(record | {"corpus": corpus.name}, *names)
        | {"cached": scale not in lacking}
        for scale, record in records.items()
        if record
    ]


def _scores(totals: Floats, tokens: Indices, are_pairs: bool) -> Record:
    """`totals` has a line before the edit, one after, and one for each random edit."""
    measures = {"loss": (totals, tokens)}
    if are_pairs:
        right = (margins(totals) > 0).astype(np.float64)
        measures["accuracy"] = right, np.ones(right.shape[1], np.int64)
    scores: Record = {}
    for name, (sums, sizes) in measures.items():
        before, after, *random = (sums.sum(axis=1) / sizes.sum()).tolist()
        means = {"before": before, "after": after, "random": float(np.mean(random))}
        scores |= {f"{name}_{stage}": each for stage, each in means.items()}
    # Paired by text, and of the last measure. The excess also varies with the draws.
    for name, gaps in {"change": sums[1:2] - sums[0], "excess": sums[1] - sums[2:]}.items():
        gap = float(gaps.sum(axis=1).mean() / sizes.sum())
        margin = bootstrap_variance(gaps[:, sizes > 0], sizes[sizes > 0]).margin
        if are_pairs:  # That none of a few pairs changed does not show that none would.
            margin = max(margin, 1 - 0.025 ** (1 / len(sizes)))
        low, high = (gap - margin, gap + margin) if np.count_nonzero(sizes) > 1 else (None, None)
        scores |= {name: gap, f"{name}_low": low, f"{name}_high": high}
    return scores
