"""Whether a task predicts classes, entities or numbers, and so which metric suits it."""

import numpy as np
import pyarrow as pa

from featstore.corpus.sample import NUMBER
from featstore.errors import InputError, SettingError, listed
from featstore.results.entities import are_entity_tags
from featstore.results.metrics import ACCURACY, AUROC, ENTITY_F1, METRICS, Metric
from featstore.results.tasks import Labelling
from featstore.rows import Indices
from featstore.storage.options import WORD
from featstore.storage.row_table import RowTable

_FEW_VALUES = 20
_LEAST_BALANCE = 1 / 3
"""With less of the rarer class, the majority alone is right too often for accuracy to tell much."""


def holds_numbers(table: RowTable, column: str) -> bool:
    """Fractions are. Whole numbers are classes if they are few, or count up from 0 or 1."""
    if column == "head":
        return False
    values, kind = table.label_codes(column)[1], table.column(column, range(0)).type
    if pa.types.is_floating(kind):
        return len(values) > 2
    numbers = np.array([float(value) for value in values if NUMBER.fullmatch(value)])
    if len(numbers) <= _FEW_VALUES or len(numbers) < 0.9 * len(values):
        return False
    if (numbers % 1).any():
        return True
    is_counted = abs(numbers.min()) <= 1 and len(numbers) >= 0.9 * (np.ptp(numbers) + 1)
    # The whole numbers of words name classes, such as senses or clusters.
    return column in table.sentence_labels and not is_counted


def numbers_of(table: RowTable, columns: list[str]) -> Labelling:
    """A row has a label if it has every one of them."""
    found = []
    for column in columns:
        codes, values = table.label_codes(column)
        for code in (n for n, value in enumerate(values) if not NUMBER.fullmatch(value)):
            for row in np.flatnonzero(codes == code)[:1]:
                where = table.name_sentence(table.sentence_numbers(np.array([row]))[0])
                raise InputError(
                    f"{column} is to be predicted as a number, but has {values[code]!r:.80} in "
                    f"{where}. Correct or empty that cell, or for classes give --metric accuracy."
                )
        parsed = [float(value) if NUMBER.fullmatch(value) else np.nan for value in values]
        found.append(np.array([*parsed, np.nan])[codes])
    numbers = np.column_stack(found)
    return Labelling(-np.isnan(numbers).any(axis=1).astype(np.int32), columns, numbers)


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
