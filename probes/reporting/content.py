"""What a report holds, apart from how it is drawn or written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from probes import wording


class Number(NamedTuple):
    """CSV gets the value, and a reader the text."""

    value: float
    text: str
    marks: str = ""


class Excerpt(NamedTuple):
    before: str
    word: str
    after: str


Cell = str | Number | Excerpt | None


def number(value: float | None, show: Callable[[float], str | None] = wording.count) -> Cell:
    return None if value is None else Number(value, str(show(value)))


def percent(
    share: float | None, show: Callable[[float], str | None] = wording.percent, marks: str = ""
) -> Cell:
    return None if share is None else Number(100 * share, str(show(share)), marks)


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    note: str = ""
    folded: bool = False
    """On the page, until it is clicked."""

    @classmethod
    def of(
        cls, title: str, records: Sequence[dict[str, Cell]], note: str = "", folded: bool = False
    ) -> "Table":
        """Columns that are empty throughout are left out."""
        names = dict.fromkeys(name for record in records for name in record)
        headers = [name for name in names if any(r.get(name) is not None for r in records)]
        return cls(title, headers, [[r.get(h) for h in headers] for r in records], note, folded)

    @property
    def numeric(self) -> list[bool]:
        return [
            any(isinstance(row[n], Number) for row in self.rows) for n in range(len(self.headers))
        ]

    @property
    def most_marks(self) -> list[int]:
        return [
            max((len(cell.marks) for cell in column if isinstance(cell, Number)), default=0)
            for column in zip(*self.rows, strict=True)
        ]


class Point(NamedTuple):
    x: float | str
    y: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Line:
    label: str
    points: list[Point]
    style: int | None
    """The same for a model throughout a report. None is a baseline's."""
    dashed: bool = False


@dataclass(frozen=True)
class Lines:
    x_label: str
    y_label: str
    lines: list[Line]
    levels: dict[str, float] = field(default_factory=dict)
    """Baselines, which are drawn across."""
    categories: list[str] = field(default_factory=list)
    """The order of the x axis, where it is not numeric."""


@dataclass(frozen=True)
class Bars:
    """A group of bars for each category, which is a point's x."""

    value_label: str
    groups: list[Line]


@dataclass(frozen=True)
class HeatMap:
    row_label: str
    column_label: str
    value_label: str
    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]
    """From 0 to 100."""


@dataclass(frozen=True)
class Figure:
    title: str
    chart: Lines | Bars | HeatMap
    note: str = ""


Item = Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str]
    items: list[Item]
