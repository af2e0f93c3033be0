"""From what a user asks for to the stored rows, probe or ranking that an edit comes from."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from encoders.interventions.fitting import Ablating, Erasing, Fit, Steering
from encoders.spec import EditSpec
from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.results.metrics import METRICS
from featstore.results.predictions import Floats
from featstore.results.result import directions_of, weights_by_fold
from featstore.rows import Indices
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names
from featstore.storage.options import DECODER, HEADS, RESIDUAL, WORD
from featstore.storage.records import Record
from featstore.storage.results import load_predictions, load_weights, record_by_id
from featstore.storage.row_table import Corpus
from featstore.wording import format_layers, parse_units

_OF_THE_MODEL = ("config", "weights", "adapter", "code", "seed", "vocabulary", "layer numbers")
_USUAL_TOP = 10


class Wish:
    def __init__(self, layout: Layout, spec: EditSpec, site: str | None) -> None:
        self._layout, self._spec, self._record = layout, spec, None
        is_ranking = isinstance(spec.ablate, str) and bool(
            re.fullmatch("[0-9a-f]{6,}", spec.ablate)
        )
        if spec.top and not is_ranking:
            raise SettingError("--top needs the id of a ranking, from featstore neurons --json.")
        self.site, self.layers = site or RESIDUAL, list[int]()
        if spec.steer is not None or is_ranking:
            self._record = record = record_by_id(layout, spec.steer or spec.ablate)
            self._require_usable(key := record["key"], is_ranking)
            self._named = [e for e in self._entries() if e.id == key["entry"]]
            if not self._named or _checksums(self._named[0], key["layers"]) != key["values"]:
                raise NotFoundError(
                    f"The layer of {record['id']} has changed. Run its command again."
                )
            self.site, self.layers = self._named[0].name.site, key["layers"]
        if site not in (None, self.site):
            raise InputError(
                f"This was found at the site {self.site}, so it means nothing at {site}."
            )
        if self.site == DECODER:
            raise SettingError("The decoder of an encoder-decoder cannot be edited.")

    @staticmethod
    def _require_usable(key: Record, is_ranking: bool) -> None:
        if key.get("analysis") != ("neurons" if is_ranking else None) or key.get("mdl"):
            wanted = "a ranking from featstore neurons" if is_ranking else "a probe"
            raise InputError(f"This id is not that of {wanted}.")
        if len(key["layers"]) != 1 or key.get("tree"):
            raise InputError("This reads several vectors side by side, so it fits no one layer.")

    @property
    def needs_rows(self) -> bool:
        """Whether nothing yet says which stored rows it is fitted on."""
        return self._record is None and self._spec.fit_corpus is None

    def only_layer(self, given: int | None) -> int:
        if given is None and not self.layers:
            raise SettingError("Say where to edit, with --edit-layer.")
        return self.layers[0] if given is None else given

    def _entries(self) -> list[OpenEntry]:
        names = all_entry_names(self._layout) if self._layout.exists() else []
        return [OpenEntry(self._layout, name) for name in names if name.entry]

    def candidates(self, model: Mapping[str, object] | None) -> list[OpenEntry]:
        """The entries that it could be fitted on, of the model with this fingerprint."""
        spec = self._spec
        return [
            entry
            for entry in (self._named if self._record else self._entries())
            if entry.name.site == self.site
            and spec.fit_corpus in (None, entry.name.corpus)
            and (spec.erase is None or spec.erase in entry.table.tasks)
            and "edit" not in (made_from := entry.plan().fingerprint)
            and (model is None or all(made_from.get(k) == model.get(k) for k in _OF_THE_MODEL))
        ]

    def entry(
        self, model: Mapping[str, object] | None, corpus: Corpus | None, name: str
    ) -> OpenEntry:
        if not (found := self.candidates(model)):
            if self._record:
                raise InputError(
                    f"This was found in {self._named[0].name}, which is another model or an edited "
                    "one, so it means nothing here."
                )
            wanted = f" with the label {self._spec.erase}" * bool(self._spec.erase)
            wanted += f" on {self._spec.fit_corpus}" * bool(self._spec.fit_corpus)
            raise NotFoundError(
                f"The store has no entry of this model at the site {self.site}{wanted}, which an "
                "edit is fitted on. Make one with featstore build."
            )
        found = [e for e in found if corpus and e.name.corpus == corpus.name] or found
        found = [e for e in found if e.name.model == name] or found
        if len({e.name.corpus for e in found}) == 1:
            found = [e for e in found if e.name.rows == WORD] or found
        if len({entry.id for entry in found}) > 1:
            raise NotFoundError(
                f"The edit could be fitted on {listed(e.name for e in found)}. Choose one with "
                "--fit-corpus, or remove the others."
            )
        return found[0]

    def fit(
        self,
        model: Mapping[str, object] | None,
        corpus: Corpus | None,
        name: str,
        layers: Sequence[int],
    ) -> dict[int, Fit]:
        """For these layers, or else for its own, or else for all that are stored."""
        entry = self.entry(model, corpus, name)
        return {n: self.fit_on(entry, n) for n in layers or self.layers or entry.layers}

    def fit_on(self, entry: OpenEntry, layer: int) -> Fit:
        spec, width = self._spec, entry.layer(layer).generation.width
        if (rows := entry.plan().rows) and rows.side_by_side > 1:
            raise InputError(f"{entry.name} has two spans side by side, and so another width.")
        if spec.erase is not None:
            return Erasing(entry, layer, f"erase {spec.erase}", spec.erase)
        if self._record and spec.steer:
            direction, name = self._direction(self._record, entry)
            if len(direction) != width:
                raise InputError(
                    f"The direction has {len(direction)} units, and layer {layer} {width}."
                )
            return Steering(
                entry, layer, f"steer {self._record['id'][:6]} toward {name}", direction
            )
        if self._record:
            if [layer] != self.layers:
                raise InputError(
                    f"This ranks the units of layer {self.layers[0]}, and of no other."
                )
            ranked = load_predictions(self._layout, self._record["id"])["unit"].to_numpy()
            units: Indices = np.sort(ranked[: spec.top or _USUAL_TOP])
            title = f"ablate top {len(units)} of {self._record['id'][:6]}"
            return Ablating(entry, layer, title, units, 1)
        count = entry.plan().description["site"]["heads"][layer] if self.site == HEADS else width
        chosen, kind = (
            parse_units("--ablate", spec.ablate),
            "heads" if self.site == HEADS else "units",
        )
        if chosen[-1] >= count:
            raise SettingError(f"--ablate has {chosen[-1]}, but the {kind} are 0 to {count - 1}.")
        title = f"ablate {kind} {format_layers(chosen)}"
        return Ablating(entry, layer, title, np.array(chosen), width // count)

    def _direction(self, record: Record, entry: OpenEntry) -> tuple[Floats, str]:
        key, names, toward = record["key"], record["classes"], self._spec.toward
        folds = weights_by_fold(load_weights(self._layout, record["id"]), key.get("cv"))
        are_numbers = "metric" in key and METRICS[key["metric"]].needs == "numbers"
        width = entry.layer(key["layers"][0]).generation.width
        found = directions_of(folds, width, are_numbers=are_numbers)
        name = names[-1] if toward is None and len(found) == 1 else str(toward)
        if name not in names:
            raise SettingError(
                f"Say which way to steer, with --toward one of: {listed(names, 50)}."
            )
        return (np.vstack([-found, found]) if len(found) < len(names) else found)[
            names.index(name)
        ], name


def _checksums(entry: OpenEntry, layers: Sequence[int]) -> list[str]:
    return [entry.layers[layer].checksum for layer in layers if layer in entry.layers]
