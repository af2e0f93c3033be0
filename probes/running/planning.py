"""Which results a request means, and which of them a corpus or a model cannot give."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from featstore.errors import InputError, NotFoundError, SettingError
from featstore.results.tasks import NoWordsError
from featstore.storage.entry import OpenEntry
from probes.defaults import POOLINGS, TREE_TASKS
from probes.parsing import parse_units
from probes.running.entries import (
    Entries,
    encoder_facts,
    require_same_model,
    require_same_words,
    widths,
)
from probes.running.jobs import Job, Selection
from probes.running.request import Request
from probes.running.shelf import ResultCache
from probes.tasks.spec import TaskSpec
from probes.training.settings import DEFAULT_PROBE, STRUCTURAL, probe_settings
from probes.trees.gold import require_heads

log = logging.getLogger(__name__)

Line = dict[str, Job]
"""The results behind one row of the output, by their role. "main" is always there."""


class _Skips:
    """What no entry can give is an error. What only some lack is named and skipped."""

    def __init__(self) -> None:
        self._errors: dict[object, list[Exception]] = {}
        self._given: set[object] = set()

    def passes(self, wish: object, check: Callable[..., object], *arguments: object) -> bool:
        try:
            check(*arguments)
        except (NotFoundError, NoWordsError) as error:
            self._errors.setdefault(wish, []).append(error)
            return False
        self._given.add(wish)
        return True

    def finish(self) -> None:
        for wish, errors in self._errors.items():
            if wish not in self._given:
                raise errors[0]
        for text in dict.fromkeys(str(e) for errors in self._errors.values() for e in errors):
            log.warning("Skipped: %s", text)


def plan(
    entries: Entries,
    chosen: list[tuple[OpenEntry, Selection]],
    request: Request,
    shelf: ResultCache,
) -> list[Line]:
    """In the order of the output. Every task that will be trained has been loaded."""
    skips, lines = _Skips(), []
    for entry, selection in chosen:
        layer_sets = request.layers or [(layer,) for layer in entry.layers]
        layer_sets = [each for each in layer_sets if skips.passes(each, widths, entry, each)]
        specs = [
            _spec(entry, name, request.template)
            for name in request.tasks or [""]
            if skips.passes(name, _require_columns, entry, name, request.template)
        ]
        tested = _test_entries(entries, entry, selection, request, skips)
        for layers, spec, fraction, other, seed in product(
            layer_sets, specs, request.fractions, tested, request.seeds
        ):
            sampled = replace(spec, train_fraction=fraction)
            probe = _probe_for(spec, request, is_transfer=other is not None)
            settings = probe_settings(probe, request.flags)
            job = Job(entry, selection, layers, sampled, probe, settings, seed, other)
            line = _with_companions(entries, job, request)
            if skips.passes((spec.name, fraction, "words"), _prepare, line, shelf):
                lines.append(line)
    skips.finish()
    if not lines:
        raise NotFoundError(
            "No entry has both these layers and these tasks. Check the notes above."
        )
    return lines


def _spec(entry: OpenEntry, name: str, template: TaskSpec) -> TaskSpec:
    name, corpus = name or entry.corpus.require_task(None), entry.corpus.record
    pooling = template.pooling or (POOLINGS[0] if name in corpus.sentence_labels else None)
    return replace(template, name=name, pooling=pooling, tree=_is_of_trees(entry, name))


def _is_of_trees(entry: OpenEntry, name: str) -> bool:
    return name in TREE_TASKS and name not in entry.corpus.label_tables


def _probe_for(spec: TaskSpec, request: Request, *, is_transfer: bool) -> str:
    if not spec.is_structural:
        if request.probe == STRUCTURAL:
            raise SettingError(f"The structural probe is for distance and depth, not {spec.name}.")
        return request.probe
    if request.probe not in (DEFAULT_PROBE, STRUCTURAL):
        raise SettingError(
            f"{spec.name} has a probe of its own. Other probes, and neurons, need classes."
        )
    if request.mdl or is_transfer:
        raise SettingError(f"--mdl and --test-corpus are for classifiers, not for {spec.name}.")
    return STRUCTURAL


def _require_columns(entry: OpenEntry, name: str, template: TaskSpec) -> None:
    if template.tree or _is_of_trees(entry, name):
        require_heads(entry.corpus, name)
    elif not name.startswith("word@"):
        entry.corpus.require_task(name or None)
    for column in template.where_columns:
        entry.column(column, range(0))


def _test_entries(
    entries: Entries, entry: OpenEntry, selection: Selection, request: Request, skips: _Skips
) -> list[OpenEntry | None]:
    """None stands for the training corpus's own test words."""
    names = entries.names("corpus", request.test_corpora) or [entry.name.corpus]
    if selection.record and names != [entry.name.corpus]:
        raise SettingError("A selection of rows says nothing of another corpus. Use where=...")
    model = entry.name.model
    return [
        None if name == entry.name.corpus else entries.named(model, name)
        for name in names
        if name == entry.name.corpus or skips.passes((name, "test"), entries.named, model, name)
    ]


def _with_companions(entries: Entries, job: Job, request: Request) -> Line:
    line = {"main": job}
    if request.control:
        line["control"] = replace(job, spec=replace(job.spec, control=True))
    if request.mdl:
        line |= {f"{role}_mdl": replace(j, test_entry=None, mdl=True) for role, j in line.items()}
    if job.spec.units and (request.untrained or request.skipgram):
        raise SettingError(
            "--units means nothing in another model. Leave out --untrained and --skipgram."
        )
    if request.untrained and encoder_facts(job.entry).get("objective") != "untrained":
        name = request.untrained.replace("{model}", job.entry.name.model)
        twin = line["untrained"] = _on_model(entries, job, name, "--untrained")
        if widths(twin.entry, job.layers) != widths(job.entry, job.layers):
            raise InputError(
                f"{name} has other widths than {job.entry.name.model}, so it is not its twin. "
                "Make one with featstore build --untrained."
            )
    if request.skipgram:
        line["skipgram"] = replace(
            _on_model(entries, job, request.skipgram, "--skipgram"), layers=(0,)
        )
    return line


def _on_model(entries: Entries, job: Job, model: str, flag: str) -> Job:
    try:
        entry = entries.named(model, job.entry.name.corpus)
        tested = job.test_entry and entries.named(model, job.test_entry.name.corpus)
    except NotFoundError as error:
        raise NotFoundError(f"{flag} needs a build of its model. {error}") from None
    require_same_words(job.entry, entry)
    require_same_words(job.tested, tested or entry)
    # Of imports and of models in memory, the store cannot tell what they are.
    objective = encoder_facts(entry).get("objective")
    if objective not in (None, flag.removeprefix("--")):
        raise InputError(f"{flag} names {model}, but its objective is {objective}. Check the name.")
    return replace(job, entry=entry, test_entry=tested)


def _prepare(line: Line, shelf: ResultCache) -> None:
    for job in line.values():
        if job.spec.units:
            width = sum(widths(job.entry, job.layers)) * (1 + job.spec.is_arc)
            parse_units("--units", job.spec.units, width)
        if job.test_entry:
            _require_columns(job.test_entry, job.spec.name, job.spec)
            require_same_model(job.entry, job.test_entry, job.layers)
        if not shelf.has(job):
            shelf.task(job)
