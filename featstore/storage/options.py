"""How an entry is stored, with the user's own columns (`--meta step=1000`) for the catalogue.

It imports little, since `--help` loads it.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from featstore.errors import SettingError
from featstore.spec import Spec, plain_scalar, setting

FORMATS = ("hdf5", "zarr")
USUAL_TASKS = ("upos", "label")
"""What a command without --task takes, where a corpus has several."""
WORD = "word"
ROW_KINDS = (WORD, "token", "text", "span")
RESIDUAL, HEADS, DECODER = "residual", "heads", "decoder"
BLOCK_SITES = ("attention", HEADS, "mlp", "neurons")
LSTM_SITES = ("cell", "input-gate", "forget-gate", "output-gate")
SITES = (RESIDUAL, *BLOCK_SITES, *LSTM_SITES, DECODER)

MetaValue = str | int | float | bool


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


def kind_text(rows: str | None, site: str | None) -> str:
    """To follow an entry's model and corpus. Words of the residual stream need none."""
    parts = [f"{rows} rows"] * (rows not in (None, WORD))
    parts += [f"{site} site"] * (site not in (None, RESIDUAL))
    return f" ({', '.join(parts)})" * bool(parts)


def require_name(kind: str, name: object) -> None:
    """Of a model or a corpus."""
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"{name!r} will not do as a name. Give one with --{kind}-name.")


def parse_meta(pairs: Iterable[str]) -> dict[str, MetaValue]:
    meta = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise SettingError(f"Cannot read --meta {pair!r}. Write it as key=value.")
        meta[key.strip()] = _number_or_text(text)
    return meta


def _number_or_text(text: str) -> MetaValue:
    """Text that a number would not spell the same way (007, 1.10) stays text, bar 1e-3."""
    for kind in (int, float):
        with suppress(ValueError):
            number = kind(text)
            if math.isfinite(number) and (str(number) == text or "e-" in text.lower()):
                return number
    return text


def checked_meta(meta: Mapping[str, Any]) -> dict[str, MetaValue]:
    checked = {}
    for key, given in meta.items():
        value = plain_scalar(given)
        if not isinstance(key, str) or not key:
            raise SettingError(f"A meta key must be non-empty text, not {key!r}.")
        if not isinstance(value, MetaValue) or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            raise SettingError(f"Meta {key!r} must be text or a finite number, not {value!r}.")
        checked[key] = value
    return checked


def with_meta(record: Mapping[str, Any], meta: Mapping[str, MetaValue]) -> dict[str, Any]:
    """A key that the record has already, such as seed, becomes meta_seed."""
    return {**record, **{f"meta_{k}" if k in record else k: v for k, v in meta.items()}}
