"""Results, comparisons and analyses as tables in a terminal."""

import csv
import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featstore.results.metrics import TREE_METRICS, metric_named
from featstore.storage.options import kind_text
from featstore.storage.paths import write_file
from featstore.terminal import print_json, print_line, print_table
from featstore.wording import as_text_cell
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.reporting.heads import head_maps
from probes.running.jobs import ALGORITHM
from probes.statistics.comparison import SIDES
from probes.summary import TEXT_COLUMNS, summary
from probes.wording import (
    OUTLIERS,
    Column,
    Row,
    amount,
    count,
    deviation,
    excerpt,
    field,
    is_by_text,
    other_scores,
    p_text,
    percent,
    points,
    print_columns,
    probe_text,
    ratio,
    rows_text,
    scored_items,
    shortened,
    task_text,
    tests_text,
)

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_TEXT = (
    *("model", "corpus", "tested on", "task", "probe", "cached", "tag", "gold", "predicted"),
    *("first", "other", "class", "right", "sentence", "id", ""),
)
_CONFUSIONS = 10
_MOST_TAGS = 50
_MOST_EXAMPLE_TAGS = 4

_PARTS: list[Callable[[Row], str]] = [
    lambda row: str(row["model"]),
    lambda row: f"on {row['corpus']}",
    lambda row: rows_text(row).strip(" ()"),
    lambda row: f"tested on {row['test_corpus']}" if row["test_corpus"] != row["corpus"] else "",
    lambda row: f"layer {layers_text(row['layers'])}" if row["layers"] else "",
    task_text,
    lambda row: f"fraction {row['train_fraction']:g}" if row["train_fraction"] < 1 else "",
    probe_text,
    lambda row: (
        f"version {row['algorithm']}" if row["layers"] and row["algorithm"] < ALGORITHM else ""
    ),
]


def print_results(rows: Sequence[Row], details: bool) -> None:
    title, headers, lines, answers = summary(rows)
    print_line(f"{title}\n")
    print_table(headers, lines, text_columns=TEXT_COLUMNS)
    for number, answer in enumerate(answers):
        print_line(answer if number else f"\n{answer}")
    _note_counts(rows)
    for alike in grouped(rows, lambda row: row["metric"]) if details else ():
        _print_details(alike)


def _print_details(rows: Sequence[Row]) -> None:
    metric = metric_named(rows[0]["metric"])
    models, corpora = (dict.fromkeys(row[name] for row in rows) for name in ("model", "corpus"))
    print_line(f"\nEach result, {metric.title} in %\n")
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
    if metric in TREE_METRICS.values():
        print_line(
            "\nThe baseline is a chain from left to right. Only Spearman counts punctuation."
        )
        return
    _print_more(rows, [*names, seed])
    if any(row["sd_score"] is not None and _is_sampled(row) for row in rows):
        task.append(seed)
    _print_baselines(_distinct(rows, data + task), data + task)
    for row in (row for row in rows if row["layer_weights"]):
        shares = zip(row["layers"], map(percent, row["layer_weights"]), strict=True)
        print_line(
            f"\nEach layer's share of the mix in %, for {_label(row, [*data, *task, seed])}\n"
        )
        print_table(["layer", "share"], shares)
    for row in (row for row in rows if "tags" in row):
        _print_tags(row, _label(row, [*names, seed]))


def print_heads(rows: Sequence[Row], out: str | None) -> None:
    for figure, table in head_maps(rows):
        print_line(f"{figure.title}\n")
        cells = ([getattr(cell, "text", cell) for cell in line] for line in table.rows)
        print_table(table.headers, cells)
        print_line(f"\n{figure.note}\n")
    print_line(f"Wrote {out}." if out else "For a figure, add --out heads.png, or run report.")


def _is_sampled(row: Row) -> bool:
    return row["train_fraction"] < 1 or row["train_word_limit"] is not None


