"""Patterns such as wsj/{02..21}/*.mrg, and the data files that they and folders hold."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from zipfile import is_zipfile

import bracex

from featstore.corpora.finding.split_names import split_of
from featstore.errors import NotFoundError, SettingError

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


def is_pattern(path: Path) -> bool:
    return not path.exists() and bool(re.search(r"[*?\[{]", str(path)))


def data_files(paths: Iterable[Path]) -> list[Path]:
    files = (path for path in paths if not (path.is_dir() or _NOT_DATA.search(path.name)))
    files = (p for p in files if p.suffix != ".pt" or not is_zipfile(p))  # Torch's, or Portuguese.
    found = [path for path in files if split_of(path) or not _PAPERWORK.search(path.name)]
    # Beside text files these are copies, or vectors. And JSON beside them is about the corpus.
    columnar = [path for path in found if path.suffix.lower() in _COLUMNAR]
    others = [path for path in found if path.suffix.lower() not in _COLUMNAR]
    if columnar and all(p.suffix.lower() == ".json" and not split_of(p) for p in others):
        return [path for path in columnar if not _CACHE.fullmatch(path.name)]
    return others


def expand(path: Path) -> list[Path]:
    """A file itself, or the data files that a pattern matches or a folder holds at any depth."""
    if not (is_pattern(path) or path.is_dir()):
        return [path]
    patterns = [glob.escape(str(path))] if path.is_dir() else _alternatives(str(path))
    files = []
    for pattern in patterns:
        found = []
        for match in sorted(glob.glob(pattern, recursive=True)):  # noqa: PTH207
            inside = glob.glob(f"{glob.escape(match)}/**", recursive=True)  # noqa: PTH207
            found += data_files(map(Path, sorted(inside) or [match]))
        # A section that is missing would change every score without a word.
        if not found:
            raise NotFoundError(f"No corpus file is in or matches {pattern}. Check the path.")
        files += found
    return list(dict.fromkeys(files))


def fixed_part(pattern: Path) -> Path:
    """The folder in which a pattern begins."""
    return next(path for path in (pattern, *pattern.parents) if not is_pattern(path))


def _alternatives(pattern: str) -> list[str]:
    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise SettingError(f"{pattern} stands for too many patterns. Use * instead.") from None
