"""The corpus arguments of a build or an import, which are paths or Python lists."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from featstore.corpora.columns import parse_columns
from featstore.corpora.lists import listed_source
from featstore.corpora.source import SentenceFile, Source, find_source
from featstore.errors import SettingError
from featstore.paths import PathLike

Given = PathLike | Iterable[Any] | None


def given_source(
    corpus: Given, train: Given, dev: Given, test: Given, columns: str | Sequence[str] | None
) -> Source[SentenceFile]:
    names = None if columns is None else parse_columns(columns)
    named = {"corpus": corpus, "train": train, "dev": dev, "test": test}
    given = {key: value for key, value in named.items() if value is not None}
    paths = {k: Path(v).expanduser() for k, v in given.items() if isinstance(v, str | os.PathLike)}
    if len(paths) == len(given):
        return find_source(paths.pop("corpus", None), paths, names)
    if corpus is not None and len(given) > 1:
        raise SettingError("Give either corpus, or the splits one by one: train, dev, test.")
    # As with files, train alone is split.
    whole = train if list(given) == ["train"] else given.get("corpus", given)
    return listed_source(whole, names)  # type: ignore[arg-type]
