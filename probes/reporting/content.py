"""What a report holds, apart from how it is drawn or written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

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


class Heat(NamedTuple):
    """A sentence, with a unit's value at each word, in standard deviations."""

    words: tuple[str, ...]
    values: tuple[float, ...]
    position: int

    @property
    def shades(self) -> list[str]:
        """As CSS colours, light enough to read on."""
        colours = ("230 159 0", "86 180 233")
        return [f"rgb({colours[v < 0]} / {min(abs(v) / 4, 1):.2f})" for v in self.values]

    @property
    def excerpt(self) -> Excerpt:
        return Excerpt(*wording.excerpt(self.words, self.position, len(self.words)))


Cell = str | Number | Excerpt | Heat | None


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
    limits: tuple[float, float] = (0, 100)
    """Of the colours."""
    title: str = ""


@dataclass(frozen=True)
class Arcs:
    """Two undirected trees over one sentence. An edge is two positions, the lesser first."""

    words: list[str]
    gold: list[tuple[int, int]]
    found: list[tuple[int, int]]


class Dots(NamedTuple):
    label: str
    xs: NDArray[Any]
    ys: NDArray[Any]
    shades: NDArray[Any] | None = None
    """A number for each, which sets its colour."""
    style: int | None = 0


@dataclass(frozen=True)
class Scatter:
    x_label: str
    y_label: str
    groups: list[Dots]
    colour_label: str = ""
    joined: bool = False
    """Each group is a curve."""
    diagonal: bool = False
    title: str = ""


Chart = Lines | Bars | HeatMap | Arcs | Scatter


@dataclass(frozen=True)
class Figure:
    title: str
    chart: Chart
    note: str = ""


Item = Table | Figure


@dataclass(frozen=True)
class Section:
    title: str
    notes: list[str]
    items: list[Item]