def _print_scores(rows: Sequence[Row], names: list[Column]) -> None:
    columns: list[Column] = [
        ("dev", field("dev_score", percent)),
        ("test", field("score", percent)),
        ("95% interval", lambda r: f"{percent(r['score_low'])}-{percent(r['score_high'])}"),
        ("baseline", field("baseline", percent)),
        ("length", field("length_baseline", percent)),
        ("bag of words", field("bag_of_words_baseline", percent)),
        ("Spearman", lambda r: ratio(r["spearman"]) if "baseline_spearman" in r else None),
        ("baseline's", field("baseline_spearman", ratio)),
        (
            "untrained",
            lambda r: percent(r.get("untrained_score")) if "baseline_spearman" in r else None,
        ),
        (f"test {scored_items(rows)}", field("words", count)),
        ("classes", field("classes", count)),
        ("outliers", lambda row: count(row["outlier_words"] or None)),
        ("cached", lambda row: "yes" if row["cached"] else "no"),
        ("id", lambda row: row["id"][:8]),
    ]
    print_columns(rows, names + columns, _TEXT)
    if any(row["outlier_words"] for row in rows):
        print_line(
            f"\n{OUTLIERS} They have no part in the normalisation; all test "
            f"{scored_items(rows)} are scored."
        )


def _print_more(rows: Sequence[Row], names: list[Column]) -> None:
    columns: list[Column] = [
        *((title, field(name, percent)) for title, name in other_scores(rows[0]["metric"]).items()),
        ("mean error", field("mean_error", amount)),
        ("folds", field("fold_scores", lambda s: s and " ".join(f"{100 * x:.1f}" for x in s))),
        ("untrained", field("untrained_score", percent)),
        ("control", field("control_score", percent)),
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
        (
            "mean" if rows[0]["accuracy"] is None else "majority",
            field("majority_baseline", percent),
        ),
        ("baseline", field("baseline", percent)),
        ("by vocabulary", field("vocabulary_baseline", percent)),
        ("skip-gram", field("skipgram_score", percent)),
        ("word2tag", field("word2tag_score", percent)),
    ]
    print_line("")
    print_columns(rows, names + columns, _TEXT)
    if not all(map(is_by_text, rows)):
        guess = "mean in training" if rows[0]["accuracy"] is None else "most frequent training tag"
        print_line(f"\nThe baseline gives each test {rows[0]['rows']} its {guess}.")
    if any(row["length_baseline"] is not None for row in rows):
        print_line("\nLength and bag of words are probes of the text alone, without the model.")
    means = [row for row in rows if row["sd_score"] is not None and not _is_sampled(row)]
    if any("skipgram_score" in row for row in means):
        print_line(
            f"The skip-gram figure is that of seed {rows[0]['seed']}; --json has the others."
        )


def _note_counts(rows: Sequence[Row]) -> None:
    """What a score is not about, which its reader needs even without --details."""
    has_corpora = len({row["test_corpus"] for row in rows}) > 1
    for row, *_ in grouped(rows, _but_seed):
        name = task_text(row) + f" on {row['test_corpus']}" * has_corpora
        name += f", fraction {row['train_fraction']:g}" * (row["train_fraction"] < 1)
        for note in _counts(row):
            log.warning("%s: %s", name, note)


def _but_seed(row: Row) -> tuple[object, ...]:
    return row["corpus"], row["test_corpus"], task_text(row), row["train_fraction"]


def _counts(row: Row) -> Iterator[str]:
    train, dev, test = (row[f"unlabelled_{split}words"] for split in ("train_", "dev_", ""))
    if row["target_words"]:
        seen = f"seen {row['target_counts']} times in train"
        yield f"the targets are the {row['target_words']:,} words {seen}."
    elif train or dev or test:
        why = f"{scored_items([row])} that have no label"
        if "baseline_spearman" in row:
            why = "words, whose sentences are not one whole tree"
        yield f"left out {train:,} train, {dev:,} dev and {test:,} test {why}."
    if row["test_documents"]:
        over = f"the {row['test_documents']:,} test documents"
        yield f"labels belong to documents, so the interval is over {over}."
    if row["unseen_label_words"]:
        yield (
            f"training lacks {row['unseen_labels']:,} of the test labels, and their "
            f"{scored_items([row])} count as errors ({row['unseen_label_words']:,})."
        )


