"""The files that make up a corpus, and the split that each belongs to."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from featstore.corpora.files import CorpusFile, inspect_file, without_extensions
from featstore.corpora.finding.folders import Placed, by_their_names, folder_files, joined, paired
from featstore.corpora.finding.patterns import expand, fixed_part, is_pattern
from featstore.corpora.finding.split_names import SPLIT_ORDER, split_of, without_split
from featstore.corpora.formats.lines import OnBytes
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Sentence
from featstore.corpora.tables.schema import OF_TEXTS
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import fingerprint
from featstore.paths import absolute, last_part

READER_VERSION = 4
"""Raise it when the same file would be read differently: stored corpora are then read again."""


class SentenceFile(Protocol):
    """A corpus file, or sentences in memory that stand in for one."""

    name: str
    description: str
    unit: str
    """What the `line` of its sentences counts."""
    notices: list[str]
    """What was left out, once `sentences` has ended."""

    @property
    def identity(self) -> list[object]:
        """Everything that decides what `sentences` yields."""

    @property
    def size(self) -> int: ...

    def sentences(self, on_bytes: OnBytes) -> Iterator[Sentence]: ...


File = TypeVar("File", bound=SentenceFile, covariant=True)


@dataclass(frozen=True)
class Source(Generic[File]):
    name: str
    files: tuple[tuple[str | None, File], ...]
    """Each with its split, in row order. None marks files that are yet to be split."""
    keeps_order: bool = False
    """Then the rows of such a file stay as they are, and its splits lie among each other."""

    @cached_property
    def fingerprint(self) -> str:
        """Equal for sources that would be read into the same tables."""
        files = [[split, *file.identity] for split, file in self.files]
        return fingerprint({"reader": READER_VERSION, "files": files})


def find_source(
    corpus: Sequence[Path],
    by_split: Mapping[str, Sequence[Path]],
    options: ReadOptions,
    labels: Sequence[Path] = (),
) -> Source[CorpusFile]:
    """Resolve `--corpus`, or else `--train`, `--dev` and `--test`."""
    if bool(corpus) == bool(by_split):
        raise SettingError("Give either --corpus, or the files one by one: --train, --dev, --test.")
    given: dict[str | None, Sequence[Path]] = {None: corpus}
    if by_split:
        alone = list(by_split) == ["train"]
        given = {None if alone else s: by_split[s] for s in SPLIT_ORDER if s in by_split}
    first = next(iter(given.values()))
    if labels:
        files = _with_labels(given, labels, options)
    elif corpus:
        files = _whole_corpus(corpus, options)
    else:
        files = [(s, file) for s in given for file in joined(_expanded(given[s]), options)]
    _check_together(files)
    return Source(name_of(first, is_whole=bool(corpus)), tuple(files))


def _expanded(given: Sequence[Path]) -> list[Path]:
    return [path for each in given for path in expand(each)]


def _whole_corpus(given: Sequence[Path], options: ReadOptions) -> Placed:
    if len(given) == 1 and given[0].is_dir():
        return folder_files(given[0], options)
    if len(paths := _expanded(given)) == 1:
        return [(None, inspect_file(paths[0], options))]
    if any(map(split_of, paths)):
        return by_their_names(given[0], paths, options)
    if any(split_of(path.parent) for path in paths) and len({p.parent for p in paths}) > 1:
        raise InputError(
            f"{given[0]} has folders that are named as splits, which would be mixed. Give --train, "
            "--dev and --test, or the folder above them as --corpus."
        )
    return [(None, file) for file in joined(paths, options)]


def _with_labels(
    given: Mapping[str | None, Sequence[Path]], labels: Sequence[Path], options: ReadOptions
) -> Placed:
    words = [(split, path) for split, paths in given.items() for path in paths]
    if len(words) == 1:
        return [(words[0][0], paired(words[0][1], labels, options))]
    if len(labels) != len(words):
        order = listed(path for _, path in words)
        raise SettingError(f"Give --labels once for each file of words, in this order: {order}.")
    if None in given and len(named := {split_of(path) for _, path in words}) > 1 and all(named):
        words = [(split_of(path), path) for _, path in words]
    rank = [None, *SPLIT_ORDER].index
    if all(map(split_of, labels)):
        words.sort(key=lambda placed: rank(placed[0]))
        labels = sorted(labels, key=lambda path: rank(split_of(path)))
    pairs = sorted(zip(words, labels, strict=True), key=lambda pair: rank(pair[0][0]))
    return [(split, paired(path, [own], options)) for (split, path), own in pairs]


def _check_together(files: Placed) -> None:
    counts = Counter(path.resolve() for _, file in files for path in file.paths)
    if (twice := counts.most_common(1)[0])[1] > 1:
        raise SettingError(f"{twice[0]} is given twice. The splits must be different files.")
    kinds = {(file.is_plain, OF_TEXTS in file.description): file for _, file in files}
    if len(kinds) > 1:
        formats = listed(f"{file.path} is {file.description}" for file in kinds.values())
        raise InputError(f"The files differ in format: {formats}. Give --corpus-format.")


def name_of(paths: Sequence[Path], *, is_whole: bool) -> str:
    """Of a split's file: en_ewt-ud for en_ewt-ud-train.conllu, the folder's for train.conllu."""
    first = paths[0]
    if len(paths) > 1 or is_pattern(first):
        folders = [absolute(fixed_part(p) if is_pattern(p) else p.parent) for p in paths]
        return Path(os.path.commonpath(folders)).name
    if is_whole:
        return without_extensions(last_part(first))
    return without_split(without_extensions(first.name)) or last_part(first.parent)
