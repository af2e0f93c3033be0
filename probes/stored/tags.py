"""A result tag by tag, as plain records."""

import pyarrow as pa

from featstore.results.metrics import confusions, tag_counts
from featstore.storage.records import Record


def tag_rows(predictions: pa.Table) -> list[Record]:
    """A share of no words is 0, as in scikit-learn."""
    return [
        {
            "tag": tag,
            "words": counts.gold,
            "precision": counts.right / max(counts.predicted, 1),
            "recall": counts.right / max(counts.gold, 1),
            "f1": counts.f1,
        }
        for tag, counts in tag_counts(predictions).items()
    ]


def confusion_rows(predictions: pa.Table) -> list[Record]:
    return [
        {"gold": gold, "predicted": predicted, "words": words}
        for (gold, predicted), words in confusions(predictions).items()
    ]
