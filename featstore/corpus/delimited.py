"""Column files, TSV and CSV: their separator and quoting, and which of their lines are rows.

A table of words is read line by line: there a lone quote is a word, and would swallow lines.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise, tee, zip_longest
from typing import Any

from featstore.corpus.conllu import is_not_a_word
from featstore.corpus.lines import (
    COLUMNS,
    LINE_CHARACTERS,
    SAMPLE_LINES,
    Line,
    Parser,
    Stream,
    check_columns,
    split_words,
)
from featstore.corpus.options import ReadOptions
from featstore.corpus.sample import (
    CHARACTERS,
    DOCUMENT_MARK,
    Sample,
    are_tags,
    is_full,
    is_tag,
    share,
)
from featstore.corpus.schema import (
    TEXTS,
    WORDS,
    Row,
    TableHead,
    find_header,
    has_named_header,
    header_question,
    key,
    schema_of,
    shared_task,
    unnamed_columns,
)
from featstore.corpus.sentences import BLANKS, BadLineError, Sentence
from featstore.corpus.tables import CELLS, NamedRow, RowReader, WordRow

TAB, SPACE = "\t", " "
SEPARATORS = {TAB: "tab", ",": "comma", ";": "semicolon", "|": "bar", SPACE: "space"}

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_BARE_NA = re.compile(r'("(?:[^"]|"")*+")|(?<![^,; \t])NA(?![^,; \t])')
_ENDS_AS_IN_R = re.compile(r'\\""([,\t]"?[\w.]+"?){0,20}\s*$')
_PANDAS, _EXCEL = re.compile(r'["\t\r\n]'), re.compile(r'[",\t\r\n]')
"""What makes each put a cell between tabs in quotes."""

_ENOUGH_LINES = 3000
_SENTEVAL = ("split", "label", "form")
_KNOWN_COMMENT = re.compile(
    r"#+ *(new(doc|par)\b|\w{0,5}(?<![a-z])id\s|(begin|end) document|[^ =]+( [^ =]+)? = )|#+$"
)
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+")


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


class _FirstRows:
    """The first rows of a file, as one separator cuts them."""

    def __init__(self, sample: Sample, separator: str) -> None:
        self.separator, self.dialect = separator, Dialect(separator, list(sample.lines))
        # Elsewhere a row that begins with # may be a tweet.
        self._has_comments = separator == SPACE or (separator == TAB and sample.has_breaks)
        by_line = ((n, self.dialect.cells(line)) for n, line in sample.stream().lines())
        try:
            self._take(by_line if separator == SPACE else self.dialect.rows(sample.stream()))
        except BadLineError:  # As where a lone quote is a word.
            self._take(by_line)
        widths = Counter(len(cells) for _, cells in self.rows)
        # A row whose last labels are empty may have lost those cells.
        self.width = next((width for width, _ in widths.most_common() if width > 1), 1)
        self.fits = share(len(cells) > 1 for _, cells in self.rows) > 0.5
        self.evenness = widths[self.width] / max(len(self.rows), 1)

    def _take(self, rows: Iterator[Row]) -> None:
        self.rows, self.comments, self.has_gaps = list[Row](), list[Row](), False
        characters, after_gap = 0, False
        for number, exact in islice(rows, SAMPLE_LINES):
            cells = [cell.strip(BLANKS) for cell in exact[: 5 * COLUMNS]]
            while cells and not cells[-1]:
                cells.pop()
            if not cells or cells[0].startswith(DOCUMENT_MARK):
                after_gap = bool(self.rows)
            elif cells[0][:1] == "#" and (len(cells) == 1 or self._is_comment(cells)):
                self.comments.append((number, [*filter(None, [cells[0].lstrip("# ")]), *cells[1:]]))
            else:
                self.rows.append((number, cells))
                self.has_gaps |= after_gap
            if is_full(self.rows, characters := characters + len(exact) + sum(map(len, cells))):
                break

    def _is_comment(self, cells: list[str]) -> bool:
        line = self.separator.join(cells)
        return self._has_comments and bool(SPACE in line or _KNOWN_COMMENT.match(line))


def is_delimited(sample: Sample) -> bool:
    """Of a file without tabs or a table's extension. A sentence has spaces and commas too."""
    for separator in (s for s in ",; " if share(s in line for line in sample.lines) > 0.3):
        start = _FirstRows(sample, separator)
        rows = [cells for _, cells in start.rows if len(cells) == start.width]
        if len(rows) < max(0.9 * len(start.rows) - 2, len(start.rows) / 2, 1) or start.width < 2:
            continue
        columns, is_named = list(zip(*rows, strict=True)), has_named_header(start.rows)
        tags = [are_tags(column[is_named:]) and len(set(column)) > 1 for column in columns]
        has_classes = len(rows) > 3 and 2 * len(set(columns[-1])) <= len(set(columns[0]))
        ends_in_tags = tags[-1] and len(rows) > 5 and any(cell[1:] for cell in columns[-1])
        if separator != SPACE:
            if is_named or (_is_tight(sample, separator) and (has_classes or any(tags))):
                return True
        elif (
            (is_named and (start.dialect.quotes_all or start.has_gaps or any(tags)))
            or (any(tags) and not all(tags) and (start.has_gaps or ends_in_tags))
            or (tags == [False, True] or shared_task(columns) or set(columns[-1]) == {"O"})
            or (has_classes and start.width == 2 and start.has_gaps)
        ):
            return True
    return False


