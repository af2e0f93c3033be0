"""The files that make up a corpus, and the split that each belongs to."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from featstore.corpora.files import CorpusFile, inspect_file, without_extensions
from featstore.corpora.sentence import Sentence
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import fingerprint
from featstore.paths import last_part

log = logging.getLogger(__name__)

READER_VERSION = 1
"""Raise it when the same file would be read differently: stored corpora are then read again."""

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
    "eval": "eval",
}
SPLIT_ORDER = ("train", "dev", "test", "eval")
_NOT_DATA = re.compile(r"^[.~]|~$|\.(md|xml|log|json|py|sh|bak)$", re.IGNORECASE)
_PAPERWORK = re.compile(r"readme|licen[sc]e", re.IGNORECASE)
_PIECE = re.compile(r"(.*train(?:ing)?)(?:[-_.]?[0-9]+|[-_.][a-z])", re.IGNORECASE)
_CHOOSE = "Name the files one by one (build takes --train, --dev and --test)."


class SentenceFile(Protocol):
    """A corpus file, or sentences in memory that stand in for one."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> list[object]:
        """Everything that decides what `sentences` yields."""

    @property
    def size(self) -> int: ...

    def describe(self) -> str: ...

    def sentences(self, on_bytes: Callable[[int], None]) -> Iterator[Sentence]: ...


File = TypeVar("File", bound=SentenceFile, covariant=True)


@dataclass(frozen=True)
class Source(Generic[File]):
    name: str
    files: tuple[tuple[str | None, File], ...]
    """Each with its split, in row order. None marks a single file that is yet to be split."""

    @cached_property
    def fingerprint(self) -> str:
        """Equal for sources that would be read into the same tables."""
        files = [[split, *file.identity] for split, file in self.files]
        return fingerprint({"reader": READER_VERSION, "files": files})


def find_source(
    corpus: Path | None, by_split: Mapping[str, Path], columns: tuple[str, ...] | None
) -> Source[CorpusFile]:
    """Resolve `--corpus`, or else `--train`, `--dev` and `--test`."""
    if (corpus is None) == (not by_split):
        raise SettingError("Give either --corpus, or the files one by one: --train, --dev, --test.")
    paths: list[tuple[str | None, Path]]
    if corpus is None:
        paths = [(split, by_split[split]) for split in SPLIT_ORDER if split in by_split]
        name = _shared_name([path for _, path in paths])
        if len({path.resolve() for _, path in paths}) < len(paths):
            raise SettingError("--train, --dev and --test must be different files.")
        if list(by_split) == ["train"]:
            paths = [(None, by_split["train"])]
    else:
        name = without_extensions(last_part(corpus))
        paths = _folder_files(corpus) if corpus.is_dir() else [(None, corpus)]
    files = tuple((split, inspect_file(path, columns)) for split, path in paths)
    if len({file.format == "text" for _, file in files}) > 1:
        formats = listed(f"{file.path} is {file.describe()}" for _, file in files)
        raise InputError(f"The files differ in format: {formats}. Check them, or give --columns.")
    return Source(name, files)


def _folder_files(folder: Path) -> list[tuple[str | None, Path]]:
    paths = _data_files(folder)
    if len(paths) == 1:
        return [(None, paths[0])]
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        by_split[split_of(path)].append(path)
    unnamed = by_split.pop(None, [])
    if not by_split:
        held = sorted(path.name + "/" * path.is_dir() for path in folder.iterdir())
        raise InputError(
            f"{folder} has no files with train, dev or test in their names (it holds: "
            f"{listed(held)}). {_CHOOSE}"
        )
    if unnamed:
        log.warning("Left out, as no split is in their names: %s.", listed(p.name for p in unnamed))
    for split in SPLIT_ORDER:
        # Only train comes in pieces. Several test files may be folds, whose train files overlap.
        if len(group := by_split[split]) > 1 and not _are_pieces(group):
            names = listed(path.name for path in group)
            raise InputError(f"{folder} has several {split} files: {names}. {_CHOOSE}")
    return [(split, path) for split in SPLIT_ORDER for path in by_split[split]]


def _data_files(folder: Path) -> list[Path]:
    paths = [p for p in sorted(folder.iterdir()) if not p.is_dir() and not _NOT_DATA.search(p.name)]
    paths = [path for path in paths if split_of(path) or not _PAPERWORK.search(path.name)]
    treebanks = [path for path in paths if ".conllu" in path.name.lower()]
    # A UD release has a .txt twin of each .conllu file.
    covered = {None, *map(split_of, treebanks)} if treebanks else set()
    return [path for path in paths if path in treebanks or split_of(path) not in covered]


def _are_pieces(paths: list[Path]) -> bool:
    """train-a and train-b, or train1 and train2. Anything else could be a copy."""
    stems = {without_extensions(path.name) for path in paths}
    families = {match and match[1] for match in map(_PIECE.fullmatch, stems)}
    return len(stems) == len(paths) and len(families) == 1 and None not in families


def split_of(path: Path) -> str | None:
    splits = [SPLIT_WORDS.get(word) for word in re.findall(r"[a-z]+", path.name.lower())]
    return next(filter(None, reversed(splits)), None)


def _shared_name(paths: list[Path]) -> str:
    """en_ewt-ud for en_ewt-ud-train.conllu; the folder's name for train.conllu."""
    words = "|".join(SPLIT_WORDS)
    stem = without_extensions(paths[0].name)
    name = re.sub(rf"(^|[-_.])({words})(?![a-z])", "", stem, flags=re.IGNORECASE).strip("-_.")
    return name or last_part(paths[0].parent)