def _print_tags(row: Row, title: str) -> None:
    print_line(f"\n{title}\n")
    shares = [(name, field(name.lower(), percent)) for name in ("precision", "recall", "F1")]
    words: Column = (scored_items([row]), field("words", count))
    print_columns(row["tags"], [("tag", field("tag")), words, *shares], _TEXT)
    if errors := [each for each in row["confusions"] if each["gold"] != each["predicted"]]:
        print_line("\nThe commonest errors\n")
        pair = [(name, field(name)) for name in ("gold", "predicted")]
        print_columns(errors[:_CONFUSIONS], [*pair, words], _TEXT)


def _distinct(rows: Sequence[Row], names: list[Column]) -> list[Row]:
    return [group[0] for group in grouped(rows, lambda row: _label(row, names))]


def _label(row: Row, names: list[Column]) -> str:
    return ", ".join(f"{name} {value(row)}" for name, value in names)


def print_comparisons(rows: Sequence[Row], details: bool, *, every_example: bool) -> None:
    sides = [side for row in rows for side in (row, _other(row))]
    varying = [part for part in _PARTS if len({part(side) for side in sides}) > 1]

    def name(side: Row) -> str:
        return ", ".join(filter(None, (part(side) for part in varying))) or side["ids"][0][:8]

    metric = metric_named(rows[0]["metric"]).title
    shared = filter(None, (part(rows[0]) for part in _PARTS if part not in varying))
    print_line(", ".join([*shared, f"{metric} in %"]).replace(", on ", " on ", 1) + "\n")
    columns: list[Column] = [
        ("first", name),
        ("other", lambda row: name(_other(row))),
        (metric, field("score", percent)),
        ("other's", field("other_score", percent)),
        ("difference", field("difference", points)),
        ("sd", field("sd_difference", deviation)),
        ("seeds", field("seeds", len)),
        (f"test {scored_items(rows)}", field("words", count)),
        ("p", field("p", p_text)),
        ("Holm", field("p_holm", p_text)),
        ("", field("marks")),
    ]
    print_columns(rows, columns, _TEXT)
    print_line(
        f"\nTested by {tests_text(rows)}.\n"
        "Marks: Holm's p is below 0.05, 0.01, 0.001. "
        "With several seeds, sd is that of the difference."
    )
    for row in (row for row in rows if details and row["accuracy"] is not None):
        print_line(f"\nFirst: {name(row)}. Other: {name(_other(row))}.")
        if row["tags"]:
            _print_tag_differences(row)
        _print_classes(row["classes"])
        _print_examples(row, every_example)


def _other(row: Row) -> Row:
    return {k.removeprefix("other_"): value for k, value in row.items() if k.startswith("other_")}


def _print_tag_differences(row: Row) -> None:
    disagreements = {each["tag"]: each for each in row["disagreements"]}
    tags = [tag | disagreements.get(tag["tag"], {}) for tag in row["tags"][:_MOST_TAGS]]
    print_line(f"\nF1 by tag, and who is right where they disagree (seed {row['seeds'][0]})\n")
    columns: list[Column] = [
        ("tag", field("tag")),
        (scored_items([row]), field("words", count)),
        ("F1", field("f1", percent)),
        ("other's", field("other_f1", percent)),
        ("difference", field("difference", points)),
        *((f"{side} right", field(f"{side}_right", lambda n: count(n or 0))) for side in SIDES),
    ]
    print_columns(tags, columns, _TEXT)
    if len(row["tags"]) > _MOST_TAGS:
        print_line(f"--json has the {len(row['tags']) - _MOST_TAGS:,} rarer tags too.")


def _print_classes(classes: Sequence[Row]) -> None:
    if not classes:
        return
    print_line("\nDifference in F1 by coarse class\n")
    columns: list[Column] = [
        ("class", field("class")),
        ("words", field("words", count)),
        ("predicted directly", field("direct_difference", points)),
        ("from fine tags", field("fine_difference", points)),
    ]
    print_columns(classes, columns, _TEXT)
    for kind, how in (("direct", "with"), ("fine", "without")):
        if classes[0][f"{kind}_difference"] is None:
            print_line(f"For the other column, probe both sides {how} --label-map.")


