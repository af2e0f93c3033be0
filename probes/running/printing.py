"""The results of `probe` as tables in a terminal."""

from collections.abc import Sequence

from featstore.terminal import print_line
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.wording import (
    METRICS,
    OUTLIERS,
    Column,
    Row,
    count,
    deviation,
    field,
    percent,
    print_columns,
    probe_text,
    ratio,
    scored_items,
    task_text,
)

_TEXT = ("model", "corpus", "tested on", "task", "probe", "cached", "tag", "gold", "predicted")
_CONFUSIONS = 10


def print_results(rows: Sequence[Row], details: bool) -> None:
    for number, alike in enumerate(grouped(rows, lambda row: row["metric"])):
        if number:
            print_line("")
        _print_alike(alike, details)


def _print_alike(rows: Sequence[Row], details: bool) -> None:
    models, corpora = (dict.fromkeys(row[name] for row in rows) for name in ("model", "corpus"))
    print_line(f"{', '.join(models)} on {', '.join(corpora)}, {METRICS[rows[0]['metric']]} in %\n")
    data: list[Column] = [("model", field("model"))] * (len(models) > 1)
    data += [("corpus", field("corpus"))] * (len(corpora) > 1)
    if any(row["test_corpus"] != row["corpus"] for row in rows):
        data.append(("tested on", field("test_corpus")))
    task: list[Column] = [("task", task_text)]
    if any(row["train_fraction"] < 1 for row in rows):
        task.append(("fraction", field("train_fraction", "{:g}".format)))
    names = [*data, ("layer", field("layers", layers_text)), *task]
    seed: Column = ("seed", field("seed"))
    _print_scores(rows, [*names, ("probe", probe_text), seed])
    _print_means(_distinct(rows, names), names)
    if rows[0]["metric"] != "accuracy":
        _print_of_trees(rows[0])
        return
    _print_more(rows, [*names, seed])
    if any(row["sd_accuracy"] is not None and _is_sampled(row) for row in rows):
        task.append(seed)
    _print_baselines(_distinct(rows, data + task), data + task)
    _print_counts(rows, [column for column in data if column[0] != "model"] + task)
    for row in rows if details else []:
        _print_tags(row, _label(row, [*names, seed]))


def _is_sampled(row: Row) -> bool:
    return row["train_fraction"] < 1 or row["train_word_limit"] is not None


def _print_scores(rows: Sequence[Row], names: list[Column]) -> None:
    columns: list[Column] = [
        ("dev", field("dev_accuracy", percent)),
        ("test", field("score", percent)),
        ("95% interval", lambda r: f"{percent(r['accuracy_low'])}-{percent(r['accuracy_high'])}"),
        ("baseline", field("baseline", percent)),
        ("Spearman", field("spearman", ratio)),
        ("baseline's", field("baseline_spearman", ratio)),
        (
            "untrained",
            lambda r: percent(r.get("untrained_accuracy")) if r["accuracy"] is None else None,
        ),
        (f"test {scored_items(rows)}", field("words", count)),
        ("classes", field("classes", count)),
        ("outliers", lambda row: count(row["outlier_words"] or None)),
        ("cached", lambda row: "yes" if row["cached"] else "no"),
    ]
    print_columns(rows, names + columns, _TEXT)
    if any(row["outlier_words"] for row in rows):
        print_line(
            f"\n{OUTLIERS} They have no part in the normalisation; all test words are scored."
        )


def _print_of_trees(row: Row) -> None:
    print_line("\nThe baseline is a chain from left to right. Only Spearman counts punctuation.")
    train, dev, test = (row[f"unlabelled_{split}words"] for split in ("train_", "dev_", ""))
    if train or dev or test:
        print_line(
            f"Left out {train:,} train, {dev:,} dev and {test:,} test words, whose sentences are "
            "not one whole tree."
        )


