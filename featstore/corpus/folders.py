"""From the files, folders and patterns that a user gives to the files of each split."""

import glob
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from zipfile import is_zipfile

import bracex

from featstore.corpus.files import CorpusFile, inspect_file, require_file, without_extensions
from featstore.corpus.lines import read_lines, split_words
from featstore.corpus.options import RESERVED_COLUMNS, ReadOptions
from featstore.corpus.sample import ROWS, are_tags, extension_of
from featstore.corpus.schema import OF_TEXTS
from featstore.corpus.splits import SPLIT_ORDER, named_split, split_of, without_split
from featstore.corpus.text import PLAIN
from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.paths import absolute, last_part

log = logging.getLogger(__name__)

SplitFiles = list[tuple[str | None, CorpusFile]]
"""Each with its split, in row order. None marks files that are yet to be split."""

_NUMBERED_TRAIN = re.compile(r"(.*train(?:ing)?)(?:[-_.]?[0-9]+|[-_.][a-z])", re.IGNORECASE)
_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(?:-[0-9a-f]+)?\.\w+(\.\w+)?")
_FILES_TO_COMPARE = 10
_ANY_LABELS = {"label", "labels", "lab", "tag", "tags"}
_NO_WORDS = ("csv", "json", "jsonl", "parquet", "arrow")
_CHOOSE = (
    "Name each split's files (build takes --train, --dev and --test, also as patterns such as "
    "'wsj/{02..21}/*.mrg')."
)

_NOT_DATA = re.compile(
    r"^[.~]|~$|\.(md|xml|log|py|sh|bak|pdf|html?|ya?ml|ipynb|zip|tar|tgz|tar\.(gz|bz2|xz)|xlsx?"
    r"|pkl|bin|np[yz]|h5|hdf5|safetensors|md5|sha256)$|^(thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
_PAPERWORK = re.compile(
    r"readme|licen[sc]e|^(copying|changelog|citation|manifest)\b", re.IGNORECASE
)
_COLUMNAR = (".parquet", ".arrow")
_CACHE = re.compile(r"cache-\w+\.arrow")
"""What the datasets library leaves in a saved folder when it is mapped or filtered."""
_MOST_ALTERNATIVES = 10_000


def find_files(
    corpus: Sequence[Path],
    by_split: Mapping[str, Sequence[Path]],
    options: ReadOptions,
    labels: Sequence[Path] = (),
) -> SplitFiles:
    """Resolve `--corpus`, or else `--train`, `--dev` and `--test`."""
    if bool(corpus) == bool(by_split):
        raise SettingError("Give either --corpus, or the files one by one: --train, --dev, --test.")
    given: dict[str | None, Sequence[Path]] = {None: corpus}
    if by_split:
        alone = list(by_split) == ["train"]
        given = {None if alone else s: by_split[s] for s in SPLIT_ORDER if s in by_split}
    if labels:
        files = _with_labels(given, labels, options)
    elif corpus:
        files = _whole_corpus(corpus, options)
    else:
        files = [(s, file) for s in given for file in _joined(_expanded(given[s]), options)]
    _check_together(files)
    return files


def _expanded(given: Sequence[Path]) -> list[Path]:
    return [path for each in given for path in _expand(each)]


def _whole_corpus(given: Sequence[Path], options: ReadOptions) -> SplitFiles:
    if len(given) == 1 and given[0].is_dir():
        return _folder_files(given[0], options)
    if len(paths := _expanded(given)) == 1:
        return [(None, inspect_file(paths[0], options))]
    if any(map(split_of, paths)):
        return _by_their_names(given[0], paths, options)
    if any(split_of(path.parent) for path in paths) and len({p.parent for p in paths}) > 1:
        raise InputError(
            f"{given[0]} has folders that are named as splits, which would be mixed. Give --train, "
            "--dev and --test, or the folder above them as --corpus."
        )
    return [(None, file) for file in _joined(paths, options)]


def _with_labels(
    given: Mapping[str | None, Sequence[Path]], labels: Sequence[Path], options: ReadOptions
) -> SplitFiles:
    words = [(split, path) for split, paths in given.items() for path in paths]
    if len(words) == 1:
        return [(words[0][0], _paired(words[0][1], labels, options))]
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
    return [(split, _paired(path, [own], options)) for (split, path), own in pairs]


def _check_together(files: SplitFiles) -> None:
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
    if len(paths) > 1 or _is_pattern(first):
        return Path(os.path.commonpath([absolute(_folder_of(path)) for path in paths])).name
    if is_whole:
        return without_extensions(last_part(first))
    return without_split(without_extensions(first.name)) or last_part(first.parent)


def _folder_of(path: Path) -> Path:
    """Of a pattern, the one in which it begins."""
    if not _is_pattern(path):
        return path.parent
    return next(folder for folder in path.parents if not _is_pattern(folder))


def _folder_files(folder: Path, options: ReadOptions) -> SplitFiles:
    held = sorted(folder.iterdir())
    tables = [path for path in held if path.suffix in (".tsv", ".conllu") and path.name[0] != "."]
    paths = _preferred(_data_files(held) or tables)
    folders = [path for path in held if path.is_dir() and path.name[0] != "."]
    saved = [path for path in folders if (path / "state.json").exists()]  # By save_to_disk.
    inner = {p: s for p in folders if (s := split_of(p) if p in saved else named_split(p.name))}
    if inner and not any(map(split_of, paths)) and len(paths) != 1:
        by_split = {split: _expand(path) for path, split in inner.items()}
        if len(by_split) == len(inner):
            _leave_out([path for path in saved if path not in inner])
            for shards in by_split.values():
                _are_shards(shards)
            in_order = (split for split in SPLIT_ORDER if split in by_split)
            return [(s, file) for s in in_order for file in _joined(by_split[s], options)]
    if _are_shards(paths) or len(paths) == 1:
        return [(None, inspect_file(path, options)) for path in paths]
    # A dataset on the Hub keeps its files in data/, or in a folder for each configuration.
    if not paths and len(folders) == 1 and not folders[0].is_symlink():
        return _folder_files(folders[0], options)
    if any(map(split_of, paths)):
        return _by_their_names(folder, paths, options)
    if len(paths) == 2 and (pair := _find_pair(paths, options)):
        return [(None, pair)]
    raise InputError(
        f"{folder} has no files with train, dev or test in their names (it holds: "
        f"{listed((path.name + '/' * path.is_dir() for path in held), 10)}). {_CHOOSE} To have "
        "one file or pattern split at random, give that as --corpus."
    )


def _by_their_names(where: Path, paths: Sequence[Path], options: ReadOptions) -> SplitFiles:
    by_split: dict[str | None, list[Path]] = defaultdict(list)
    for path in paths:
        by_split[split_of(path)].append(path)
    trial = [path for path in by_split[None] if "trial" in path.name.lower()]
    if len(trial) == 1 and "dev" not in by_split:  # SemEval's name for it.
        by_split["dev"] = trial
        by_split[None].remove(trial[0])
    _leave_out(unnamed := by_split.pop(None, []))
    in_order = (split for split in SPLIT_ORDER if split in by_split)
    placed = [(s, file) for s in in_order for file in _of_split(where, s, by_split[s], options)]
    # As with a folder's only file, a lone pair is split, whatever its name.
    return [(None, placed[0][1])] if len(placed) == 1 and not unnamed else list(placed)


def _leave_out(paths: list[Path]) -> None:
    if paths:
        log.warning("Left out, as no split is in their names: %s.", listed(p.name for p in paths))


def _joined(paths: Sequence[Path], options: ReadOptions) -> list[CorpusFile]:
    """Files that were chosen together: each in turn, unless one holds another's labels."""
    treebanks = {p.parent / _stem(p) for p in paths if ".conllu" in p.name.lower()}
    paths = [p for p in paths if p.suffix.lower() != ".txt" or p.parent / _stem(p) not in treebanks]
    stem, count = Counter(p.parent / _stem(p) for p in paths).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} files like {stem} may be copies of one. Name only one of them.")
    if len(paths) == 2 and (pair := _find_pair(paths, options)):
        return [pair]
    for other in paths[1:_FILES_TO_COMPARE] if not options.corpus_format else ():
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


