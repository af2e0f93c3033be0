"""Stored results for Python: all of them as a DataFrame, or one to look into and to use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import featstore
from featstore import Features, Store
from featstore.errors import InputError, NotFoundError, SettingError
from featstore.features import unwrap
from featstore.paths import PathLike
from featstore.rows import as_indices
from featstore.storage.results import load_weights
from featstore.store import layout_of
from probes.estimators.builtin import estimator_for
from probes.estimators.hyperparameters import EstimatorSpec
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.running.entries import require_same_model
from probes.running.rescoring import predict
from probes.stored.listing import StoredResult, stored_results
from probes.stored.rows import confusion_rows, tag_rows
from probes.stored.selectors import parse_selectors, passing
from probes.tasks.inputs import pooled_rows
from probes.tasks.trees import head_rows, require_heads

if TYPE_CHECKING:
    import pandas as pd

GivenStore = Store | PathLike | None

_SHORTEST_ID = 6


def results(store: GivenStore = None, **selectors: Any) -> pd.DataFrame:
    """A row for each stored result, as `run` gives it. `selectors` are those of `compare`."""
    import pandas as pd

    tests = parse_selectors(selectors)
    found = passing(results_in(store), tests)
    seeds = grouped(found, lambda result: result.facets)
    rows = [result.row(group) for group in seeds for result in group]
    return (
        pd.DataFrame(rows) if rows else pd.DataFrame(columns=["id", "model", "score", "accuracy"])
    )


def load(store: GivenStore, id: str) -> Result:
    """The stored result whose id begins so."""
    return Result(by_id(results_in(store, superseded=True), id))


class Result:
    """Get one from `probes.load`."""

    def __init__(self, stored: StoredResult) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        facets, score = self._stored.facets, f"{self._stored.metric.name} {self._stored.score:.3f}"
        layers = f", layer {layers_text(facets.layers)}" if facets.layers else ""
        return f"<Result: {self._stored.tested.name}{layers}, {facets.task.task}, {score}>"

    @property
    def classes(self) -> list[str]:
        return list(self._stored.saved["classes"])

    def predictions(self) -> pd.DataFrame:
        """For each test row: row, sentence, position, form, label and predicted.

        A text has its text instead of a position and a form.
        """
        table, corpus = self._stored.predictions(), self._stored.tested.table
        own = corpus.text_columns if corpus.kind == "text" else ["position", "form"]
        for name in reversed(["sentence", *own]):
            table = table.add_column(1, name, corpus.column(name, table["row"].to_numpy()))
        frame: pd.DataFrame = table.to_pandas()
        return frame

    def tags(self) -> pd.DataFrame:
        """Each tag's test words, precision, recall and F1."""
        import pandas as pd

        return pd.DataFrame(tag_rows(self._labelled().predictions()))

    def confusion(self) -> pd.DataFrame:
        """Words by gold tag (rows) and predicted tag (columns)."""
        import pandas as pd

        tags = sorted(self._labelled().outcome.tags)
        pairs = pd.DataFrame(confusion_rows(self._stored.predictions()))
        matrix = pairs.pivot(index="gold", columns="predicted", values="words")
        return matrix.reindex(index=tags, columns=tags).fillna(0).astype(int)

    def predict(self, features: Features) -> NDArray[Any]:
        """A label for each row of the same model's features, on any corpus or selection."""
        if not isinstance(features, Features):
            raise SettingError(
                f"predict needs store.features(model, corpus), not a {type(features).__name__}."
            )
        stored, (entry, rows) = self._labelled(), unwrap(features)
        if not stored.facets.layers:
            raise InputError("A word2tag result has no probe. Use featstore evaluate on its model.")
        if stored.spec.is_arc:
            require_heads(entry.table, "arc", labelled=False)
        require_same_model(stored.entry, entry, stored.facets.layers)
        estimator = estimator_for(stored.facets.probe, EstimatorSpec())
        probe = estimator, load_weights(stored.entry.layout, stored.id)
        (numbers,) = predict(entry, stored.facets.layers, stored.spec, rows, [probe], rows)
        labels: NDArray[Any] = np.array(self.classes, object)[numbers]
        if stored.spec.is_arc:
            labels[head_rows(entry.table)[as_indices(rows)] < 0] = None
        elif stored.spec.pooling and (some := pooled_rows(entry, stored.spec, rows)) is not None:
            texts = entry.table.sentence_numbers
            labels[~np.isin(texts(rows), texts(some))] = None
        return labels

    def _labelled(self) -> StoredResult:
        if (spec := self._stored.spec).is_structural:
            raise InputError(f"A probe of {spec.task} gives no labels. See its predictions.")
        return self._stored


def results_in(store: GivenStore, *, superseded: bool = False) -> list[StoredResult]:
    opened = store if isinstance(store, Store) else featstore.open(store)
    return stored_results(layout_of(opened), superseded=superseded)


def by_id(found: list[StoredResult], given: str) -> StoredResult:
    if not isinstance(given, str) or len(given) < _SHORTEST_ID:
        raise SettingError(
            f"{given!r} is not a result's id. Give at least its first {_SHORTEST_ID} characters."
        )
    matches = [result for result in found if result.id.startswith(given)]
    if len({result.id for result in matches}) != 1:
        problem = "Several results have" if matches else "No current result has"
        raise NotFoundError(f"{problem} the id {given}. featstore probe --json prints the ids.")
    return matches[0]
