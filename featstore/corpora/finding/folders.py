"""Which of a folder's files are the corpus, and the split of each."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from featstore.corpora.files import CorpusFile, inspect_file, without_extensions
from featstore.corpora.finding.pairs import find_pair, is_tagged_throughout
from featstore.corpora.finding.patterns import data_files, expand
from featstore.corpora.finding.split_names import SPLIT_ORDER, named_split, split_of
from featstore.corpora.options import ReadOptions
from featstore.errors import InputError, listed

log = logging.getLogger(__name__)

Placed = list[tuple[str | None, CorpusFile]]

_PIECE = re.compile(r"(.*train(?:ing)?)(?:[-_.]?[0-9]+|[-_.][a-z])", re.IGNORECASE)
_FILES_TO_COMPARE = 10
_CHOOSE = (
    "Name each split's files (build takes --train, --dev and --test, also as patterns such as "
    "'wsj/{02..21}/*.mrg')."
)


def folder_files(folder: Path, options: ReadOptions) -> Placed:
    held = sorted(folder.iterdir())
    tables = [path for path in held if path.suffix in (".tsv", ".conllu") and path.name[0] != "."]
    paths = _preferred(data_files(held) or tables)
    inner = {path: split for path in held if path.is_dir() and (split := named_split(path.name))}
    if inner and not any(map(split_of, paths)) and len(paths) != 1:
        by_split = {split: expand(path) for path, split in inner.items()}
        if len(by_split) == len(inner):
            in_order = (split for split in SPLIT_ORDER if split in by_split)
            return [(s, file) for s in in_order for file in joined(by_split[s], options)]
    if len(paths) == 1:
        return [(None, inspect_file(paths[0], options))]
    if any(map(split_of, paths)):
        return by_their_names(folder, paths, options)
    if len(paths) == 2 and (pair := _pair_of_plain_files(paths, options)):
        return [(None, pair)]
    raise InputError(
        f"{folder} has no files with train, dev or test in their names (it holds: "
        f"{listed((path.name + '/' * path.is_dir() for path in held), 10)}). {_CHOOSE} To have "
        "them split at random, give one pattern as --corpus."
    )


def by_their_names(where: Path, paths: Sequence[Path], options: ReadOptions) -> Placed:
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        by_split[split_of(path)].append(path)
    if unnamed := by_split.pop(None, []):
        log.warning("Left out, as no split is in their names: %s.", listed(p.name for p in unnamed))
    in_order = (split for split in SPLIT_ORDER if split in by_split)
    placed: Placed = [(s, f) for s in in_order for f in _of_split(where, s, by_split[s], options)]
    # As with a folder's only file, a lone pair is split, whatever its name.
    return [(None, placed[0][1])] if len(placed) == 1 and not unnamed else placed


def joined(paths: Sequence[Path], options: ReadOptions) -> list[CorpusFile]:
    """Files that were chosen together: each in turn, unless one holds another's labels."""
    paths = _without_twins(paths)
    if len(paths) == 2 and (pair := _pair_of_plain_files(paths, options)):
        return [pair]
    files = [inspect_file(path, options) for path in paths]
    if len(files) > 2 and not options.format and all(file.is_plain for file in files):
        for other in paths[1:_FILES_TO_COMPARE]:
            if find_pair([paths[0], other], ReadOptions(encoding=options.encoding)):
                raise InputError(
                    f"{paths[0]} and {other} look like words and their labels, but would be joined "
                    "as text. Name only the files of words, and give their labels with --labels. "
                    "If all are text, give --corpus-format text."
                )
    return files


def _without_twins(paths: Sequence[Path]) -> list[Path]:
    """A treebank's .txt twin is passed over. Other files of one name could be copies."""
    by_stem: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        by_stem[path.parent / _stem(path)].append(path)
    twins = set[Path]()
    for same in by_stem.values():
        if any(".conllu" in path.name.lower() for path in same):
            twins |= {path for path in same if path.suffix.lower() == ".txt"}
        if len(set(same) - twins) > 1:
            raise InputError(f"{listed(same)} may be copies of one file. Name only one of them.")
    return [path for path in paths if path not in twins]


def _of_split(where: Path, split: str, paths: list[Path], options: ReadOptions) -> list[CorpusFile]:
    # Only train comes in several files. Several test files may be folds, whose train files overlap.
    if len(paths) == 1 or _are_numbered(paths):
        return [inspect_file(path, options) for path in paths]
    if pair := _pair_of_plain_files(paths, options):
        return [pair]
    texts = [path for path in paths if _is_plain(path, options)]
    if len(paths) == 2 and len(texts) == 1:
        log.warning("Left out, as it has no labels: %s.", texts[0].name)
        return [inspect_file(path, options) for path in paths if path not in texts]
    names = listed(path.name for path in paths)
    raise InputError(f"{where} has several {split} files: {names}. {_CHOOSE}")


def _pair_of_plain_files(paths: Sequence[Path], options: ReadOptions) -> CorpusFile | None:
    pair = find_pair(paths, options)
    return pair if pair and (_is_plain(pair.path, options) or is_tagged_throughout(pair)) else None


def _is_plain(path: Path, options: ReadOptions) -> bool:
    try:
        return inspect_file(path, ReadOptions(encoding=options.encoding)).is_plain
    except InputError:
        return False


def _preferred(paths: list[Path]) -> list[Path]:
    treebanks = [path for path in paths if ".conllu" in path.name.lower()]
    # A UD release has a .txt twin of each .conllu file.
    covered = {None, *map(split_of, treebanks)} if treebanks else set()
    paths = [path for path in paths if path in treebanks or split_of(path) not in covered]
    # Beside other files, .json is more often about the corpus than a part of it.
    others = [path for path in paths if path.suffix.lower() != ".json"]
    if len(others) == 1 or any(map(split_of, others)):
        return others
    return others + [path for path in paths if path not in others and split_of(path)]


def _are_numbered(paths: list[Path]) -> bool:
    """train-a and train-b, or train1 and train2. Anything else could be a copy."""
    stems = {_stem(path) for path in paths}
    families = {match and match[1] for match in map(_PIECE.fullmatch, stems)}
    return len(stems) == len(paths) and len(families) == 1 and None not in families


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.(csv|conllx)$", "", without_extensions(path.name))
