"""How much of a file is held at once. Each limit is far above what real corpora need."""

LINE_CHARACTERS = 4_000_000
SENTENCE_CHARACTERS = 16_000_000
SENTENCE_WORDS = 50_000
VALUE_CHARACTERS = 10_000
TREE_DEPTH = 1_000
COLUMNS = 200
SAMPLE_LINES = 20_000
IDLE_LINES = 2_000_000
"""That yield no word. A spreadsheet may export a million empty rows."""

_LINES_PER_WORD = 10


class BadLineError(ValueError):
    """What a parser raises. Whoever opened the file adds its path."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(problem)
        self.number = number


class Allowance:
    """Bounds what is read for the words that it yields, whatever the format makes of the rest."""

    def __init__(self) -> None:
        self.lines = self.characters = self._words = 0
        self._last_lines = self._last_characters = 0

    def earn(self, words: int) -> int:
        """At a sentence's end. Returns the characters that were read since the last one."""
        read = self.characters - self._last_characters
        self._words += words
        self._last_lines, self._last_characters = self.lines, self.characters
        return read

    def spend(self, lines: int, characters: int) -> None:
        self.lines += lines
        self.characters += characters
        idle = max(self.lines - self._last_lines, self.lines - _LINES_PER_WORD * self._words)
        if idle > IDLE_LINES:
            limit = f"{IDLE_LINES:,} blank lines, or others without words"
        elif self.characters - self._last_characters > SENTENCE_CHARACTERS:
            limit = f"{SENTENCE_CHARACTERS:,} characters without the end of a sentence"
        elif self.characters > 2 * SENTENCE_CHARACTERS + VALUE_CHARACTERS * self._words:
            limit = f"{VALUE_CHARACTERS:,} characters for each of its words"
        else:
            return
        advice = "Check for missing sentence breaks, and delete what holds no words."
        raise BadLineError(max(self.lines, 1), f"the file is over the limit of {limit}. {advice}")


def check_words(line: int, words: int) -> None:
    if words > SENTENCE_WORDS:
        problem = f"this sentence is over the limit of {SENTENCE_WORDS:,} words."
        raise BadLineError(line, f"{problem} Check for missing sentence breaks.")


def check_columns(line: int, count: int) -> None:
    if count > COLUMNS:
        problem = f"there are more columns than the limit of {COLUMNS}. Keep those that you need."
        raise BadLineError(line, problem)
