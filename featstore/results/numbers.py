"""Whether a label is a number or a class, and its values as numbers."""

import numpy as np
import pyarrow as pa

from featstore.corpus.sample import NUMBER
from featstore.errors import InputError
from featstore.results.tasks import Labelling
from featstore.storage.row_table import RowTable

_FEW_VALUES = 20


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
