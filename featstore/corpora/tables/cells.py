"""The cells of a delimited table, without their quoting.

A table of words is read line by line: there a lone quote is a word, and would swallow lines.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, tee

from featstore.corpora.formats.limits import COLUMNS, LINE_CHARACTERS, BadLineError
from featstore.corpora.formats.lines import BLANKS, Line, Stream, split_words
from featstore.corpora.formats.sample import CHARACTERS, share

Row = tuple[int, list[str]]

TAB, SPACE = "\t", " "
SEPARATORS = {TAB: "tab", ",": "comma", ";": "semicolon", "|": "bar", SPACE: "space"}

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_BARE_NA = re.compile(r'("(?:[^"]|"")*+")|(?<![^,; \t])NA(?![^,; \t])')
_ENDS_AS_IN_R = re.compile(r'\\""([,\t]"?[\w.]+"?){0,20}\s*$')
_PANDAS, _EXCEL = re.compile(r'["\t\r\n]'), re.compile(r'[",\t\r\n]')
"""What makes each put a cell between tabs in quotes."""


class Dialect:
    def __init__(self, separator: str, lines: list[str]) -> None:
        """As the first lines of a file show it."""
        rows = [[c for c in line.split(separator, COLUMNS) if not c.isdigit()] for line in lines]
        quoted = [[len(c) > 1 and c[0] == c[-1] == '"' for c in row if c] for row in rows]
        # Text quotes a word here and there, and each text may be a speech. But not a header.
        are_quoted = [share(row) > (0.5 if separator == SPACE else 0) for row in quoted]
        has_header = separator != SPACE and any(all(row) and row[1:] for row in quoted[:9])
        self.quotes_all = has_header or (share(are_quoted) > 0.8 and any(map(all, quoted[:1])))
        self.separator, self.is_raw = separator, False
        is_spaced = any(rows[:1]) and {cell[:1] for cell in rows[0][1:]} == {SPACE}
        self._line, self._rows = (
            csv.reader([], delimiter=separator, skipinitialspace=skips, strict=True).dialect
            for skips in (True, is_spaced)
        )
        csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))

    def cells(self, line: str) -> list[str]:
        """Of a line without its end. They lose the spaces around them."""
        separator = self.separator
        if separator == SPACE and not self.quotes_all:
            return split_words(line)
        if '"' not in line:
            cells = line.split(separator)
        elif separator == TAB and not self.quotes_all:
            cells = [_unquoted(cell.strip(SPACE)) for cell in line.split(TAB)]
        else:
            cells = self._parsed(line)
        return [cell.strip(" \t") for cell in cells] if SPACE in line else cells

    def _parsed(self, line: str) -> list[str]:
        if self.quotes_all and "NA" in line:  # R's missing value.
            line = _BARE_NA.sub(lambda match: match[1] or '""', line)
        try:
            return next(csv.reader((line,), self._line))
        except csv.Error:
            # R's write.table puts a backslash before a quote, where others double it.
            mended = re.sub(r'" +(?=[,;]|$)', '"', line.replace('\\"', '""'))
            return line.split(self.separator) if mended == line else self._parsed(mended)

    def rows(self, stream: Stream) -> Iterator[Row]:
        """Of a table of texts. Each cell is exactly as written."""
        lines, styles = stream.lines(blanks=""), [_PANDAS, _EXCEL]
        for first in lines:
            if '"' in first[1] and not self.is_raw:
                break
            styles = styles[:1] if "," in first[1] else styles
            yield first[0], first[1].rstrip("\r\n").split(self.separator)
        else:
            return
        rest: Iterator[Line] = chain([first], lines)
        # Between tabs, quotes belong to the text unless a writer would have put each of them there.
        if is_unsure := self.separator == TAB and not self.quotes_all:
            rest, ahead = tee(rest)
            is_quoted = self._is_a_writers(ahead, styles)
            del ahead
            if not is_quoted:
                yield from ((number, line.rstrip("\r\n").split(TAB)) for number, line in rest)
        for taken, cells in self._records(rest):
            if is_unsure and '"' in taken[0][1] and not _styles_of(taken, cells, styles):
                problem = "quotes are part of the text here, but above they enclose cells."
                raise BadLineError(taken[0][0], f"{problem} Save the table as CSV or JSON Lines.")
            yield taken[0][0], cells

    def _is_a_writers(self, lines: Iterator[Line], styles: list[re.Pattern[str]]) -> bool:
        characters = 0
        try:
            for taken, cells in self._records(lines):
                characters += 100 + sum(map(len, cells))
                if not (styles := _styles_of(taken, cells, styles)) or characters > CHARACTERS:
                    break
        except _UnclosedError:
            return False
        return bool(styles)

    def _records(self, lines: Iterator[Line]) -> Iterator[tuple[list[Line], list[str]]]:
        taken: list[Line] = []

        def taking() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                is_rs = self.quotes_all and _ENDS_AS_IN_R.search(line[1]) and line[1].count('"') % 2
                yield line[1].replace('\\"', '""') if is_rs else line[1]

        reader = csv.reader(taking(), self._rows)
        while True:
            taken.clear()
            try:
                if (cells := next(reader, None)) is None:
                    return
            except csv.Error:
                if len(taken) > 1:
                    problem = "a quote opens a cell here, and the next quote does not end it."
                    advice = "Put the whole cell in quotes, and double each quote within it."
                    raise _UnclosedError(taken[0][0], f"{problem} {advice}") from None
                cells = self.cells(taken[0][1].rstrip(BLANKS))
            if self.quotes_all and "NA" in cells:
                bare = self._parsed("".join(line for _, line in taken).rstrip("\r\n"))
                cells = [b if c == "NA" else c for c, b in zip(cells, bare, strict=False)]
            yield taken, cells


class _UnclosedError(BadLineError):
    """Unlike a limit that is met, it leaves the stream whole."""


def _styles_of(
    lines: list[Line], cells: list[str], styles: list[re.Pattern[str]]
) -> list[re.Pattern[str]]:
    written = "".join(line for _, line in lines).rstrip(BLANKS)
    widths = {line.count(TAB) + 1 for _, line in lines if line.strip(BLANKS)}
    if len(lines) > 1 and widths == {len(cells)} != {1} and '""' not in written:
        return []  # Whole rows, of which one opens a speech and another ends it.

    def spelled(style: re.Pattern[str]) -> str:
        quoted = ('"' + c.replace('"', '""') + '"' if style.search(c) else c for c in cells)
        return TAB.join(quoted).rstrip(BLANKS)

    return [style for style in styles if spelled(style) == written]


def _unquoted(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match and _EXCEL.search(match[1]) else cell
