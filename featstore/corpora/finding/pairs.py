"""Files of words with files of labels beside them, as NeuroX keeps a corpus."""

import re
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from featstore.corpora.files import CorpusFile, require_file
from featstore.corpora.formats.fields import split_words
from featstore.corpora.formats.lines import read_lines
from featstore.corpora.formats.plain import Plain
from featstore.corpora.formats.sample import are_tags
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import RESERVED_COLUMNS
from featstore.errors import SettingError, listed

_ANY_LABELS = {"label", "labels", "lab", "tag", "tags"}
_NOT_A_NAME = {"txt", "gz", "bz2", "xz"}
_LINES_TO_INSPECT = _WORDS_TO_INSPECT = 200


def paired(words: Path, labels: Sequence[Path], options: ReadOptions) -> CorpusFile:
    if options.format not in (None, "text"):
        raise SettingError(f"A file of labels goes with plain text, not with {options.format}.")
    names = [_column_name(words, path) for path in labels]
    if options.columns:
        names = list(options.columns[1:]) if options.columns[0] == "form" else []
    if not len(set(names) - RESERVED_COLUMNS - {"_"}) == len(names) == len(labels):
        raise SettingError(
            f"Name the labels in {listed(labels)} with --columns: form, then a name for each file."
        )
    files = tuple(zip(names, map(require_file, labels), strict=True))
    return CorpusFile(require_file(words), Plain(), options.encoding, files)


def find_pair(paths: Sequence[Path], options: ReadOptions) -> CorpusFile | None:
    """None unless all of the files but one hold that one's labels."""
    if options.format not in (None, "text"):
        return None
    starts = {path: _start(path, options.encoding) for path in paths}
    by_name = [path for path in paths if not _ANY_LABELS & set(_parts(path))]
    words = max(by_name or paths, key=lambda path: _variety(starts[path]))
    labels = [path for path in paths if path != words]

    def holds_labels(path: Path) -> bool:
        ours, theirs = starts[path], starts[words]
        if by_name and path not in by_name:
            return True
        tags, forms = ([each for line in start for each in line] for start in (ours, theirs))
        looks_so = 3 * _variety(ours) < _variety(theirs) or (are_tags(tags) and not are_tags(forms))
        return looks_so and list(map(len, ours[:20])) == list(map(len, theirs[:20]))

    return paired(words, labels, options) if all(map(holds_labels, labels)) else None


def is_tagged_throughout(pair: CorpusFile) -> bool:
    """Then its words are plain text, even if a few short lines resemble a table."""
    words, *labels = (_start(path, pair.encoding) for path in pair.paths)
    return all(
        list(map(len, start)) == list(map(len, words))
        and are_tags([tag for line in start for tag in line])
        for start in labels
    )


def _start(path: Path, encoding: str | None) -> list[list[str]]:
    with closing(read_lines(require_file(path), encoding=encoding)) as lines:
        rows = islice((line for _, line in lines if line), _LINES_TO_INSPECT)
        return [split_words(line[:100_000])[:_WORDS_TO_INSPECT] for line in rows]


def _variety(start: list[list[str]]) -> int:
    return len({each for line in start for each in line})


def _parts(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", path.name.lower())


def _column_name(words: Path, labels: Path) -> str:
    """pos for train.pos beside train.word; label where the name says no more than that."""
    own = [p for p in _parts(labels) if p not in {*_parts(words), *_ANY_LABELS, *_NOT_A_NAME}]
    return own[0] if len(own) == 1 and own[0] not in (*RESERVED_COLUMNS, "out") else "label"
