"""A layer in its two directions of most variance, to be looked at."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from featstore import Features
from featstore.errors import InputError, SettingError
from featstore.features import unwrap
from featstore.outliers import find_outliers
from featstore.paths import PathLike
from featstore.rows import as_indices
from probes.reporting.content import Dots, Scatter
from probes.reporting.files import figure_path, save_figure
from probes.stored.access import chosen_layer
from probes.tasks.labels import where_rows
from probes.tasks.spec import GivenWhere, TaskSpec

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 2048
_MOST_COLOURS = 14


def pca(
    features: Features,
    layer: int | str,
    *,
    color: str | None = None,
    where: GivenWhere = None,
    out: PathLike | None = None,
) -> pd.DataFrame:
    """As `featstore plot pca`. Gives `features.table` with the columns pc1 and pc2.

    Outliers are left out. `attrs["variance"]` has each component's share of the variance.
    """
    if not isinstance(features, Features):
        raise SettingError("PCA needs store.features(model, corpus).")
    path = None if out is None else figure_path(out)
    (entry, selected), task = unwrap(features), color if color in features.tasks else None
    reader = entry.reader(layer := chosen_layer(features, layer, task))
    rows = as_indices(where_rows(entry, selected, TaskSpec.parse(where=where)))
    if len(rows) < 3 or reader.generation.width < 2:
        raise InputError(f"PCA needs three rows and two units, and {len(rows)} rows are chosen.")
    is_huge = find_outliers(reader, rows)
    shown = Features(entry, rows := rows[~is_huge])
    frame, colours = shown.table, None if color is None else shown.column(color)
    blocks = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    shift = reader.read(rows[:1])[0].astype(np.float64)
    total, products = np.zeros(len(shift)), np.zeros((len(shift), len(shift)))
    for block in (reader.read(each) - shift for each in blocks):
        total, products = total + block.sum(axis=0), products + block.T @ block
    variances, directions = np.linalg.eigh(products - np.outer(total, total) / len(rows))
    basis = directions[:, :-3:-1]
    basis *= np.sign(basis[np.abs(basis).argmax(axis=0), [0, 1]])  # As scikit-learn turns them.
    mean = shift + total / len(rows)
    frame[["pc1", "pc2"]] = np.concatenate([(reader.read(each) - mean) @ basis for each in blocks])
    shares = (variances[:-3:-1] / (variances.sum() or 1)).tolist()
    frame.attrs |= {"variance": shares, "outliers": int(is_huge.sum()), "layer": layer}
    if path:
        x, y = (f"PC {n} ({share:.1%} of the variance)" for n, share in enumerate(shares, 1))
        title = f"{entry.name}, layer {layer}"
        save_figure(Scatter(x, y, _dots(frame, colours), color or "", title=title), path)
    return frame


def _dots(frame: pd.DataFrame, colours: pd.Series | None) -> list[Dots]:
    xs, ys = frame["pc1"].to_numpy(), frame["pc2"].to_numpy()
    if colours is None:
        return [Dots("", xs, ys)]
    if colours.dtype.kind in "iuf" and colours.nunique() > _MOST_COLOURS:
        return [Dots("", xs, ys, colours.to_numpy(float, na_value=np.nan))]
    counts = colours.value_counts()
    named = sorted(counts.index[: _MOST_COLOURS - (len(counts) > _MOST_COLOURS)])
    kinds = {str(name): colours.isin([name]).to_numpy() for name in named}
    dots = [Dots(name, xs[own], ys[own], style=n) for n, (name, own) in enumerate(kinds.items())]
    rest = ~colours.isin(named).to_numpy()
    return dots + [Dots("other or none", xs[rest], ys[rest], style=None)] * bool(rest.any())
