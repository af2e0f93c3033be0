"""The files of a text, as a stream of examples."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, zip_longest
from pathlib import Path
from typing import NamedTuple

from encoders.objectives import Objective
from encoders.text.paragraphs import split_paragraph
from featstore import progress
from featstore.corpus.columns import IGNORED
from featstore.corpus.files import CorpusFile
from featstore.corpus.lines import blamed_on, read_lines, split_words
from featstore.corpus.splits import SPLITS, Texts
from featstore.errors import InputError, listed

NO_TAG = "_"


class Example(NamedTuple):
    source: list[str]
    target: list[str] | None
    """None where the objective takes its targets from the source."""
    follows: bool
    """It comes straight after the example before, in the same document."""
    line: int
    """The sentences of one paragraph share it."""

    @property
    def complete(self) -> bool:
        return bool(self.source) and self.target != []


@dataclass(frozen=True)
class Text:
    objective: Objective
    sources: tuple[CorpusFile, ...]
    target: Path | None = None
    task: str | None = None
    """The label column that holds the targets, where no file does."""
    part: str | None = None
    """Of a single file that a build would split, only this split."""
    cuts_lines: bool = False
    """A line of plain text may be a paragraph."""

    def __str__(self) -> str:
        names = listed(path.name for path in self.paths)
        return f"the {self.part} split of {names}" if self.part else names

    @property
    def paths(self) -> list[Path]:
        return [*(file.path for file in self.sources), *filter(None, [self.target])]

    def examples(self, title: str) -> Iterator[Example]:
        """One for every line of parallel files, even where a side is blank."""
        with progress.track(title, sum(path.stat().st_size for path in self.paths), "bytes") as bar:
            if self.part:
                yield from compress(self._of_sources(bar.advance), self._in_part(self.part))
            elif self.target is None:
                yield from self._of_sources(bar.advance)
            else:
                yield from self._line_by_line(self.sources[0].path, self.target, bar.advance)

    def _in_part(self, part: str) -> Iterable[bool]:
        texts = Texts()
        for file in self.sources:
            with blamed_on(file, file.unit):
                for index, sentence in enumerate(file.sentences(lambda _: None)):
                    texts.add(sentence, is_first=index == 0)
        return [code == SPLITS.index(part) for code in texts.splits()[0]]

    def _of_sources(self, on_bytes: Callable[[int], None]) -> Iterator[Example]:
        line = 0
        for file in self.sources:
            for number, sentence in enumerate(file.sentences(on_bytes)):
                line += 1
                follows = number > 0 and not sentence.starts_document
                if self.task is not None:
                    labels = sentence.all_labels().get(self.task, [None] * len(sentence.forms))
                    tags = [NO_TAG if each in (None, IGNORED) else str(each) for each in labels]
                    yield Example(sentence.forms, tags, follows, line)
                    continue
                paragraph = self.cuts_lines and file.is_plain
                for words in split_paragraph(sentence.forms) if paragraph else [sentence.forms]:
                    yield Example(words, None, follows, line)
                    follows = True

    def _line_by_line(
        self, source: Path, target: Path, on_bytes: Callable[[int], None]
    ) -> Iterator[Example]:
        encoding = self.sources[0].options.encoding
        sides = [_without_final_blanks(path, encoding, on_bytes) for path in (source, target)]
        for line, (words, targets) in enumerate(zip_longest(*sides), 1):
            if words is None or targets is None:
                ours, theirs = (
                    line - (side is None) + sum(1 for _ in rest)
                    for side, rest in zip((words, targets), sides, strict=True)
                )
                raise InputError(
                    f"{source} has {ours:,} lines, but {target} has {theirs:,}, less any blank "
                    "ones at the end. Line n of one must belong to line n of the other: check "
                    "that they are a pair."
                )
            if self.objective.tags and len(words) != len(targets):
                raise InputError(
                    f"Line {line} has {len(words)} words in {source}, but {len(targets)} tags in "
                    f"{target}. Give one tag per word, with spaces between."
                )
            yield Example(words, targets, True, line)


def _without_final_blanks(
    path: Path, encoding: str | None, on_bytes: Callable[[int], None]
) -> Iterator[list[str]]:
    last = 0
    for number, line in read_lines(path, on_bytes, encoding=encoding, lone_cr_is_space=True):
        if line:
            yield from ([] for _ in range(number - last - 1))
            yield split_words(line)
            last = number
    if not last:
        raise InputError(f"{path} holds no sentences. Check that it is the right file.")
