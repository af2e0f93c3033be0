"""Which of a folder's files are the corpus, and the split of each."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from featstore.corpora.files import CorpusFile, inspect_file, require_file, without_extensions
from featstore.corpora.finding.patterns import data_files, expand
from featstore.corpora.finding.split_names import SPLIT_ORDER, named_split, split_of
from featstore.corpora.formats.lines import read_lines, split_words
from featstore.corpora.formats.sample import ROWS, are_tags, extension_of
from featstore.corpora.formats.text import PLAIN
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import InputError, SettingError, listed

log = logging.getLogger(__name__)

Placed = list[tuple[str | None, CorpusFile]]

_PIECE = re.compile(r"(.*train(?:ing)?)(?:[-_.]?[0-9]+|[-_.][a-z])", re.IGNORECASE)
_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(?:-[0-9a-f]+)?\.\w+(\.\w+)?")
_FILES_TO_COMPARE = 10
_ANY_LABELS = {"label", "labels", "lab", "tag", "tags"}
_NO_WORDS = ("csv", "json", "jsonl", "parquet", "arrow")
_CHOOSE = (
    "Name each split's files (build takes --train, --dev and --test, also as patterns such as "
    "'wsj/{02..21}/*.mrg')."
)


def folder_files(folder: Path, options: ReadOptions) -> Placed:
    held = sorted(folder.iterdir())
    tables = [path for path in held if path.suffix in (".tsv", ".conllu") and path.name[0] != "."]
    paths = _preferred(data_files(held) or tables)
    folders = [path for path in held if path.is_dir() and path.name[0] != "."]
    saved = [path for path in folders if (path / "state.json").exists()]  # By save_to_disk.
    inner = {p: s for p in folders if (s := split_of(p) if p in saved else named_split(p.name))}
    if inner and not any(map(split_of, paths)) and len(paths) != 1:
        by_split = {split: expand(path) for path, split in inner.items()}
        if len(by_split) == len(inner):
            _leave_out([path for path in saved if path not in inner])
            for shards in by_split.values():
                _are_shards(shards)
            in_order = (split for split in SPLIT_ORDER if split in by_split)
            return [(s, file) for s in in_order for file in joined(by_split[s], options)]
    if _are_shards(paths) or len(paths) == 1:
        return [(None, inspect_file(path, options)) for path in paths]
    # A dataset on the Hub keeps its files in data/, or in a folder for each configuration.
    if not paths and len(folders) == 1 and not folders[0].is_symlink():
        return folder_files(folders[0], options)
    if any(map(split_of, paths)):
        return by_their_names(folder, paths, options)
    if len(paths) == 2 and (pair := _find_pair(paths, options)):
        return [(None, pair)]
    raise InputError(
        f"{folder} has no files with train, dev or test in their names (it holds: "
        f"{listed((path.name + '/' * path.is_dir() for path in held), 10)}). {_CHOOSE} To have "
        "one file or pattern split at random, give that as --corpus."
    )


def by_their_names(where: Path, paths: Sequence[Path], options: ReadOptions) -> Placed:
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        by_split[split_of(path)].append(path)
    trial = [path for path in by_split[None] if "trial" in path.name.lower()]
    if len(trial) == 1 and "dev" not in by_split:  # SemEval's name for it.
        by_split["dev"] = trial
        by_split[None].remove(trial[0])
    _leave_out(unnamed := by_split.pop(None, []))
    in_order = (split for split in SPLIT_ORDER if split in by_split)
    placed: Placed = [(s, f) for s in in_order for f in _of_split(where, s, by_split[s], options)]
    # As with a folder's only file, a lone pair is split, whatever its name.
    return [(None, placed[0][1])] if len(placed) == 1 and not unnamed else placed


def _leave_out(paths: list[Path]) -> None:
    if paths:
        log.warning("Left out, as no split is in their names: %s.", listed(p.name for p in paths))


def joined(paths: Sequence[Path], options: ReadOptions) -> list[CorpusFile]:
    """Files that were chosen together: each in turn, unless one holds another's labels."""
    treebanks = {p.parent / _stem(p) for p in paths if ".conllu" in p.name.lower()}
    paths = [p for p in paths if p.suffix.lower() != ".txt" or p.parent / _stem(p) not in treebanks]
    stem, count = Counter(p.parent / _stem(p) for p in paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} files like {stem} may be copies of one. Name only one of them.")
    if len(paths) == 2 and (pair := _find_pair(paths, options)):
        return [pair]
    for other in paths[1:_FILES_TO_COMPARE] if not options.format else ():
        if _find_pair([paths[0], other], ReadOptions(encoding=options.encoding)):
            raise InputError(
                f"{paths[0]} and {other} look like words and their labels, but would be joined as "
                "text. Name only the files of words, and give their labels with --labels. If all "
                "are text, give --corpus-format text."
            )
    return [inspect_file(path, options) for path in paths]


