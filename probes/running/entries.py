"""The entries that a sweep reads, and whether two of them go together."""

import logging
from collections.abc import Iterable

from featstore.errors import InputError, NotFoundError, listed
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import (
    EntryChoice,
    all_entry_names,
    matching_names,
    named,
    only_name,
    the_usual,
)
from featstore.storage.options import WORD
from featstore.storage.records import EntryName, Record
from featstore.storage.row_table import Corpus
from probes.parsing import Names, parse_names
from probes.spec import TWIN

log = logging.getLogger(__name__)

_OF_THE_TEXTS = ("template", "chat", "system", "role", "keep")
"""A probe may be tested on other prompts, but its user is told."""
_OF_THE_CORPUS = (
    *("words", "dtype", "spacing", "documents", "data", "names", "overwrites", "language"),
    *("texts", "tokens", "span", "chat_template", "outputs", "source", *_OF_THE_TEXTS),
)
"""The parts of an entry's fingerprint that the same model may have otherwise on other words."""


class Entries:
    """Opens each entry once. Entries on one corpus share what has been read of it."""

    def __init__(self, layout: Layout, opened: Iterable[OpenEntry] = ()) -> None:
        self.layout = layout
        self._entries = {entry.name.key: entry for entry in opened}
        self._corpora: dict[tuple[str, str], Corpus] = {}

    def open(self, name: EntryName) -> OpenEntry:
        if name.key not in self._entries:
            entry = self._entries[name.key] = OpenEntry(self.layout, name)
            entry.corpus = self._corpora.setdefault((name.corpus, entry.corpus.id), entry.corpus)
        return self._entries[name.key]

    def beside(
        self, entry: OpenEntry, *, model: str = "", corpus: str = "", site: str = ""
    ) -> OpenEntry:
        """The entry that differs from this one only in what is given."""
        own = entry.name
        choice = EntryChoice(model or own.model, corpus or own.corpus, own.rows, site or own.site)
        return self.open(only_name(self.layout, choice))

    def chosen(
        self, model: Names, corpus: Names, rows: str | None = None, site: str | None = None
    ) -> list[OpenEntry]:
        """Each model on each corpus. What is not named must be the only choice."""
        is_one = isinstance(model, str) and isinstance(corpus, str)
        # A listing takes longer the more the store holds.
        if is_one and (
            every := named(self.layout, EntryChoice(f"{model}", f"{corpus}", rows, site))
        ):
            models, corpora = [every[0].model], [every[0].corpus]
        else:
            every = [*filter(EntryChoice(rows=rows, site=site).takes, all_entry_names(self.layout))]
            models, corpora = self.names("model", model), self.names("corpus", corpus)
        if len(models) < 2 and len(corpora) < 2:
            choice = EntryChoice(next(iter(models), None), next(iter(corpora), None), rows, site)
            only = only_name(self.layout, choice)
            wanted = [(only.model, only.corpus)]
        else:
            models = models or _only("model", [n.model for n in every if n.corpus in corpora])
            corpora = corpora or _only("corpus", [n.corpus for n in every if n.model in models])
            wanted = [(model, corpus) for model in models for corpus in corpora]
        usual = the_usual(fitting := [n for n in every if (n.model, n.corpus) in wanted])
        for part in ("rows", "site"):
            if len(kinds := sorted({name.parts[part] for name in usual})) > 1:
                raise NotFoundError(f"These have several entries. Give --{part}: {listed(kinds)}.")
        others = sorted({name.rows for name in fitting if name.site == usual[0].site} - {WORD})
        if others and usual[0].rows == WORD:
            log.warning("This probes word rows. For the %s rows, give --rows.", listed(others))
        # One that is asked for alone says itself that it is unfinished.
        stored = {(n.model, n.corpus): n for n in usual if n.entry or len(wanted) == 1}
        absent = listed(" on ".join(pair) for pair in wanted if pair not in stored)
        if not stored.keys() & wanted:
            raise NotFoundError(f"None of these is built: {absent}. It holds: {listed(every)}.")
        if not stored.keys() >= set(wanted):
            log.warning("Skipped, as they are not built: %s.", absent)
        return [self.open(stored[pair]) for pair in wanted if pair in stored]

    def names(self, kind: str, given: Names) -> list[str]:
        """Models or corpora, which must be in the store. "all" is all of them."""
        if given is None:
            return []
        known = sorted({getattr(name, kind) for name in all_entry_names(self.layout)})
        names = parse_names(f"--{kind}", given, known)
        if names == ["all"] and "all" not in known:
            return known
        for name in set(names) - set(known):
            matching_names(self.layout, EntryChoice(**{kind: name}))
        return names