def _is_tight(sample: Sample, separator: str) -> bool:
    """In running text, a space follows a comma."""
    return share(re.search(f"[{separator}][^ ]", line) for line in sample.lines) > 0.7


def _start(sample: Sample, options: ReadOptions) -> _FirstRows:
    """With the separator that cuts the most rows alike."""
    usual, width, starts = "," if sample.extension == "csv" else TAB, len(options.columns or ()), []
    for separator in (s for s in SEPARATORS if width != 1 and any(s in x for x in sample.lines)):
        is_prose = sample.extension == "tsv" and not _is_tight(sample, separator)
        is_prose = sample.is_table and not is_delimited(sample) if separator == SPACE else is_prose
        if is_prose and not width and separator != TAB:
            continue
        if (start := _FirstRows(sample, separator)).fits or has_named_header(start.rows):
            if separator == usual == TAB:
                return start
            starts.append(start)
    best = max(starts, key=lambda s: (s.fits, s.width == width, s.evenness), default=None)
    return best or _FirstRows(sample, usual)


class Delimited:
    def __init__(self, sample: Sample, options: ReadOptions, is_treebank: bool = False) -> None:
        start, given = _start(sample, options), options.columns
        rows, self._dialect, self._separator = start.rows, start.dialect, start.separator
        if not rows and not given:
            problem = f"the file holds no sentences within the limit of {SAMPLE_LINES:,} lines."
            raise BadLineError(1, f"{problem} Check that it is the right one.")
        if rows and all(len(c) == len(_SENTEVAL) and c[0] in ("tr", "va", "te") for _, c in rows):
            given = given or _SENTEVAL
            options = replace(options, corpus_format="sentences", header=False)
            self._dialect.is_raw = True
        found = find_header(rows, start.comments, options, sample.is_table)
        self._line, names = found or (0, [])
        rows = [row for row in rows if row[0] > self._line]
        width = len(given or names) or start.width
        check_columns(line := self._line or (rows[0][0] if rows else 1), 0 if given else width)
        columns = list(zip_longest([""] * width, *(c[:width] for _, c in rows), fillvalue=""))
        self._header = [*names, *[""] * width][: width * bool(names)]
        head = TableHead(line, self._header, [column[1:] for column in columns], start.has_gaps)
        keys = list(map(key, names))
        is_unnamed = options.header and width == 2 and not {*keys} & {*WORDS, *TEXTS}
        if not given and (not names or (is_unnamed and not options.named_columns)):
            given = unnamed_columns(head)
        self._schema = schema_of(head, options, given)
        self._by_punctuation = options.corpus_format == "punctuated"
        # As in CoNLL-U, an id may tell words from multiword ranges and empty nodes.
        ids = (keys.index(k) for k in ("tokenid", "wordid", "id") if k in keys and not given)
        self._ids = 0 if is_treebank else next((n for n in ids if "1" in columns[n][:3]), None)
        self._lasts = {cells[-1] for _, cells in rows if cells[0][:1] != "#"}
        # A label that the first row alone has, in a long file with few labels, may be a name.
        lasts = Counter(cells[-1] for _, cells in rows)
        is_lone = rows and lasts[rows[0][1][-1]] == 1 and 4 * len(lasts) < len(rows)
        self._lone = rows[0] if is_lone and options.header is None and not names else None
        # As where each of a sentence's predicates has a column.
        changes = [b[0] - a[0] for a, b in pairwise(rows) if len(a[1]) != len(b[1])]
        self._is_ragged = bool(options.columns and changes) and (is_treebank or min(changes) > 1)
        container = f"{SEPARATORS[self._separator]}-separated values"
        description, notices = self._schema.describe(container), self._schema.notices
        self.parser = Parser(description, self._read, notices, "line", self._schema.needs_texts)

    def _read(self, stream: Stream) -> Iterator[Sentence]:
        if self._schema.is_word_a_row:
            return RowReader(self._schema).words(self._words(stream), self._by_punctuation)
        return RowReader(self._schema).texts(self._texts(stream))

    def _words(self, stream: Stream) -> Iterator[WordRow]:
        width, split, at_start = len(self._schema.columns), self._dialect.cells, True
        lone, number = self._lone, 0
        # A tab at the end of a line stands before an empty cell.
        ids, blanks = self._ids, BLANKS.replace(TAB, "") if self._separator == TAB else BLANKS
        for number, line in stream.lines(blanks):
            if number <= self._line:  # Of titles and the header, only comments count.
                yield number, line if line.startswith("#") else []
            elif at_start and line.startswith(("#", '"#')) and self._is_comment(number, line):
                yield number, line.rstrip(self._separator).strip('"')
            elif line.startswith(DOCUMENT_MARK):
                at_start = True
                yield from ((number, []), (number, "# newdoc"))
            else:
                cells = split(line)
                if ids is not None and cells[ids:] and is_not_a_word(cells[ids]):
                    continue
                if len(cells) != width or not cells[0]:
                    cells = self._fitted(number, cells, line)
                # Files are often joined, each with its header.
                if not cells or cells != self._header:
                    if lone and number > lone[0] and lone[1][-1] in cells:
                        lone = None
                    at_start = not cells
                    yield number, cells
        if lone and number > _ENOUGH_LINES:
            raise header_question(*lone)

    def _texts(self, stream: Stream) -> Iterator[NamedRow]:
        columns, names = self._schema.columns, self._header or self._schema.columns
        needed = {name: names.index(name) for name in self._schema.cells}
        for number, cells in self._dialect.rows(stream):
            is_comment = len(cells) < len(columns) and "".join(cells[:1]).startswith("# ")
            if number <= self._line or is_comment or not "".join(cells).strip(BLANKS):
                continue
            if len(cells) != len(columns):
                cells = self._fitted(number, cells, self._separator.join(cells))
            if cells != self._header:
                row: dict[str, Any] = dict(zip(columns, cells, strict=True))
                for name in row if self._separator == ";" else ():
                    if name != "form" and _DECIMAL_COMMA.fullmatch(row[name]):
                        row[name] = row[name].replace(",", ".")
                if needed:
                    row[CELLS] = {name: cells[place] for name, place in needed.items()}
                yield number, row

    def _fitted(self, number: int, cells: list[str], line: str) -> list[str]:
        """As many cells as there are columns, or none for an empty row."""
        separator, columns = self._separator, self._schema.columns
        width, form = len(columns), columns.index("form")
        if not any(cells) and (len(cells) <= width or separator == TAB):
            return []
        if len(cells) < width:
            naive = [cell.strip() for cell in line.split(separator)]
            # The word " with the tag ", which the CSV reader took for one quoted cell.
            if len(naive) == width and all(cell == '"' or '"' not in cell for cell in naive):
                return naive
            if separator == SPACE == line[0] and len(cells) == width - 1:
                return ["", *cells]
        # Empty cells after an empty word may be an unquoted comma and its tag.
        may_be_comma = separator != TAB and cells[form:][:1] == [""]
        is_padded = not (may_be_comma or "".join(cells[width:]).strip())
        if len(cells) == width or (len(cells) > width and (self._is_ragged or is_padded)):
            return cells[:width]
        kind = SEPARATORS[separator]
        problem = f"expected {width} {kind}-separated fields ({','.join(columns)[:200]}) but found"
        own = "use tabs if a word has a space" if kind == "space" else f"quote fields with a {kind}"
        advice = f"Write _ for a missing label, {own}, or correct --columns."
        raise BadLineError(number, f"{problem} {len(cells)} in {line[:80]!r}. {advice}")

    def _is_comment(self, number: int, line: str) -> bool:
        """Asked only before a sentence's first word. With a label beside it, `#tag` is a word."""
        cells, width = self._dialect.cells(line.rstrip(BLANKS)), len(self._schema.columns)
        first, last = cells[0].strip('"'), cells[-1]
        if first.startswith("# ") or width == 1 or cells == self._header:
            return first.startswith("# ")
        if last in self._lasts and len(cells) > 1 and not _KNOWN_COMMENT.match(line):
            return False
        count = max(len(cells), line.count(TAB) + (len(cells) > 1))
        misfits = count < width or (len(cells) > width and not self._is_ragged)
        if misfits or _KNOWN_COMMENT.match(line) or re.search("[ =]", first + last):
            return misfits or not is_tag(last)
        if self._separator != SPACE or first != "#" or last in "#_" or is_tag(last):
            return False
        problem = f"{line[:80]!r} could be a comment, or the word # with its labels."
        raise BadLineError(number, f"{problem} Delete it, or put tabs between the columns.")
