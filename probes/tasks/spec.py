"""What defines a task, before any label is read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from featstore.errors import SettingError
from featstore.storage.records import Record
from featstore.storage.row_table import SENTENCE_COLUMNS, Corpus
from probes.defaults import MISSING, TARGET_COUNTS
from probes.parsing import whole_number
from probes.tasks.label_maps import LabelMap
from probes.tasks.where import column_and_sign

_IDENTITY = re.compile(r"word@([-+]?[0-9]{1,6})")
_WITHOUT_CONTROL = {
    "lemma": "each word type has a lemma of its own already",
    "head": "a head is a position, and no class of words",
}


@dataclass(frozen=True)
class TaskSpec:
    name: str
    where: dict[str, list[str]] = field(default_factory=dict)
    missing: str = MISSING[0]
    label_map: LabelMap | None = None
    target_counts: tuple[int, int] = TARGET_COUNTS
    train_fraction: float = 1.0
    train_words: int | None = None
    control: bool = False
    pooling: str | None = None
    """For a label per sentence."""
    tree: bool = False
    """`name` is one of TREE_TASKS, and not a column that happens to be named so."""
    one_tag: str | None = None
    """Against all the others together."""
    units: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.pooling and (self.tree or self.shift is not None):
            raise SettingError(f"--pooling is for a label per sentence, and not for {self.name}.")
        for flag, given in {
            "--where": self.where,
            "--missing class": self.missing != MISSING[0],
            "--label-map": self.label_map,
            "--one-tag": self.one_tag,
            "--control": self.control,
        }.items():
            if given and self.is_structural:
                raise SettingError(f"{self.name} is measured on whole trees. Leave out {flag}.")
        why = _WITHOUT_CONTROL.get(self.name)
        if self.shift is not None:
            why = "its labels are word types already, so there is no structure to take away"
            if self.label_map or self.one_tag is not None or self.missing != MISSING[0]:
                raise SettingError(
                    f"A single tag, --label-map and --missing class are for tags, not for "
                    f"{self.name}. Probe it in a command of its own."
                )
        if self.control and why:
            raise SettingError(
                f"A control means nothing for {self.name}: {why}. Probe it without --control."
            )

    @property
    def shift(self) -> int | None:
        return shift_of(self.name)

    @property
    def is_arc(self) -> bool:
        return self.tree and self.name == "arc"

    @property
    def is_structural(self) -> bool:
        return self.tree and not self.is_arc

    @property
    def is_drawn(self) -> bool:
        """Whether the seed decides its words or its labels."""
        return self.control or self.train_fraction < 1 or self.train_words is not None

    @property
    def where_columns(self) -> list[str]:
        return [column_and_sign(condition)[0] for condition in self.where]

    @property
    def column(self) -> str:
        return "deprel" if self.is_arc else self.name

    def record(self) -> Record:
        """For a key. Defaults are left out, so that stored results keep their ids."""
        counts = self.shift is not None and self.target_counts != TARGET_COUNTS
        later = {
            "where": self.where,
            "missing": self.missing != MISSING[0] and self.missing,
            "label_map": self.label_map and self.label_map.classes,
            "target_counts": counts and list(self.target_counts),
            "train_fraction": self.train_fraction < 1 and self.train_fraction,
            "train_words": self.train_words,
            "control": self.control,
            "pooling": self.pooling,
            "tree": self.tree,
            "one_tag": self.one_tag,
            "units": self.units and list(self.units),
        }
        return {"task": self.name} | {name: value for name, value in later.items() if value}

    @classmethod
    def of_result(cls, record: Record) -> "TaskSpec":
        key = record["key"]
        plain = (
            "where",
            "missing",
            "train_fraction",
            "train_words",
            "control",
            "pooling",
            "tree",
            "one_tag",
        )
        return cls(
            key["task"],
            label_map=key.get("label_map") and LabelMap(record["label_map_name"], key["label_map"]),
            target_counts=tuple(key.get("target_counts", TARGET_COUNTS)),
            units=tuple(key["units"]) if "units" in key else None,
            **{name: key[name] for name in plain if name in key},
        )

    def reading(self, corpus: Corpus) -> object:
        """Equal for tasks that read the same vector for each row of an entry."""
        return self.pooling, self.is_arc and corpus.record.labels["head"]

    def tables(self, corpus: Corpus) -> Record:
        """For a key: the tables that the labels and the choice of words are read from."""
        record = corpus.record
        own = record.words_id if self.shift is not None else record.labels.get(self.column)
        where = {
            column: record.labels.get(column)
            or (record.sentence_table if column in SENTENCE_COLUMNS else record.word_table)
            for column in self.where_columns
        }
        # Tags say what is punctuation.
        columns = ["head", *["upos", "xpos"] * self.is_structural] * self.tree
        trees = {"tree_tables": [record.labels.get(name) for name in columns]} if columns else {}
        return (
            {"labels": None if self.is_structural else own}
            | trees
            | ({"where_tables": where} if where else {})
        )


def shift_of(task: str) -> int | None:
    """How far the word to identify lies from the one whose vector is read."""
    match = _IDENTITY.fullmatch(task)
    return int(match[1]) if match else None


def task_name(given: str) -> str:
    if given.startswith("word@") and shift_of(given) is None:
        raise SettingError(f"Cannot read the task {given!r}. Write word@-2, word@0 or word@1.")
    return given if shift_of(given) is None else f"word@{shift_of(given)}"


def parse_target_counts(given: str | Iterable[int]) -> tuple[int, int]:
    parts: list[object] = list(given) if isinstance(given, Iterable) else []
    if isinstance(given, str):
        parts = list(given.split("-"))
    counts = [whole_number("Each end of --target-counts", part, 1) for part in parts]
    if len(counts) != 2 or counts[0] > counts[1]:
        raise SettingError(f"Cannot read {given!r} as --target-counts. Write it as 100-1000.")
    return counts[0], counts[1]
