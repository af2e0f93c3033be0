"""Which metric suits a task of classes or of entities."""

import numpy as np

from featstore.errors import SettingError, listed
from featstore.results.entities import are_entity_tags
from featstore.results.metrics import ACCURACY, AUROC, ENTITY_F1, METRICS, Metric
from featstore.results.tasks import Labelling
from featstore.rows import Indices
from featstore.storage.options import WORD
from featstore.storage.row_table import RowTable

_LEAST_BALANCE = 1 / 3
"""With less of the rarer class, the majority alone is right too often for accuracy to tell much."""


def usual_metric(table: RowTable, labelling: Labelling, rows: Indices, *, may_rank: bool) -> Metric:
    counts = np.bincount(labelling.codes[labelling.labelled(rows)], minlength=1)
    present = [labelling.values[code] for code in np.flatnonzero(counts)]
    if are_entity_tags(present) and _are_whole_sentences(table, rows):
        return ENTITY_F1
    is_uneven = len(present) == 2 and counts[counts > 0].min() < _LEAST_BALANCE * counts.sum()
    return AUROC if is_uneven and may_rank else ACCURACY


def _are_whole_sentences(table: RowTable, rows: Indices) -> bool:
    lengths = np.diff(table.boundaries)[np.unique(table.sentence_numbers(rows))]
    return table.kind == WORD and lengths.sum() == len(rows) > len(lengths)


def require_fit(metric: Metric, table: RowTable, task: str, classes: list[str]) -> None:
    """`classes` are all that the scored rows have."""
    if metric.needs == "two classes" and len(classes) > 2:
        problem = f"needs two classes, and {task} has {len(classes):,} ({listed(classes, 5)})"
    elif metric.needs == "entities" and table.kind != WORD:
        problem = f"needs a row for each word, and these are {table.kind}s"
    elif metric.needs == "entities" and not are_entity_tags(classes):
        problem = f"needs tags such as B-PER and O, and {task} has {listed(classes, 5)}"
    else:
        return
    fitting = [name for name, each in METRICS.items() if each.needs == "classes"]
    raise SettingError(f"--metric {metric.name} {problem}. Choose from: {listed(fitting)}.")
