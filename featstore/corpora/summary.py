"""What was understood of a corpus, for a user to check before a build."""

from collections import Counter

from featstore.corpora.corpus import Corpus
from featstore.storage.records import Record

_COMMONEST = 5
_SENTENCES_TO_CHOOSE_FROM = 20
_TELLING_LENGTH = 5


def split_counts(corpus: Corpus) -> dict[str, dict[str, int]]:
    return {
        split: {
            "sentences": int(corpus.in_split(split).sum()),
            "words": len(corpus.split_rows(split)),
        }
        for split in corpus.record.splits
    }


def label_counts(corpus: Corpus) -> dict[str, Record]:
    summary = {}
    for name, table in corpus.label_tables.items():
        counts = Counter[str]()
        for array in table.by_group(name, corpus.rows):
            for pair in array.drop_null().value_counts().to_pylist():
                counts[str(pair["values"])] += pair["counts"]
        commonest = [label for label, _ in counts.most_common(_COMMONEST)]
        summary[name] = {"words": counts.total(), "classes": len(counts), "commonest": commonest}
    return summary


def sample_sentence(corpus: Corpus) -> dict[str, list[object]]:
    """The first that is long enough to show a shift: its words, and each column that labels one."""
    first = range(min(corpus.record.sentences, _SENTENCES_TO_CHOOSE_FROM))
    spans = (corpus.rows_of(range(number, number + 1)) for number in first)
    rows = max(spans, key=lambda span: min(len(span), _TELLING_LENGTH))
    columns = {name: corpus.column(name, rows) for name in ("form", *corpus.label_tables)}
    return {name: each.to_pylist() for name, each in columns.items() if each.null_count < len(rows)}
