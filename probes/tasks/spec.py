"""What defines a task, before any label is read: its words, its labels and its metric."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from featstore.errors import SettingError, require_choice
from featstore.spec import Spec, flag_of, setting
from featstore.wording import format_layers, parse_units, whole_number
from probes.parsing import parse_names, split_list
from probes.tasks.label_maps import LabelMap, parse_label_map

POOLINGS = ("mean", "max", "last")
NO_POOLING, ATTENTION = "none", "attention"
TREE_TASKS = ("arc", "distance", "depth")
NO_VALUE = "_"
COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}

GivenWhere = str | Iterable[str] | Mapping[str, Any] | None
Where = tuple[tuple[str, tuple[str, ...]], ...]
"""Each condition with its values. A condition is a column and any sign but =, as in "position>"."""

_IDENTITY = re.compile(r"word@([-+]?[0-9]{1,6})")
_WHERE = re.compile(r"(.*?)(!=|[<>]=?|=|$)(.*)", re.DOTALL)
_CONDITION = re.compile(r"(.*?)(!=|[<>]=?|)", re.DOTALL)
_WITHOUT_CONTROL = {
    "lemma": "each word type has a lemma of its own already",
    "head": "a head is a position, and no class of words",
}


def column_and_sign(condition: str) -> tuple[str, str]:
    match = _CONDITION.fullmatch(condition)
    assert match
    return match[1], match[2] or "="


def parse_where(flag: str, given: GivenWhere) -> Where:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_pair(str(text)) for text in ([given] if isinstance(given, str) else given or [])]
    where: dict[str, tuple[str, ...]] = {}
    for condition, wanted in pairs:
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        texts = {NO_VALUE if v is None else str(v) for v in (wanted if several else [wanted])}
        column, sign = column_and_sign(condition)
        if not column or condition in where or not texts or "" in texts:
            raise SettingError(
                f"Cannot read {flag} for {column!r}. Name each column once, as in upos=NOUN,PROPN "
                "or, with its quotes, 'position>0'. Write \\, for a comma and _ for no label."
            )
        where[condition] = (
            (_number(condition, texts),) if sign in COMPARISONS else (*sorted(texts),)
        )
    return tuple(sorted(where.items()))


def _pair(text: str) -> tuple[str, Any]:
    match = _WHERE.fullmatch(text)
    assert match
    return match[1].strip() + match[2] * (match[2] != "="), split_list(match[3])


def _number(condition: str, texts: set[str]) -> str:
    with suppress(ValueError):
        (number,) = map(float, texts)
        if math.isfinite(number):
            return repr(number).removesuffix(".0")
    raise SettingError(f"--where {condition} needs one number, as in 'position>0'.")


def where_text(where: Where) -> str | None:
    """One spelling for each choice of words."""
    texts = (
        "".join(column_and_sign(condition)) + ",".join(v.replace(",", "\\,") for v in values)
        for condition, values in where
    )
    return " ".join(texts) or None


def shift_of(task: str) -> int | None:
    """How far the word to identify lies from the one whose vector is read."""
    match = _IDENTITY.fullmatch(task)
    return int(match[1]) if match else None


def parse_tasks(flag: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = parse_names(flag, given)
    for name in names:
        if name.startswith("word@") and shift_of(name) is None:
            raise SettingError(f"Cannot read the task {name!r}. Write word@-2, word@0 or word@1.")
    return (*dict.fromkeys(n if shift_of(n) is None else f"word@{shift_of(n)}" for n in names),)


def _parse_target_counts(flag: str, given: str | Iterable[int]) -> tuple[int, int]:
    parts: list[object] = list(given) if isinstance(given, Iterable) else []
    if isinstance(given, str):
        parts = list(given.split("-"))
    counts = [whole_number(f"Each end of {flag}", part) for part in parts]
    if len(counts) != 2 or counts[0] > counts[1]:
        raise SettingError(f"Cannot read {given!r} as {flag}. Write it as 100-1000.")
    return counts[0], counts[1]


def _metrics() -> Mapping[str, Any]:
    from featstore.results.metrics import METRICS  # It needs NumPy, which --help does without.

    return METRICS


def _parse_metric(flag: str, name: str) -> str:
    require_choice(flag, name, list(_metrics()))
    return name


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    """Those of its settings that have no flag are filled in for each job of a sweep."""

    task: str = setting("", key="always")
    tree: bool = setting(False, key="changed")
    """`task` is one of TREE_TASKS, and not a column that happens to be named so."""
    control: bool = setting(False, key="changed")
    train_fraction: float = setting(1.0, key="changed")
    head: int | None = setting(None, key="changed")
    """The attention head, from 0, whose `units` these are."""
    metric: str | None = setting(
        None,
        "accuracy, macro_f1, mcc, auroc, entity_f1, r2 or spearman. Dev chooses by it.",
        metavar="NAME",
        shown="what suits the task",
        parse=_parse_metric,
        key="changed",
    )
    """Once a job's is settled, None is accuracy."""
    cv: int | None = setting(
        None,
        "Cross-validate on all rows, in this many stratified folds.",
        metavar="K",
        parse=partial(whole_number, least=2),
        key="changed",
    )
    group: str | None = setting(
        None,
        "Rows with one value here stay in one split or fold.",
        metavar="COLUMN",
        key="changed",
    )
    where: Where = setting(
        (),
        "Only these rows: upos=NOUN, role=assistant or 'position>0'.",
        metavar="COLUMN=VALUES",
        multiple=True,
        parse=parse_where,
        key="changed",
        stored=lambda where: {condition: list(values) for condition, values in where},
        cell=where_text,
    )
    missing: str = setting(
        "skip", "Words without a label.", choices=("skip", "class"), key="changed"
    )
    label_map: LabelMap | None = setting(
        None,
        "A fine tag and its coarse class on each line.",
        metavar="FILE",
        parse=parse_label_map,
        key="changed",
        stored=lambda label_map: label_map.classes,
        cell=lambda label_map: label_map.name,
    )
    one_tag: str | None = setting(
        None, "This tag against all the others.", metavar="NAME", key="changed"
    )
    pooling: str | None = setting(
        None,
        "Of the words or tokens, for a label per text.",
        choices=(*POOLINGS, NO_POOLING, ATTENTION),
        metavar="[mean|max|last|none]",
        shown=POOLINGS[0],
        key="changed",
    )
    units: tuple[int, ...] | None = setting(
        None,
        "Only these, as in 3,7,10-12.",
        metavar="UNITS",
        parse=parse_units,
        key="changed",
        stored=list,
        cell=format_layers,
    )
    target_counts: tuple[int, int] = setting(
        (100, 1000),
        "How often word@N's targets are in train.",
        metavar="LOW-HIGH",
        shown="100-1000",
        parse=_parse_target_counts,
        key="changed",
        stored=list,
        cell=lambda counts: "{}-{}".format(*counts),
    )
    train_words: int | None = setting(
        None, "Train on this many words.", parse=whole_number, key="changed"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        changed, task = self.changed(), self.task
        if self.pooling not in (None, NO_POOLING) and (self.tree or self.shift is not None):
            raise SettingError(f"--pooling is for a label per sentence, and not for {task}.")
        of_rows = ("where", "missing", "label_map", "one_tag", "control", "metric", "cv", "group")
        for name in of_rows:
            if name in changed and self.is_structural:
                flag = flag_of(name) + " class" * (name == "missing")
                raise SettingError(f"{task} is measured on whole trees. Leave out {flag}.")
        for name in (
            changed.keys() & {"label_map", "one_tag", "missing"} if self.has_numbers else ()
        ):
            raise SettingError(
                f"{flag_of(name)} is for classes, and not for --metric {self.metric}."
            )
        why = _WITHOUT_CONTROL.get(task)
        if self.shift is not None:
            why = "its labels are word types already, so there is no structure to take away"
            if changed.keys() & {"label_map", "one_tag", "missing"}:
                raise SettingError(
                    f"A single tag, --label-map and --missing class are for tags, not for "
                    f"{task}. Probe it in a command of its own."
                )
        if self.control and why:
            raise SettingError(
                f"A control means nothing for {task}: {why}. Probe it without --control."
            )

    @classmethod
    def of_result(cls, record: Mapping[str, Any]) -> "TaskSpec":
        spec = cls.from_key(record["key"])
        if not spec.label_map:
            return spec
        return replace(spec, label_map=replace(spec.label_map, name=record["label_map_name"]))

    def columns(self) -> dict[str, Any]:
        """Of a result's row, where train_words counts the words and metric may be a tree's."""
        cells = self.cells() | {"train_fraction": self.train_fraction, "head": self.head}
        cells["train_word_limit"] = cells.pop("train_words")
        del cells["metric"]
        return cells | ({"target_counts": None} if self.shift is None else {})

    @property
    def shift(self) -> int | None:
        return shift_of(self.task)

    @property
    def is_arc(self) -> bool:
        return self.tree and self.task == "arc"

    @property
    def is_structural(self) -> bool:
        return self.tree and not self.is_arc

    @property
    def is_drawn(self) -> bool:
        """Whether the seed decides its words or its labels."""
        return self.control or self.is_sampled or self.cv is not None

    @property
    def is_sampled(self) -> bool:
        return self.train_fraction < 1 or self.train_words is not None

    @property
    def has_numbers(self) -> bool:
        return self.metric is not None and _metrics()[self.metric].needs == "numbers"

    def columns_among(self, tasks: Collection[str]) -> list[str]:
        """Those that it predicts: latitude+longitude has two."""
        return [self.column] if self.column in tasks else self.column.split("+")

    @property
    def where_columns(self) -> list[str]:
        return [column_and_sign(condition)[0] for condition, _ in self.where]

    @property
    def column(self) -> str:
        return "deprel" if self.is_arc else self.task
