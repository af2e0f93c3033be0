"""`edited` makes an edit in a model of the caller's, for as long as a `with` block lasts."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from encoders.interventions.wishes import Wish
from encoders.models.protocol import Capture, HookPoint, Model, ModelOptions, Site
from encoders.spec import EditSpec
from featstore import Store
from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.paths import PathLike
from featstore.storage.entry import OpenEntry
from featstore.storage.options import RESIDUAL, WORD
from featstore.store import layout_of

_TRIAL_TEXTS = 8
_MOST_ERROR = 0.25
"""Of the rows' spread. It allows for 16 bits, in which the model may run or have been built."""


@contextmanager
def edited(
    store: Store | PathLike | None,
    model: Any,
    tokenizer: Any,
    *,
    layer: int | None = None,
    site: str | None = None,
    erase: str | None = None,
    steer: str | None = None,
    scale: float | None = None,
    toward: str | None = None,
    ablate: int | str | Iterable[int] | None = None,
    top: int | None = None,
    fit_corpus: str | None = None,
) -> Iterator[None]:
    """Every pass through a transformers model has the edit, also in `generate`.

    The keywords are those of `intervene`. The model must give the vectors that the edit is
    fitted on, which is tried on a few stored texts.
    """
    from encoders.models.in_memory import InMemoryModel, open_in_memory

    spec = EditSpec.parse(
        erase=erase,
        steer=steer,
        scale=scale,
        toward=toward,
        ablate=ablate,
        top=top,
        fit_corpus=fit_corpus,
    )
    if not spec.changed() or spec.scale[1:]:
        raise SettingError("Give one of erase, steer and ablate, and for steer one scale.")
    wish = Wish(layout_of(store), spec, site)
    if layer is None and not wish.layers:
        raise SettingError("Say where to edit, with layer=.")
    number, fitting = wish.only_layer(layer), {}
    for entry in wish.candidates(None):
        stored = entry.build_settings()
        names = ("input", "window", "bos", "language", *["pooling"] * (entry.name.rows == WORD))
        reading = {name: stored[name] for name in names if name in stored}
        with open_in_memory(
            model, ModelOptions(tokenizer=tokenizer, edited=wish.site, **reading)
        ) as own:
            if number in entry.layers and _gives_the_rows(own, entry, number):
                fitting[entry.id] = entry, own
    if len(fitting) != 1:
        names = tuple(str(entry.name) for entry, _ in fitting.values())
        if names:
            raise NotFoundError(f"The edit could be fitted on {listed(names)}. Give fit_corpus.")
        raise InputError(
            f"This model does not give layer {number} of any stored entry that the edit could come "
            "from. Build that layer with it first."
        )
    ((entry, own),) = fitting.values()
    assert isinstance(own, InMemoryModel)
    with own.editing(wish.fit_on(entry, number).edits(next(iter(spec.scale), None), 0)[0]):
        yield


def _gives_the_rows(model: Model, entry: OpenEntry, layer: int) -> bool:
    """A hash could not tell: this one is in memory, and the stored one may have been in files."""
    from featstore.compute.runtime import exact_inference

    table, site = entry.table, entry.name.site
    if "tokenizer" not in entry.plan().fingerprint:
        return False
    sentences = range(min(_TRIAL_TEXTS, table.sentence_count))
    stored = entry.reader(layer).read(table.rows_of(sentences))
    found, point = np.full_like(stored, np.nan), HookPoint(layer, site)
    model.load(table.corpus)
    widths = model.text_reader(table.corpus).widths
    widths = widths if site == RESIDUAL else model.sites(table.corpus).get(site, Site([])).widths
    if widths[layer : layer + 1] != [stored.shape[1]]:
        return False
    with exact_inference(), suppress(InputError):  # Its tokens may be another tokenizer's.
        for rows, vectors in model.run(table.inputs(sentences), Capture([point])):
            found[rows] = vectors[point]
    gaps = (np.linalg.norm(stored - other, axis=1) for other in (found, np.median(stored, axis=0)))
    error, spread = map(np.median, gaps)
    return bool(error <= _MOST_ERROR * spread + 1e-3 * np.median(np.linalg.norm(stored, axis=1)))
