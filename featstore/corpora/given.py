"""The corpus arguments of a build or an import, which are paths or Python lists."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from featstore.corpora.lists import listed_source
from featstore.corpora.options import ReadOptions
from featstore.corpora.source import SentenceFile, Source, find_source
from featstore.errors import SettingError
from featstore.paths import PathLike

Given = PathLike | Iterable[Any] | None
LabelFiles = PathLike | Sequence[PathLike] | None


def given_source(
    corpus: Given, train: Given, dev: Given, test: Given, labels: LabelFiles, options: ReadOptions
) -> Source[SentenceFile]:
    named = {"corpus": corpus, "train": train, "dev": dev, "test": test}
    given = {key: value for key, value in named.items() if value is not None}
    paths = {key: _paths(value) for key, value in given.items() if _is_paths(value)}
    if len(paths) == len(given):
        return find_source(paths.pop("corpus", []), paths, options, _paths(labels or []))
    if corpus is not None and len(given) > 1:
        raise SettingError("Give either corpus, or the splits one by one: train, dev, test.")
    if labels or options.format or options.encoding:
        raise SettingError("labels, corpus_format and encoding are for files. Leave them out.")
    # As with files, train alone is split.
    whole = train if list(given) == ["train"] else given.get("corpus", given)
    return listed_source(whole, options.columns)  # type: ignore[arg-type]


def _is_paths(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return True
    if not isinstance(value, list | tuple) or not value:
        return False
    if not all(isinstance(each, str | os.PathLike) for each in value):
        return False
    # With a space, it may be a sentence that was not split into words, which has its own message.
    first = value[0]
    return not isinstance(first, str) or " " not in first or "/" in first or os.path.exists(first)  # noqa: PTH110


def _paths(given: Any) -> list[Path]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    if not all(isinstance(each, str | os.PathLike) for each in several):
        raise SettingError("Give labels as the path of a file, or as a list of paths.")
    return [Path(each).expanduser() for each in several]
