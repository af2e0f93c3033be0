"""Numbers and settings as tables and headings show them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from featstore.fingerprints import fingerprint
from featstore.results.metrics import metric_named
from featstore.storage.options import WORD, kind_text
from featstore.terminal import print_table
from probes.tasks.spec import ATTENTION, TaskSpec

OUTLIERS = "Outliers are rows of many times the usual size, such as a decoder's first tokens."
_USUAL_COUNTS = TaskSpec().cells()["target_counts"]

Row = Mapping[str, Any]
Column = tuple[str, Callable[[Any], object]]


def percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:z.1f}"


def points(difference: float | None) -> str | None:
    return None if difference is None else f"{100 * difference:+.2f}"


def deviation(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.2f}"


def count(number: float | None) -> str | None:
    return None if number is None else f"{number:,.0f}"


def ratio(number: float | None) -> str | None:
    return None if number is None else f"{number:.2f}"


def amount(number: float | None) -> str | None:
    """In any unit."""
    return None if number is None else f"{number:,.0f}" if number >= 1000 else f"{number:.3g}"


def p_text(p: float | None) -> str | None:
    """Enough digits that a p just under a threshold is not shown as on it."""
    if p is None:
        return None
    near = any(p < limit <= float(f"{p:.2g}") for limit in (0.05, 0.01, 0.001))
    return f"{p:.{6 if near else 2}g}"


def marks(p: float | None) -> str:
    return "" if p is None else "*" * sum(p < limit for limit in (0.05, 0.01, 0.001))


def tests_text(tests: Iterable[Row]) -> str:
    """How comparisons were tested."""

    def text(test: Row) -> str:
        clusters = "documents" if test["test_documents"] else "sentences"
        clusters = "groups" if test["test_groups"] else clusters
        if test["trials"]:
            return f"approximate randomization over {clusters} ({test['trials']:,} trials)"
        return f"the multi-bootstrap over seeds and {clusters}"

    return " or ".join(dict.fromkeys(map(text, tests)))


def task_text(row: Row) -> str:
    """The task with whatever sets it apart from the plain one."""
    counts = row["target_counts"]
    parts = [
        row["label_map"] and f"as {row['label_map']}",
        row["where"] and f"where {row['where']}",
        row["selection"] and f"on selection {row['selection'][:6]}",
        row["one_tag"] is not None and f"{row['one_tag']} or not",
        row["pooling"] not in (None, ATTENTION) and f"by {row['pooling']} pooling",
        row["units"] and f"on units {_short(row['units'])}",
        row["missing"] == "class" and "with missing as a class",
        counts not in (None, _USUAL_COUNTS) and f"with targets seen {counts} times",
        row["train_word_limit"] and f"from {row['train_word_limit']:,} words",
        row["cv"] and f"in {row['cv']} folds",
        row["group"] and f"by {row['group']}",
    ]
    return " ".join([row["task"], *(str(part) for part in parts if part)])


def _short(units: str) -> str:
    return (
        units
        if len(units) <= 24
        else f"{units[:16].rpartition(',')[0]},... ({fingerprint(units)[:6]})"
    )


def scored_items(rows: Iterable[Row]) -> str:
    """What their counts of words really count."""

    def items(row: Row) -> str:
        if row["rows"] != WORD:
            return "texts" if row["pooling"] else f"{row['rows']}s"
        return "sentences" if row["pooling"] else metric_named(row["metric"]).items

    return " or ".join(dict.fromkeys(map(items, rows)))


def is_by_text(row: Row) -> bool:
    """Whether it scores whole texts, for which the baseline is the majority."""
    return bool(row["pooling"] or row["rows"] == "text")


def baseline_names(row: Row) -> dict[str, str]:
    """The fields of those that it has, by their names. The first is `baseline`."""
    are_numbers = metric_named(row["metric"]).needs == "numbers"
    overall, own = ("mean", "mean by form") if are_numbers else ("majority", "most frequent tag")
    names = {overall if is_by_text(row) else own: "baseline"}
    names |= {"length": "length_baseline", "bag of words": "bag_of_words_baseline"}
    return {name: each for name, each in names.items() if row[each] is not None}


def rows_text(row: Row) -> str:
    """To follow the name of its corpus."""
    return kind_text(row["rows"], row["site"])


def shortened(text: str, most: int = 200) -> str:
    """Of a form, which may be a whole text."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def other_scores(metric: str) -> dict[str, str]:
    """The fields that are shown beside a classifier's own metric, by their headings."""
    said = "" if metric == "accuracy" else " accuracy"
    kinds = {kind + said: f"{kind}_accuracy" for kind in ("seen", "unseen", "ambiguous")}
    every = {"accuracy": "accuracy", "macro F1": "macro_f1", "AUROC": "auroc", **kinds}
    if metric_named(metric).needs == "numbers":
        every = {"R²": "r2", "Spearman": "spearman"}
    return {title: name for title, name in every.items() if name != metric}


def probe_text(row: Row) -> str:
    return str(row["probe"]) + (f" ({row['probe_options']})" if row["probe_options"] else "")


def filled_columns(
    rows: Iterable[Any], columns: Sequence[Column]
) -> tuple[list[str], list[list[Any]]]:
    """Headers and lines, without the columns that are empty throughout."""
    cells = [[value(row) for _, value in columns] for row in rows]
    kept = [n for n in range(len(columns)) if any(line[n] is not None for line in cells)]
    return [columns[n][0] for n in kept], [[line[n] for n in kept] for line in cells]


def print_columns(rows: Iterable[Any], columns: Sequence[Column], text: Iterable[str]) -> None:
    print_table(*filled_columns(rows, columns), text_columns=text)


def field(
    name: str, show: Callable[[Any], object] = lambda value: value
) -> Callable[[Row], object]:
    return lambda row: show(row.get(name))


def excerpt(words: Sequence[str], position: int, reach: int) -> tuple[str, str, str]:
    """The text before a word, the word, and the text after it."""
    start, stop = max(position - reach, 0), position + reach + 1
    before = ["..."] * (start > 0) + list(words[start:position])
    after = list(words[position + 1 : stop]) + ["..."] * (stop < len(words))
    own = shortened(words[position])
    return "".join(f"{w} " for w in before), own, "".join(f" {w}" for w in after)
