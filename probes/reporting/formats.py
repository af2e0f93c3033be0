"""Tables as CSV and LaTeX, in which words and names stay text."""

import csv
import io
import re

from featstore.wording import as_text_cell, printable
from probes.reporting.content import Cell, Excerpt, Heat, Number, Table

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


def as_csv(table: Table) -> str:
    lines: list[list[Cell]] = [list(table.headers), *table.rows]
    csv.writer(file := io.StringIO()).writerows([_csv(cell) for cell in line] for line in lines)
    return file.getvalue()


def _csv(cell: Cell) -> str:
    if isinstance(cell, Heat):
        cell = " ".join(f"{w}[{v:.1f}]" for w, v in zip(cell.words, cell.values, strict=True))
    if isinstance(cell, Number):
        return f"{cell.value:.10g}"
    text = "{}>>{}<<{}".format(*cell) if isinstance(cell, Excerpt) else cell or ""
    return as_text_cell(printable(text))


def as_latex(table: Table) -> str:
    """A tabular, which needs the booktabs package."""
    marked = table.most_marks
    lines = [
        *(f"% {text}" for text in printable(f"{table.title}\n{table.note}").splitlines()),
        r"\begin{tabular}{" + "".join("r" if n else "l" for n in table.numeric) + "}",
        r"\toprule",
        " & ".join(map(_escaped, table.headers)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_latex, row, marked)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex(cell: Cell, most_marks: int) -> str:
    if isinstance(cell, Number):
        padding = rf"\phantom{{{'*' * (most_marks - len(cell.marks))}}}"
        marks = f"$^{{{cell.marks}{padding}}}$" if most_marks else ""
        return re.sub(r"^-", "$-$", cell.text) + marks
    if isinstance(cell, Heat):
        cell = cell.excerpt
    if isinstance(cell, Excerpt):
        before, word, after = map(_escaped, cell)
        return rf"{before}\underline{{{word}}}{after}"
    return _escaped(cell or "")


def _escaped(text: str) -> str:
    # LaTeX would join -- into a dash, and ,, into a quotation mark.
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(_LATEX.get(c, c) for c in printable(text)))
