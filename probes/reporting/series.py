"""Models as a report shows them: alone, or averaged by their metadata."""

import logging
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.storage.records import Record
from featstore.wording import in_number_order
from probes.grouping import grouped
from probes.running.entries import encoder_facts
from probes.stored.listing import Stored
from probes.stored.selectors import metadata

log = logging.getLogger(__name__)

ENCODER_DATA = "encoder_sentences"
_SCORES = ("bleu", "perplexity")
_MAKE_UP = ("depth", "width", "seed")
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*[kKmM]?")


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    models: list[str]
    facts: Record
    """The metadata on which its models agree, and the means of their scores."""
    traits: Record
    """Those of the facts that say what was trained and how, and not how well."""
    style: int

    @property
    def untrained(self) -> bool:
        return self.facts.get("objective") == "untrained"


@dataclass(frozen=True)
class Grouping:
    group_by: list[str]
    average_over: list[str]
    x: str | None
    _styles: dict[str, int] = field(default_factory=dict)

    def check(self, results: Sequence[Stored]) -> None:
        if self.group_by and self.average_over:
            raise SettingError("Give --group-by or --average-over: each says what the other would.")
        if self.x in self.average_over:
            raise SettingError(f"--x plots against {self.x}, so it cannot be averaged over.")
        known = sorted({key for result in results for key in metadata(result)})
        for key in (*self.group_by, *self.average_over, *filter(None, [self.x])):
            if key not in known:
                raise NotFoundError(
                    f"No model of these results has {key!r}. They have: {listed(known)}. "
                    f"Add it by running each build again with --meta {key}=VALUE."
                )
        models = _models(results)
        if self.average_over and len(grouped(models, self._key)) == len(models):
            log.warning(
                "Nothing is averaged, as no two models differ only in %s. Name the other keys in "
                "which they differ too, or use --group-by. They have: %s.",
                *(listed(self.average_over), listed(known)),
            )

    def series(self, results: Sequence[Stored]) -> list[Series]:
        groups = grouped(_models(results), self._key)
        for group in groups if self.average_over else []:
            self._refuse_repeats(group)
        shared = [dict(key) for group in groups if isinstance(key := self._key(group[0]), tuple)]
        telling = {k for key in shared for k in key if any(key[k] != o.get(k) for o in shared)}
        return [self._series(group, telling) for group in groups]

    def _refuse_repeats(self, group: list[Stored]) -> None:
        def values(model: Stored) -> str:
            return ", ".join(f"{key}={metadata(model).get(key)}" for key in self.average_over)

        for same in grouped(group, values):
            if len(same) > 1:
                raise InputError(
                    f"{listed(model.facets.model for model in same)} all have {values(same[0])}, "
                    "and no metadata tells them apart, so they would be in one mean. Choose among "
                    "them with --model, add --meta to their builds, or use --group-by."
                )

    def _key(self, model: Stored) -> tuple[tuple[str, object], ...] | str:
        """A model that lacks a key stays alone, and an untrained one is never in a trained mean."""
        facts, named = _rounded(metadata(model)), self.group_by or self.average_over
        if not named or not all(key in facts for key in named):
            return model.facets.model
        keys = self.group_by or [k for k in _traits(model) if k not in self.average_over]
        x = [self.x] if self.x and self.x not in _SCORES else []
        kept = {key: facts.get(key) for key in (*sorted(keys), *x)}
        untrained = {"objective": "untrained"} if facts.get("objective") == "untrained" else {}
        return tuple((kept | untrained).items())

    def _series(self, group: list[Stored], telling: set[str]) -> Series:
        key, names = self._key(group[0]), [model.facets.model for model in group]
        label = names[0]
        if not isinstance(key, str) and (len(group) > 1 or self.group_by):
            shown = [f"{k}={v}" for k, v in key if k in telling or k in self.group_by]
            label = ", ".join(shown) or f"mean over {', '.join(self.average_over)}"
        facts = _shared([metadata(model) for model in group])
        traits = _shared([_traits(model) for model in group])
        return Series(
            label, names, facts, traits, self._styles.setdefault(label, len(self._styles))
        )


def _models(results: Sequence[Stored]) -> list[Stored]:
    """A result of each, from the entry that says most about it."""
    groups = grouped(results, lambda result: result.facets.model)
    models = (max(same, key=lambda result: len(result.entry.name.columns)) for same in groups)
    return sorted(models, key=lambda model: in_number_order(model.facets.model))


def _traits(model: Stored) -> Record:
    facts = encoder_facts(model.entry) | model.entry.name.meta
    return _rounded(
        {key: value for key, value in facts.items() if key not in (*_SCORES, "encoder_words")}
    )


def _rounded(facts: Record) -> Record:
    """Models on one text differ a little in their sentences, as long ones are left out."""
    size = facts.get(ENCODER_DATA)
    return facts | ({ENCODER_DATA: int(float(f"{size:.2g}"))} if isinstance(size, int) else {})


def _shared(every: list[Record]) -> Record:
    if len(every) == 1:
        return every[0]
    first, *others = map(_rounded, every)
    shared = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    for score in _SCORES:
        if all(isinstance(each.get(score), int | float) for each in every):
            shared[score] = fmean(each[score] for each in every)
    return shared


def families(series: Sequence[Series], x: str) -> dict[str, list[Series]]:
    """The series that differ only in x, as far as their names and metadata tell, by a label."""
    placed = sorted((s for s in series if x in s.facts), key=lambda s: in_number_order(s.label))

    def without_x(each: Series) -> str:
        return re.sub(rf"(?<![0-9]){re.escape(str(each.facts[x]))}(?![0-9])", "*", each.label)

    def without_numbers(each: Series) -> str:
        return _NUMBER.sub("*", each.label)

    def traits(each: Series) -> Hashable:
        return tuple((key, value) for key, value in sorted(each.traits.items()) if key != x)

    def traits_without_numbers(each: Series) -> Hashable:
        """Amounts, such as of words seen, may grow along with x. A model's make-up may not."""
        return tuple(
            (key, value if key in _MAKE_UP else _NUMBER.sub("*", str(value)))
            for key, value in sorted(each.traits.items())
            if key != x
        )

    ways: list[tuple[Callable[[Series], str], Callable[[Series], Hashable]]] = [
        (without_x, traits),
        (without_numbers, traits),
        (without_numbers, traits_without_numbers),
        (lambda _: "", traits),
    ]
    best = {each.label: [each] for each in placed}
    for label, rest in ways:
        # A mean over fewer models is no further point of the same line.
        keys = {each: (label(each), rest(each), len(each.models)) for each in placed}
        groups = grouped(placed, keys.__getitem__)
        distinct = all(len({each.facts[x] for each in group}) == len(group) for group in groups)
        if distinct and len(groups) < len(best):
            names = [label(group[0]) if len(group) > 1 else group[0].label for group in groups]
            best = {
                name
                if name and names.count(name) == 1
                else listed((s.label for s in each), 3): each
                for name, each in zip(names, groups, strict=True)
            }
            if label is not without_x:
                break
    return best
