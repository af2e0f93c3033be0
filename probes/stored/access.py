"""Stored results for Python: all of them as a DataFrame, or one to look into and to use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

import featstore
from featstore import Features, Store
from featstore.errors import InputError, NotFoundError
from featstore.features import unwrap
from featstore.paths import PathLike
from featstore.results.predictions import Floats, Predictions
from featstore.storage.results import require_id
from featstore.store import layout_of
from featstore.wording import layer_number
from probes.grouping import grouped
from probes.parsing import BEST, layers_text
from probes.stored import applying
from probes.stored.listing import StoredResult, stored_results
from probes.stored.rows import confusion_rows, tag_rows
from probes.stored.selectors import matching, parse_selectors, passing, settled

if TYPE_CHECKING:
    import pandas as pd

GivenStore = Store | PathLike | None


def results(store: GivenStore = None, **selectors: Any) -> pd.DataFrame:
    """A row for each stored result, as `run` gives it. `selectors` are those of `compare`."""
    import pandas as pd

    from probes.stored.frame import ResultFrame

    tests = parse_selectors(selectors)
    found = passing(results_in(store), tests)
    seeds = grouped(found, lambda result: result.facets)
    rows = [result.row(group) for group in seeds for result in group]
    empty = pd.DataFrame(columns=["id", "model", "score", "accuracy"])
    return ResultFrame.of(rows) if rows else empty


def load(store: GivenStore, id: str) -> Result:
    """The stored result whose id begins so."""
    return Result(by_id(results_in(store, superseded=True), id))


class Result:
    """A stored probe, with its predictions and weights. Get one from `probes.load`."""

    def __init__(self, stored: StoredResult) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        facets, score = self._stored.facets, f"{self._stored.metric.name} {self._stored.score:.3f}"
        layers = f", layer {layers_text(facets.layers)}" if facets.layers else ""
        return f"<Result: {self._stored.tested.name}{layers}, {facets.task.task}, {score}>"

    def _repr_html_(self) -> str:
        from probes.stored.frame import as_html

        return as_html([self._stored.row()])

    @property
    def id(self) -> str:
        """What `probes.load`, `--result` and `--steer` take."""
        return self._stored.id

    @property
    def classes(self) -> list[str]:
        """In the order of `scores`. For numbers, the names of their columns."""
        return list(self._stored.saved["classes"])

    def predictions(self) -> pd.DataFrame:
        """For each test row: row, sentence, its text or its position and form, label and predicted.

        Also `log_odds`, of the second of two classes or else of the predicted one, and any `fold`.
        """
        table, corpus = self._stored.predictions(), self._stored.tested.table
        found = Predictions.of(table) if self._stored.spec.has_numbers else None
        table = table.drop_columns({"sentence", "positive", "group"} & {*table.column_names})
        own = corpus.text_columns if corpus.kind == "text" else ["position", "form"]
        for name in reversed(["sentence", *own]):
            table = table.add_column(1, name, corpus.column(name, table["row"].to_numpy()))
        frame: pd.DataFrame = table.to_pandas()
        if self._stored.spec.pooling:
            frame["text"] = corpus.corpus.texts(frame["sentence"].to_numpy())
        if found:
            frame = frame.drop(columns=["label", "predicted"])
            ends = [f"_{name}" for name in self.classes] if self.classes[1:] else [""]
            for side, numbers in {"label": found.gold, "predicted": found.predicted}.items():
                frame[[side + end for end in ends]] = numbers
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
        """A label or number for each row of the same model's features, on any corpus."""
        if self._stored.spec.has_numbers:
            return self.scores(features)
        return applying.classes(self._stored, features)

    def scores(self, features: Features) -> Floats:
        """Each row's probability of each of `classes`, or its predicted numbers.

        Of two classes only the second's, and then, as for one number, there is one axis.
        """
        found = applying.scores(self._stored, features)
        is_single = found.shape[1] == 1 + (not self._stored.spec.has_numbers)
        return found[:, -1] if is_single else found

    def direction(self) -> Floats:
        """A unit vector in the layer's own coordinates, along which `scores` rise.

        With more than two classes, or with several numbers, a row for each.
        """
        found = applying.directions(self._stored)
        return found[0] if len(found) == 1 else found

    def _labelled(self) -> StoredResult:
        if (spec := self._stored.spec).is_structural or spec.has_numbers:
            raise InputError(f"A probe of {spec.task} gives no labels. See its predictions.")
        return self._stored


def only_result(found: list[StoredResult], selectors: dict[str, Any]) -> StoredResult:
    """Of its seeds, the lowest. A flag that is not given has its default, or the only value."""
    tests = parse_selectors(selectors)
    first, *others = settled(matching(found, tests), tests)
    if any(each.facets != first.facets for each in others):
        raise NotFoundError("Several stored results fit. Name one layer, or give --result ID.")
    return first


def chosen_layer(features: Features, layer: int | str, task: str | None) -> int:
    """A number, or the best by dev among the stored probes of this entry."""
    if layer != BEST:
        return layer_number(int(layer) if isinstance(layer, str) and layer.isdecimal() else layer)
    entry = unwrap(features)[0]
    names = {"model": [features.model], "corpus": [features.corpus], "rows": features.row_kind}
    names["site"] = features.site
    single = [each for each in stored_results(entry.layout) if len(each.facets.layers) == 1]
    return only_result(single, names | {"layers": BEST, "task": task}).facets.layers[0]


def results_in(store: GivenStore, *, superseded: bool = False) -> list[StoredResult]:
    opened = store if isinstance(store, Store) else featstore.open(store)
    return stored_results(layout_of(opened), superseded=superseded)


def by_id(found: list[StoredResult], given: str) -> StoredResult:
    require_id(given)
    matches = [result for result in found if result.id.startswith(given)]
    if len({result.id for result in matches}) != 1:
        problem = "Several results have" if matches else "No current result has"
        raise NotFoundError(f"{problem} the id {given}. featstore probe --json prints the ids.")
    return matches[0]
