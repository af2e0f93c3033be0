"""How an entry is stored. It imports little, since `--help` loads it."""

from collections.abc import Mapping
from dataclasses import dataclass

from featstore.errors import SettingError
from featstore.meta import MetaValue, checked_meta, parse_meta
from featstore.spec import Spec, setting

FORMATS = ("hdf5", "zarr")


@dataclass(frozen=True, kw_only=True)
class WriteOptions(Spec):
    corpus_name: str | None = setting(None, "", shown="the last part of --corpus", metavar="NAME")
    format: str | None = setting(
        None, "", choices=FORMATS, shown="as stored, else hdf5, or zarr in a bucket"
    )
    dtype: str = setting(
        "auto", "auto stores a layer as float16 where that is safe.", choices=("auto", "float32")
    )
    meta: Mapping[str, MetaValue] | None = setting(
        None,
        "A column for the catalogue and results.",
        metavar="KEY=VALUE",
        multiple=True,
        callback=lambda _context, _flag, pairs: parse_meta(pairs),
    )
    overwrite: bool = setting(False, "Replace a different entry of the same name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "meta", checked_meta(self.meta or {}))
        if self.corpus_name is not None:
            require_name("corpus", self.corpus_name)


def require_name(kind: str, name: object) -> None:
    """Of a model or a corpus."""
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"{name!r} will not do as a name. Give one with --{kind}-name.")
