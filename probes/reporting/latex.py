"""A table as LaTeX that fits the text of an article, and needs only the booktabs package.

One that is too wide or too long becomes several, each with the columns that name its rows.
"""

import math
import re
from collections.abc import Iterator, Sequence

from featstore.wording import printable
from probes.reporting.content import Cell, Excerpt, Heat, Number, Table

# In ems of the table's own font. An article of 10, 11 or 12 points has a little more.
_TEXT_WIDTH, _GAP = 35.0, 0.8
_WIDEST_CELL, _WIDEST_KEY, _WIDEST_HEADER = 15.0, 11.0, 6.5
_MOST_LINES = 36
_KEYS = ("fraction", "scale")
"""Numbers that help to name a row."""
_WIDTHS = {
    **dict.fromkeys("abcdeghknopqsuvxyz", 0.56),
    **dict.fromkeys('0123456789$*/{}"', 0.53),
    **dict.fromkeys("fijlrt.,:;'`!|()[]- I", 0.4),
    **dict.fromkeys("mw%@", 0.84),
    **dict.fromkeys("MW", 1.03),
}
"""At most, in Computer Modern. Other characters of ASCII take 0.8, and the rest 1."""
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    # After a line's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


class _Column:
    def __init__(self, header: str, cells: Sequence[Cell]) -> None:
        self.header, self.cells = header, cells
        numbers = [cell for cell in cells if isinstance(cell, Number)]
        self.is_numeric = bool(numbers)
        self._marks = max((len(cell.marks) for cell in numbers), default=0)
        self._content = max(map(self._width_of, cells), default=0)
        self.width = max(self._content, _width(header))

    def narrow(self, most: float) -> None:
        """Its texts then take several lines."""
        longest = max(map(_width, self.header.split()), default=0)
        header = min(max(longest, _width(self.header) / 3), _WIDEST_HEADER)
        self.width = max(min(self._content, most), header)

    def _width_of(self, cell: Cell) -> float:
        if isinstance(cell, Number):  # A sign is wider than a hyphen, and marks are small.
            return _width(cell.text) + 0.4 * cell.text.startswith("-") + 0.5 * self._marks
        return _width("".join(_parts(cell)))

    def lines(self, cell: Cell) -> int:
        share = self._width_of(cell) / self.width if self.width else 0
        return 1 if share <= 1 else math.ceil(1.2 * share)

    def heading(self) -> str:
        return self._boxed(self.header, "b")

    def cell(self, row: int) -> str:
        if not isinstance(cell := self.cells[row], Number):
            return self._boxed(cell, "t")
        padding = rf"\phantom{{{'*' * (self._marks - len(cell.marks))}}}"
        marks = f"$^{{{cell.marks}{padding}}}$" if self._marks else ""
        return re.sub(r"^-", "$-$", cell.text) + marks

    def _boxed(self, cell: Cell, anchor: str) -> str:
        parts = _parts(cell)
        before, word, after = (_escaped(part, self.width) for part in parts)
        # An underlined word cannot be broken.
        stress = r"\underline" if _width(parts[1]) <= self.width else r"\emph"
        text = before + f"{stress}{{{word}}}" * bool(word) + after
        if self._width_of(cell) <= self.width:
            return text
        side = r"\raggedleft" if self.is_numeric else r"\raggedright"
        return rf"\parbox[{anchor}]{{{self.width:.2f}em}}{{{side}\strut {text}\strut}}"


def as_latex(table: Table) -> str:
    columns = [
        _Column(header, [row[n] for row in table.rows]) for n, header in enumerate(table.headers)
    ]
    lines = [f"% {text}" for text in printable(f"{table.title}\n{table.note}").splitlines()]
    lines.append(rf"{{\small\setlength{{\tabcolsep}}{{{_GAP / 2}em}}")
    for own in _side_by_side(columns):
        kinds = "".join("r" if column.is_numeric else "l" for column in own)
        for rows in _pages(own):
            lines += [
                r"\noindent\begin{tabular}{@{}" + kinds + "@{}}",
                r"\toprule",
                " & ".join(column.heading() for column in own) + r" \\",
                r"\midrule",
                *(" & ".join(column.cell(row) for column in own) + r" \\" for row in rows),
                r"\bottomrule",
                r"\end{tabular}\par\medskip",
            ]
    return "\n".join([*lines, "}"]) + "\n"


def _side_by_side(columns: list[_Column]) -> Iterator[list[_Column]]:
    def fit(own: list[_Column]) -> bool:
        return sum(column.width + _GAP for column in own) - _GAP <= _TEXT_WIDTH

    if fit(columns):
        yield columns
        return
    count = 1 + sum(not column.is_numeric for column in columns[1:2])
    count += sum(column.header in _KEYS for column in columns[count : count + 1])
    for number, column in enumerate(columns):
        column.narrow(_WIDEST_KEY if number < count else _WIDEST_CELL)
    own = keys = columns[:count]
    room = _TEXT_WIDTH - sum(column.width + _GAP for column in keys)
    for column in columns[count:]:
        column.width = min(column.width, room)
        if not fit([*own, column]) and own is not keys:
            yield own
            own = keys
        own = [*own, column]
    yield own


def _pages(columns: list[_Column]) -> Iterator[list[int]]:
    rows, used = list[int](), 0
    room = _MOST_LINES - max((column.lines(column.header) for column in columns), default=0)
    for row in range(len(columns[0].cells) if columns else 0):
        lines = max(column.lines(column.cells[row]) for column in columns)
        if rows and used + lines > room:
            yield rows
            rows, used = [], 0
        rows.append(row)
        used += lines
    yield from [rows] if columns else []


def _parts(cell: Cell) -> tuple[str, str, str]:
    """The text before any stressed word, that word, and the text after it."""
    cell = cell.excerpt if isinstance(cell, Heat) else cell
    before, word, after = cell if isinstance(cell, Excerpt) else (str(cell or ""), "", "")
    return printable(before), printable(word), printable(after)


def _width(text: str) -> float:
    return sum(_WIDTHS.get(each, 0.8 if each.isascii() else 1) for each in text)


def _escaped(text: str, width: float) -> str:
    """A word that is wider than its column may be broken anywhere."""

    def escaped(word: str) -> str:
        joint = r"\allowbreak{}" * (_width(word) > width)
        # LaTeX would join -- into a dash, and ,, into a quotation mark.
        return re.sub(r"([-,])(?=\1)", r"\1{}", joint.join(_LATEX.get(c, c) for c in word))

    return " ".join(map(escaped, text.split(" ")))