def _paired(words: Path, labels: Sequence[Path], options: ReadOptions) -> CorpusFile:
    """Words with files of labels beside them, as NeuroX keeps a corpus."""
    if options.corpus_format not in (None, "text"):
        raise SettingError(
            f"A file of labels goes with plain text, not with {options.corpus_format}."
        )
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
    has_table = any(extension_of(path) in _NO_WORDS for path in paths)
    if options.corpus_format not in (None, "text") or has_table:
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
    return _paired(words, labels, options) if all(map(holds_labels, labels)) else None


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
    families = {match and match[1] for match in map(_NUMBERED_TRAIN.fullmatch, stems)}
    return len(stems) == len(paths) and len(families) == 1 and None not in families


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.(csv|conllx)$", "", without_extensions(path.name))


def _is_pattern(path: Path) -> bool:
    return not path.exists() and bool(re.search(r"[*?\[{]", str(path)))


def _data_files(paths: Iterable[Path]) -> list[Path]:
    files = (path for path in paths if not (path.is_dir() or _NOT_DATA.search(path.name)))
    files = (p for p in files if p.suffix != ".pt" or not is_zipfile(p))  # Torch's, or Portuguese.
    found = [path for path in files if split_of(path) or not _PAPERWORK.search(path.name)]
    # Beside text files these are copies, or vectors. And JSON beside them is about the corpus.
    columnar = [path for path in found if path.suffix.lower() in _COLUMNAR]
    others = [path for path in found if path.suffix.lower() not in _COLUMNAR]
    if columnar and all(p.suffix.lower() == ".json" and not split_of(p) for p in others):
        return [path for path in columnar if not _CACHE.fullmatch(path.name)]
    return others


def _expand(path: Path) -> list[Path]:
    """A file itself, or the data files that a pattern matches or a folder holds at any depth."""
    if not (_is_pattern(path) or path.is_dir()):
        return [path]
    patterns = [glob.escape(str(path))] if path.is_dir() else _alternatives(str(path))
    files = []
    for pattern in patterns:
        found = []
        for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207
            inside = glob.glob(f"{glob.escape(match)}/**", recursive=True)  # noqa: PTH207
            found += _data_files(map(Path, sorted(inside) or [match]))
        # A section that is missing would change every score without a word.
        if not found:
            raise NotFoundError(f"No corpus file is in or matches {pattern}. Check the path.")
        files += found
    return list(dict.fromkeys(files))


def _alternatives(pattern: str) -> list[str]:
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise SettingError(f"{pattern} stands for too many patterns. Use * instead.") from None