def _print_means(rows: Sequence[Row], names: list[Column]) -> None:
    if any(row["sd_accuracy"] is not None for row in rows):
        print_line("\nOver the seeds\n")
        columns = [
            ("mean", field("mean_accuracy", percent)),
            ("sd", field("sd_accuracy", deviation)),
        ]
        print_columns(rows, [*names, *columns], _TEXT)


def _print_more(rows: Sequence[Row], names: list[Column]) -> None:
    columns: list[Column] = [
        ("macro F1", field("macro_f1", percent)),
        *((kind, field(f"{kind}_accuracy", percent)) for kind in ("seen", "unseen", "ambiguous")),
        ("untrained", field("untrained_accuracy", percent)),
        ("control", field("control_accuracy", percent)),
        ("selectivity", field("selectivity", percent)),
        ("code bits", field("code_length", count)),
        ("compression", field("compression", ratio)),
        ("control's", field("control_compression", ratio)),
    ]
    print_line("")
    print_columns(rows, names + columns, _TEXT)
    if any("code_length" in row and row["test_corpus"] != row["corpus"] for row in rows):
        print_line("Code lengths are those of the training labels, whatever the test corpus.")


def _print_baselines(rows: Sequence[Row], names: list[Column]) -> None:
    columns: list[Column] = [
        (f"train {scored_items(rows)}", field("train_words", count)),
        ("majority", field("majority_baseline", percent)),
        ("baseline", field("baseline", percent)),
        ("by vocabulary", field("vocabulary_baseline", percent)),
        ("skip-gram", field("skipgram_accuracy", percent)),
        ("word2tag", field("word2tag_accuracy", percent)),
    ]
    print_line("")
    print_columns(rows, names + columns, _TEXT)
    if not all(row["pooling"] for row in rows):
        print_line("\nThe baseline gives each test word its most frequent training tag.")
    means = [row for row in rows if row["sd_accuracy"] is not None and not _is_sampled(row)]
    if any("skipgram_accuracy" in row for row in means):
        print_line(
            f"The skip-gram figure is that of seed {rows[0]['seed']}; --json has the others."
        )


def _print_counts(rows: Sequence[Row], names: list[Column]) -> None:
    for row in _distinct(rows, names):
        name = _label(row, names).replace("task ", "", 1)
        train, dev, test = (row[f"unlabelled_{split}words"] for split in ("train_", "dev_", ""))
        if row["target_words"]:
            print_line(
                f"{name}: the targets are the {row['target_words']:,} words seen "
                f"{row['target_counts']} times in train."
            )
        elif train or dev or test:
            print_line(
                f"{name}: left out {train:,} train, {dev:,} dev and {test:,} test "
                f"{scored_items([row])} that have no label."
            )
        if row["test_documents"]:
            print_line(
                f"{name}: labels belong to documents, so the interval is over the "
                f"{row['test_documents']:,} test documents."
            )
        if row["unseen_label_words"]:
            print_line(
                f"{name}: training lacks {row['unseen_labels']:,} of the test labels, and their "
                f"words count as errors ({row['unseen_label_words']:,})."
            )


def _print_tags(row: Row, title: str) -> None:
    print_line(f"\n{title}\n")
    shares = [(name, field(name.lower(), percent)) for name in ("precision", "recall", "F1")]
    words: Column = ("words", field("words", count))
    print_columns(row["tags"], [("tag", field("tag")), words, *shares], _TEXT)
    if errors := [each for each in row["confusions"] if each["gold"] != each["predicted"]]:
        print_line("\nThe commonest errors\n")
        pair = [(name, field(name)) for name in ("gold", "predicted")]
        print_columns(errors[:_CONFUSIONS], [*pair, words], _TEXT)


def _distinct(rows: Sequence[Row], names: list[Column]) -> list[Row]:
    return [group[0] for group in grouped(rows, lambda row: _label(row, names))]


def _label(row: Row, names: list[Column]) -> str:
    return ", ".join(f"{name} {value(row)}" for name, value in names)