def _only(kind: str, found: list[str]) -> list[str]:
    if len(choices := list(dict.fromkeys(found))) > 1:
        raise NotFoundError(f"Choose --{kind} from: {listed(choices)}; or give --{kind} all.")
    return choices


def require_same_model(trained: OpenEntry, other: OpenEntry, layers: Iterable[int]) -> None:
    """One name can stand for different weights on different corpora."""
    first, second = _model_of(trained), _model_of(other)
    differing = sorted(key for key in first | second if first.get(key) != second.get(key))
    if not differing and trained.table.text_columns[1:] != other.table.text_columns[1:]:
        differing = ["whether the texts are pairs"]
    if not differing and widths(trained, layers) != widths(other, layers):
        differing = ["width"]
    if differing:
        raise InputError(
            f"{other.name} was made differently from {trained.name} (changed: "
            f"{listed(differing)}), so a probe of the one means nothing on the other. "
            "Build both with the same model and settings."
        )


def other_prompts(trained: OpenEntry, tested: OpenEntry) -> list[str]:
    """A warning, if the two were not prompted alike."""
    first, second = trained.plan().fingerprint, tested.plan().fingerprint
    if flags := [f"--{key}" for key in _OF_THE_TEXTS if first.get(key) != second.get(key)]:
        return [f"{tested.name} was built with another {listed(flags)} than {trained.name}."]
    return []


def _model_of(entry: OpenEntry) -> Record:
    made_from = entry.plan().fingerprint
    # A model in memory knows its tokenizer only by the pieces of the corpus.
    left_out = (*_OF_THE_CORPUS, *(["tokenizer"] if "outputs" in made_from else []))
    model = {key: value for key, value in made_from.items() if key not in left_out}
    # An import brings values alone, so only its name can say which model made them.
    return model | ({"--model-name of the import": entry.name.model} if "data" in made_from else {})


def require_same_words(entry: OpenEntry, other: OpenEntry) -> None:
    if other.table.id != entry.table.id and other.corpus.id == entry.corpus.id:
        raise InputError(
            f"{other.name} has other {other.table.kind}s than {entry.name}. Build both with the "
            "same tokenizer and the same flags for their rows."
        )
    if other.table.id != entry.table.id:
        raise InputError(
            f"{other.name} was built on other words than {entry.name}. Build the older one again "
            "with --overwrite."
        )


def widths(entry: OpenEntry, layers: Iterable[int]) -> list[int]:
    return [entry.layer(layer).generation.width for layer in layers]


def encoder_metadata(entry: OpenEntry) -> Record:
    """What is known of how the model was made."""
    plan = entry.plan()
    training, shape = (plan.description.get(part, {}) for part in ("training", "shape"))
    untrained = plan.fingerprint.get("weights") == "untrained" or training.get("epochs") == 0
    # Imports and models in memory say nothing of their training, but their names may.
    untrained |= not training and entry.name.model.endswith(TWIN.format(model=""))
    known = {
        "objective": "untrained" if untrained else training.get("objective"),
        "encoder_sentences": None if untrained else training.get("sentences"),
        "encoder_words": None if untrained else training.get("words"),
        "attention": None if untrained else training.get("attention"),
        **{name: shape.get(name) for name in ("depth", "width", "directions", "residual")},
    }
    return {name: value for name, value in known.items() if value is not None}
