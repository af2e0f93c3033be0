"""A stored probe on other rows: its classes, its scores, and the direction that it reads."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featstore import Features
from featstore.errors import InputError, SettingError
from featstore.features import unwrap
from featstore.results.predictions import Floats
from featstore.results.result import Weights, directions_of
from featstore.rows import as_indices
from featstore.storage.options import WORD
from featstore.storage.records import Record
from featstore.storage.results import load_weights
from probes.estimators.base import Estimator, Network, by_fold
from probes.estimators.builtin import ESTIMATORS, estimator_for
from probes.estimators.hyperparameters import EstimatorSpec
from probes.running.entries import require_same_model, widths
from probes.running.rescoring import in_blocks
from probes.stored.listing import StoredResult
from probes.tasks.inputs import pooled_rows
from probes.tasks.trees import head_rows, require_heads

if TYPE_CHECKING:
    import pandas as pd


def _probes(stored: StoredResult) -> tuple[Estimator, list[Weights]]:
    """With folds, there is one for each."""
    if not stored.facets.layers:
        raise InputError("A word2tag result has no probe. Use featstore evaluate on its model.")
    if stored.spec.is_structural:
        raise InputError(f"A probe of {stored.spec.task} gives no labels. See its predictions.")
    weights = load_weights(stored.entry.layout, stored.id)
    return estimator_for(stored.facets.probe, EstimatorSpec()), by_fold(weights, stored.spec.cv)


def _has_answer(stored: StoredResult, features: Features) -> NDArray[np.bool_]:
    """For each row. It refuses features that the probe would misread."""
    if not isinstance(features, Features):
        kind = type(features).__name__
        raise SettingError(f"A probe needs store.features(model, corpus), not a {kind}.")
    (entry, rows), spec = unwrap(features), stored.spec
    if spec.is_arc:
        require_heads(entry.table, "arc", labelled=False)
    require_same_model(stored.entry, entry, stored.facets.layers)
    if spec.is_arc:
        return np.asarray(head_rows(entry.table)[as_indices(rows)] >= 0)
    if spec.pooling and (some := pooled_rows(entry, spec, rows)) is not None:
        return np.isin(entry.table.sentence_numbers(rows), entry.table.sentence_numbers(some))
    return np.ones(len(rows), bool)


def scores(stored: StoredResult, features: Features) -> Floats:
    """(rows, classes or targets), averaged over the folds' probes."""
    from scipy.special import softmax

    (estimator, folds), answered = _probes(stored), _has_answer(stored, features)
    (entry, rows), found = unwrap(features), np.zeros((len(features), len(stored.saved["classes"])))
    for span, number, vectors in in_blocks(
        entry, stored.facets.layers, stored.spec, rows, folds, rows
    ):
        outputs = estimator.scores(folds[number], vectors).astype(np.float64)
        found[span] += outputs if stored.spec.has_numbers else softmax(outputs, axis=1)
    return np.where(answered[:, None], found / len(folds), np.nan)


def classes(stored: StoredResult, features: Features) -> NDArray[Any]:
    (estimator, folds), answered = _probes(stored), _has_answer(stored, features)
    (entry, rows), names = unwrap(features), np.array(stored.saved["classes"], object)
    numbers = np.empty(len(rows), np.int64)
    if len(folds) > 1 and isinstance(estimator, Network):
        numbers = np.nan_to_num(scores(stored, features)).argmax(axis=1)
    else:
        blocks = in_blocks(entry, stored.facets.layers, stored.spec, rows, folds[:1], rows)
        for span, _, vectors in blocks:
            numbers[span] = estimator.predict(folds[0], vectors)
    labels: NDArray[Any] = names[numbers]
    labels[~answered] = None
    return labels


def directions(stored: StoredResult) -> Floats:
    """(classes or targets, units), each of length 1. Two classes have one, toward the second."""
    width = sum(widths(stored.entry, stored.facets.layers))
    return directions_of(_probes(stored)[1], width, are_numbers=stored.spec.has_numbers)


def build_settings(stored: StoredResult) -> Record:
    """The keywords of `encoders.build` that give a new corpus the rows that it was trained on."""
    plan = stored.entry.plan()
    if "edit" in plan.fingerprint:
        raise InputError(
            f"{stored.entry.name} was built with an edit. Build the new texts with the same, and "
            "give them to this result's predict in Python."
        )
    model = plan.description.get("encoder", {})
    settings = {"model": model.get("name"), "revision": model.get("revision")}
    settings |= {"tokenizer": model.get("tokenizer_name"), "layers": stored.facets.layers}
    return stored.entry.build_settings() | settings | {"dtype": "float32"}


def answers(stored: StoredResult, features: Features) -> pd.DataFrame:
    """Each text or other row with its prediction, in the order of the corpus's files."""
    import pandas as pd

    (entry, _), names = unwrap(features), stored.saved["classes"]
    table, rows = entry.table, features.rows
    sentences = table.sentence_numbers(rows)
    if table.kind == "text" or stored.spec.pooling:
        frame = pd.DataFrame({"text": table.corpus.texts(sentences)})
    else:
        own = ["form"] if table.kind != WORD else ["position", "form"]
        frame = pd.DataFrame(
            {"sentence": sentences, **{name: features.column(name) for name in own}}
        )
    if stored.spec.has_numbers:
        frame[[f"predicted_{name}" for name in names]] = scores(stored, features)
    else:
        frame["predicted"] = classes(stored, features)
        if isinstance(ESTIMATORS[stored.facets.probe], Network):
            frame["probability"] = scores(stored, features).max(axis=1)
    is_shown = (
        np.diff(sentences, prepend=-1) > 0 if stored.spec.pooling else np.ones(len(rows), bool)
    )
    order = np.argsort(np.argsort(table.source_order())[sentences], kind="stable")
    return frame.iloc[order[is_shown[order]]].reset_index(drop=True)
