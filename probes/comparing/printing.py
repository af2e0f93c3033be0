"""The results of `compare` as tables in a terminal."""

from collections.abc import Callable, Sequence

from featstore.terminal import print_line
from probes.comparing.differences import SIDES
from probes.parsing import layers_text
from probes.running.jobs import ALGORITHM
from probes.wording import (
    METRICS,
    Column,
    Row,
    count,
    deviation,
    excerpt,
    field,
    p_text,
    percent,
    points,
    print_columns,
    probe_text,
    scored_items,
    task_text,
    tests_text,
)

_TEXT = ("first", "other", "tag", "class", "right", "sentence", "")
_MOST_TAGS = 50
_MOST_EXAMPLE_TAGS = 4

_PARTS: list[Callable[[Row], str]] = [
    lambda row: str(row["model"]),
    lambda row: f"on {row['corpus']}",
    lambda row: f"tested on {row['test_corpus']}" if row["test_corpus"] != row["corpus"] else "",
    lambda row: f"layer {layers_text(row['layers'])}" if row["layers"] else "",
    task_text,
    lambda row: f"fraction {row['train_fraction']:g}" if row["train_fraction"] < 1 else "",
    probe_text,
    lambda row: (
        f"version {row['algorithm']}" if row["layers"] and row["algorithm"] < ALGORITHM else ""
    ),
]


def print_comparisons(rows: Sequence[Row], details: bool, *, every_example: bool) -> None:
    sides = [side for row in rows for side in (row, _other(row))]
    varying = [part for part in _PARTS if len({part(side) for side in sides}) > 1]

    def name(side: Row) -> str:
        return ", ".join(filter(None, (part(side) for part in varying))) or side["ids"][0][:8]

    metric = METRICS[rows[0]["metric"]]
    shared = filter(None, (part(rows[0]) for part in _PARTS if part not in varying))
    print_line(", ".join([*shared, f"{metric} in %"]).replace(", on ", " on ", 1) + "\n")
    columns: list[Column] = [
        ("first", name),
        ("other", lambda row: name(_other(row))),
        (metric, field("accuracy", percent)),
        ("other's", field("other_accuracy", percent)),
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
    for row in rows if details else []:
        print_line(f"\nFirst: {name(row)}. Other: {name(_other(row))}.")
        if row["tags"]:
            _print_tags(row)
        _print_classes(row["classes"])
        _print_examples(row, every_example)


def _other(row: Row) -> Row:
    return {k.removeprefix("other_"): value for k, value in row.items() if k.startswith("other_")}


def _print_tags(row: Row) -> None:
    disagreements = {each["tag"]: each for each in row["disagreements"]}
    tags = [tag | disagreements.get(tag["tag"], {}) for tag in row["tags"][:_MOST_TAGS]]
    print_line(f"\nF1 by tag, and who is right where they disagree (seed {row['seeds'][0]})\n")
    columns: list[Column] = [
        ("tag", field("tag")),
        ("words", field("words", count)),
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
