"""The files of a text: which ones the flags mean, their examples, and their fingerprint."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from encoders.models.lstm.shape import Objective
from featstore import progress
from featstore.corpus.columns import IGNORED
from featstore.corpus.files import CorpusFile, inspect_file, require_file
from featstore.corpus.folders import find_files
from featstore.corpus.lines import blamed_on, read_lines, split_words
from featstore.corpus.options import ReadOptions
from featstore.corpus.splits import SPLIT_WORDS, SPLITS, SplitEvidence, split_of
from featstore.corpus.text import PLAIN
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ListFingerprint
from featstore.paths import PathLike
from featstore.storage.row_table import choose_task

NO_TAG = "_"

_SENTENCE_ENDS = frozenset(".!?。\uff01\uff1f")
_CLOSERS = frozenset([")", "]", "''", "\u201d", "\u2019", "»"])

_SENTENCES_TO_INSPECT = 10_000
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)

_GROUP = 256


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


class TextSummary(NamedTuple):
    sentences: int
    lines: int
    """Fewer than the sentences, if lines were cut."""
    blank: int
    """Pairs that are left out, because one side is blank."""
    fingerprint: str


@dataclass(frozen=True)
class TextFiles:
    """What --source and --target name, read as a stream of examples."""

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

    @cached_property
    def summary(self) -> TextSummary:
        """A first, quick pass, which finds bad input before any long work starts."""
        content, sentences, lines, blank = ListFingerprint(), 0, 0, 0
        examples = self.examples("Reading")
        while group := list(islice(examples, _GROUP)):
            complete = [example for example in group if example.complete]
            blank += sum(bool(each.source or each.target) for each in group) - len(complete)
            if self.objective.parallel or self.objective.next_sentence:
                content.extend([part for example in complete for part in _deciding(example)])
            else:
                content.extend([example.source for example in complete])
            sentences, lines = sentences + len(complete), group[-1].line
        if not sentences:
            problem = f"There is no whole example in {self}."
            raise InputError(f"{problem} Check that it is the right text.")
        return TextSummary(sentences, lines, blank, content.result())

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
        texts = SplitEvidence()
        for file in self.sources:
            with blamed_on(file, file.unit):
                for index, sentence in enumerate(file.sentences()):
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


def split_paragraph(words: list[str]) -> Iterator[list[str]]:
    """Cut after . ! or ? and what closes with it, unless the sentence plainly goes on."""
    if _SENTENCE_ENDS.isdisjoint(words[:-1]):  # Most lines, and much faster.
        yield words
        return
    cased = any(word[0].isupper() for word in words)
    start, ended, quoted = 0, False, False
    for position, word in enumerate(words):
        closes = word in _CLOSERS or (word == '"' and quoted)
        if ended and not closes and word not in _SENTENCE_ENDS:
            ended = False
            if not (cased and word[0].islower()) and word not in (",", ";", ":"):
                yield words[start:position]
                start = position
        ended = ended or word in _SENTENCE_ENDS
        quoted ^= word == '"'
    yield words[start:]


def find_text(
    objective: Objective,
    source: PathLike,
    target: PathLike | None,
    split: str,
    options: ReadOptions,
    task: str | None,
) -> TextFiles:
    """Of a folder, the files of `split`."""
    path = Path(source).expanduser()
    if target is not None:
        if not objective.parallel:
            raise SettingError(
                f"--target does not apply to {objective.name}. It is for translation. Leave it out."
            )
        paths = [require_file(each) for each in (path, Path(target).expanduser())]
        has_treebank = any(".conll" in each.name.lower() for each in paths)
        if has_treebank or options.corpus_format not in (None, "text"):
            raise InputError(
                f"With --target, {listed(paths)} must be plain text, a sentence a line. For "
                "word2tag on a treebank, give --task instead."
            )
        return TextFiles(objective, (CorpusFile(paths[0], PLAIN, options),), paths[1], task)
    if objective.parallel and not objective.tags:
        raise SettingError("translation needs --target: the source's translation, line by line.")
    found = find_files([path], {}, options)
    files = tuple(file for own, file in found if own in (None, split))
    if not files:
        raise InputError(f"{path} has no file with {split} in its name. Name the file to use.")
    if not objective.tags:
        return TextFiles(objective, files)
    # Or the tagger would be trained on the sentences that a build of this file tests on.
    whole = found[0][0] is None and split_of(files[0].path) is None and split in ("train", "test")
    return TextFiles(objective, files, task=_task_of(files[0], task), part=split if whole else None)


def find_dev_text(
    train: TextFiles,
    source: PathLike,
    dev_source: PathLike | None,
    dev_target: PathLike | None,
    options: ReadOptions,
) -> TextFiles | None:
    """The one that is named, else a folder's dev split, or valid.en beside train.en."""
    if dev_source is not None or dev_target is not None:
        if dev_source is None or (dev_target is None) != (train.target is None):
            raise SettingError(
                "Give --dev-source, and --dev-target if and only if you give --target."
            )
        return find_text(train.objective, dev_source, dev_target, "dev", options, train.task)
    path = Path(source).expanduser()
    if train.part:
        return replace(train, part="dev")
    if not path.is_file():
        files = files_of(path, "dev", options)
        return TextFiles(train.objective, files, task=train.task) if files else None
    for word in (word for word, split in SPLIT_WORDS.items() if split == "dev"):
        twins = [each.with_name(_TRAIN.sub(word, each.name)) for each in train.paths]
        if all(twin.is_file() and twin not in train.paths for twin in twins):
            like, twin = train.sources[0], twins[0]
            file = replace(like, path=twin) if like.is_plain else inspect_file(twin, options)
            return TextFiles(train.objective, (file,), train.target and twins[1], train.task)
    return None


def files_of(path: Path, split: str, options: ReadOptions) -> tuple[CorpusFile, ...]:
    return tuple(file for own, file in find_files([path], {}, options) if own == split)


def _task_of(file: CorpusFile, task: str | None) -> str:
    tasks = {
        name
        for sentence in islice(file.sentences(), _SENTENCES_TO_INSPECT)
        for name, labels in sentence.all_labels().items()
        if any(label is not None for label in labels)
    }
    if not tasks:
        raise InputError(
            f"{file.path} has no labels. word2tag needs a labelled corpus, or tags in --target."
        )
    return choose_task(task, sorted(tasks), file.path)


def _deciding(example: Example) -> tuple[object, object]:
    return example.source, example.follows if example.target is None else example.target