def _of_split(where: Path, split: str, paths: list[Path], options: ReadOptions) -> list[CorpusFile]:
    # Only train comes in several files. Several test files may be folds, whose train files overlap.
    if _are_shards(paths) or len(paths) == 1 or _are_numbered(paths):
        return [inspect_file(path, options) for path in paths]
    if pair := _find_pair(paths, options):
        return [pair]
    texts = [path for path in paths if _is_plain(path, options)]
    if len(paths) == 2 and len(texts) == 1:
        log.warning("Left out, as it has no labels: %s.", texts[0].name)
        return [inspect_file(path, options) for path in paths if path not in texts]
    names = listed(path.name for path in paths)
    raise InputError(f"{where} has several {split} files: {names}. {_CHOOSE}")


def paired(words: Path, labels: Sequence[Path], options: ReadOptions) -> CorpusFile:
    """Words with files of labels beside them, as NeuroX keeps a corpus."""
    if options.format not in (None, "text"):
        raise SettingError(f"A file of labels goes with plain text, not with {options.format}.")
    # pos for train.pos beside train.word; label where the name says no more than that.
    usual = {*_parts(words), *_ANY_LABELS, *RESERVED_COLUMNS, "out", "txt", "gz", "bz2", "xz"}
    names = [own[0] if len(own := [*_parts(p) - usual]) == 1 else "label" for p in labels]
    if options.columns:
        names = list(options.columns[1:]) if options.columns[0] == "form" else []
    if not len(set(names) - RESERVED_COLUMNS - {"_"}) == len(names) == len(labels):
        problem = f"Name the labels in {listed(labels)} with --columns:"
        raise SettingError(f"{problem} form, then a name for each file.")
    files = tuple(zip(names, map(require_file, labels), strict=True))
    return CorpusFile(require_file(words), PLAIN, options, files)


def _find_pair(paths: Sequence[Path], options: ReadOptions) -> CorpusFile | None:
    """None unless all of the files but one hold that one's labels."""
    if options.format not in (None, "text") or any(extension_of(p) in _NO_WORDS for p in paths):
        return None
    streams = {path: read_lines(require_file(path), encoding=options.encoding) for path in paths}
    lines = {p: [split_words(x[:9999]) for _, x in islice(streams[p], ROWS) if x] for p in paths}
    items = {path: list(chain.from_iterable(each)) for path, each in lines.items()}
    named = [path for path in paths if _ANY_LABELS & _parts(path)]
    words = max([p for p in paths if p not in named] or paths, key=lambda p: len({*items[p]}))

    def holds_labels(path: Path) -> bool:
        fits = all(len(a) == len(b) for a, b in zip(lines[path][:20], lines[words], strict=False))
        if fits and are_tags(items[path]) and not are_tags(items[words]):
            return True
        is_sparse = fits and 3 * len({*items[path]}) < len({*items[words]})
        return (is_sparse or (path in named and words not in named)) and _is_plain(words, options)

    labels = [path for path in paths if path != words]
    return paired(words, labels, options) if all(map(holds_labels, labels)) else None


def _parts(path: Path) -> set[str]:
    return set(re.findall(r"[^\W_]+", path.name.lower()))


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


def _are_shards(paths: Sequence[Path]) -> bool:
    """Of one table, as the datasets library names them. A missing one is an error."""
    matches = [match for path in paths if (match := _SHARD.fullmatch(path.name))]
    if len(matches) < len(paths) or len({(match[1], match[3]) for match in matches}) != 1:
        return False
    if not len({match[2] for match in matches}) == len(paths) == int(matches[0][3]):
        problem = f"{paths[0].parent} has {len(paths)} of the {int(matches[0][3])} files like"
        raise InputError(f"{problem} {paths[0].name}. Get them all, or name those to read.")
    return True


def _are_numbered(paths: list[Path]) -> bool:
    """train-a and train-b, or train1 and train2. Anything else could be a copy."""
    stems = {_stem(path) for path in paths}
    families = {match and match[1] for match in map(_PIECE.fullmatch, stems)}
    return len(stems) == len(paths) and len(families) == 1 and None not in families


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.(csv|conllx)$", "", without_extensions(path.name))