def _print_examples(row: Row, every: bool) -> None:
    tags = list(dict.fromkeys(example["tag"] for example in row["examples"]))
    shown = set(tags if every else tags[:_MOST_EXAMPLE_TAGS])
    if not shown:
        return
    print_line("\nWhere they disagree\n")
    columns: list[Column] = [
        ("tag", field("tag")),
        ("right", field("right")),
        ("first", field("predicted")),
        ("other", field("other_predicted")),
        (
            "sentence",
            lambda each: "{}>>{}<<{}".format(*excerpt(each["words"], each["position"], 5)),
        ),
    ]
    print_columns([each for each in row["examples"] if each["tag"] in shown], columns, _TEXT)
    if len(shown) < len(tags):
        print_line("For other tags, give --tag or --examples.")


def print_neurons(
    title: str, tables: Mapping[str, Sequence[Row]], outliers: int, kind: str
) -> None:
    print_line(f"{title}\n")
    shown = {example["unit"] for example in tables["examples"]}
    rows = [
        [
            r["rank"],
            r["unit"],
            f"{r['score']:.3f}",
            f"{'+-'[r['sign'] < 0]} {r['tag']}",
            "  ".join(shortened(form, 60) for form in r["top_words"]),
        ]
        for r in tables["ranking"]
        if r["unit"] in shown
    ]
    headers = ["rank", "unit", "score", "for", f"top {kind}s"]
    print_table(headers, rows, text_columns=headers[3:])
    if outliers:
        print_line(f"\nThe ranking leaves out {outliers:,} outliers. {OUTLIERS}")
    if not tables["curve"]:
        return
    whole, *some = tables["curve"]
    accuracy = {(point["kept"], point["units"]): percent(point["accuracy"]) for point in some}
    kinds, sizes = (list(dict.fromkeys(each)) for each in zip(*accuracy, strict=True))
    print_line("\nTest accuracy in %, of a probe on only these units\n")
    print_table(["units", *kinds], [[n, *(accuracy[kind, n] for kind in kinds)] for n in sizes])
    print_line(
        f"\nAll {whole['units']:,} units give {percent(whole['accuracy'])}, and the commonest "
        f"class {percent(whole['majority_baseline'])}."
    )


def print_similarities(rows: Sequence[Row]) -> None:
    first = rows[0]
    a, b = (first[f"{s}model"] + kind_text(None, first[f"{s}site"]) for s in ("", "other_"))
    print_line(
        f"{a} (rows) and {b} (columns), on {first['words']:,} {first['rows']}s of {first['corpus']}"
    )
    own, theirs = (
        list(dict.fromkeys(row[side] for row in rows)) for side in ("layer", "other_layer")
    )
    titles = {"cka": "CKA", "cka_baseline": "CKA by chance", "svcca": "SVCCA"}
    if all((row["cka_baseline"] or 0) < 0.01 for row in rows):
        del titles["cka_baseline"]
    for measure, title in titles.items():
        cells = {(row["layer"], row["other_layer"]): ratio(row[measure]) for row in rows}
        print_line("")
        lines = [[a, *(cells[a, b] for b in theirs)] for a in own]
        print_table([title, *map(str, theirs)], lines)
    if most := max(row["outlier_words"] for row in rows):
        print_line(f"\nEach two layers leave out their outliers, up to {most:,}. {OUTLIERS}")


def print_answers(table: "pd.DataFrame", out: Path | None, as_json: bool) -> None:
    """Of `featstore predict`."""
    lines: list[Any] = table.astype(object).where(table.notna(), None).to_dict("records")
    if out:
        cells = [list(table), *(line.values() for line in lines)]
        csv.writer(text := io.StringIO()).writerows(map(as_text_cell, each) for each in cells)
        write_file(out, text.getvalue().encode())
    if as_json:
        print_json(lines)
    elif out:
        print_line(f"Wrote {out}, with {len(lines):,} predictions.")
    else:
        # The text comes last, as it is the longest.
        names = sorted(table, key=lambda name: name in ("text", "form"))
        shown = ([_answer(line[name]) for name in names] for line in lines)
        print_table(list(map(str, names)), shown, text_columns=["text", "form", "predicted"])


def _answer(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.3f}"
    return None if value is None else shortened(str(value), 100)
