"""Which results a sweep means, and which of them a corpus or a model cannot give."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from featstore.errors import InputError, NotFoundError, SettingError
from featstore.results.tasks import NoWordsError
from featstore.rows import Rows
from featstore.storage.entry import OpenEntry
from featstore.storage.options import HEADS, RESIDUAL, WORD
from featstore.wording import parse_units, size_text
from probes.estimators.base import Estimator
from probes.estimators.builtin import MIX, STRUCTURAL, estimator_for
from probes.parsing import Layers
from probes.running.entries import (
    Entries,
    encoder_metadata,
    require_same_model,
    require_same_words,
    widths,
)
from probes.running.jobs import Job, ResultCache, Selection
from probes.spec import ProbeSpec
from probes.tasks.loading import with_metric
from probes.tasks.spec import ATTENTION, NO_POOLING, POOLINGS, TREE_TASKS, TaskSpec
from probes.tasks.trees import require_heads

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
    entries: Entries, chosen: Sequence[tuple[OpenEntry, Rows]], spec: ProbeSpec, cache: ResultCache
) -> list[Line]:
    """In the order of the output. Every task that will be trained has been loaded."""
    skips, lines = _Skips(), []
    for entry, rows in chosen:
        selection = Selection(rows, len(entry.table))
        wanted = spec.layers or [(layer,) for layer in entry.layers]
        layer_sets = [each for each in wanted if skips.passes(each, widths, entry, each)]
        if spec.probe == MIX and (single := [each[0] for each in layer_sets if len(each) == 1]):
            layer_sets = [tuple(single), *(each for each in layer_sets if len(each) > 1)]
        tasks = [
            _task_spec(entry, rows, name, spec)
            for name in spec.task or [""]
            if skips.passes(name, _require_columns, entry, name, spec.task_settings)
        ]
        tested = _test_entries(entries, entry, selection, spec, skips)
        for layers, task, fraction, other, seed in product(
            layer_sets, tasks, spec.train_fraction, tested, spec.seed
        ):
            estimator = _estimator(task, spec, widths(entry, layers), is_transfer=other is not None)
            sampled = replace(task, train_fraction=fraction)
            for own in _of_each_head(entry, layers, sampled) if spec.by_head else [sampled]:
                job = Job(entry, selection, layers, own, estimator, seed, other)
                line = _with_companions(entries, job, spec)
                if skips.passes((task.task, fraction, "words"), _prepare, line, cache, spec.memory):
                    lines.append(line)
    skips.finish()
    if not lines:
        raise NotFoundError(
            "No entry has both these layers and these tasks. Check the notes above."
        )
    return lines


def _of_each_head(entry: OpenEntry, layers: Layers, task: TaskSpec) -> list[TaskSpec]:
    if entry.name.site != HEADS:
        raise SettingError(f"--by-head needs an entry built with --site heads, not {entry.name}.")
    if layers[1:] or task.tree or task.pooling == ATTENTION:
        raise SettingError("--by-head is for single layers, and not for trees, mix or attention.")
    plan, (width,) = entry.plan(), widths(entry, layers)
    spans, count = plan.rows.side_by_side if plan.rows else 1, plan.description["site"]["heads"]
    by_head = np.arange(width).reshape(spans, count[layers[0]], -1).swapaxes(0, 1)
    return [replace(task, head=n, units=(*u.ravel().tolist(),)) for n, u in enumerate(by_head)]


def _task_spec(entry: OpenEntry, rows: Rows, name: str, spec: ProbeSpec) -> TaskSpec:
    task = replace(spec.task_settings, task=name or entry.table.require_task(None))
    pooling = _pooling(entry, task, spec.probe == ATTENTION)
    task = replace(task, pooling=pooling, tree=_is_of_trees(entry, task.task))
    task = replace(task, target_counts=TaskSpec.target_counts) if task.shift is None else task
    try:
        return with_metric(entry, rows, task)
    except NoWordsError:  # `_prepare` meets it again, and may pass over this corpus.
        return task


def _pooling(entry: OpenEntry, task: TaskSpec, attends: bool) -> str | None:
    table, given = entry.table, task.pooling
    if attends and table.kind not in (WORD, "token"):
        raise SettingError(
            f"--probe attention weighs tokens. Build {entry.name} with --rows token."
        )
    if (given and attends != (given == ATTENTION)) or (attends and task.units):
        raise SettingError(
            "--probe attention pools every unit itself. Leave out --pooling and --units."
        )
    if table.kind in (WORD, "token"):
        is_of_texts = set(task.columns_among(table.tasks)).issubset(table.sentence_labels)
        usual = ATTENTION if attends else POOLINGS[0] if is_of_texts else None
        return None if given == NO_POOLING else given or usual
    if given not in (None, NO_POOLING, built := entry.plan().fingerprint["pooling"]):
        raise SettingError(
            f"{entry.name} was pooled by {built} when it was built. For {given}, build it with "
            f"--pooling {given} and a new --model-name, or with --rows token."
        )
    return None


def _is_of_trees(entry: OpenEntry, name: str) -> bool:
    return name in TREE_TASKS and name not in entry.table.label_tables


def _estimator(
    task: TaskSpec, spec: ProbeSpec, sizes: list[int], *, is_transfer: bool
) -> Estimator:
    if not task.is_structural:
        if spec.probe == STRUCTURAL:
            raise SettingError(f"The structural probe is for distance and depth, not {task.task}.")
        if (spec.mdl and task.has_numbers) or (spec.probe == MIX and task.units):
            problem = "--mdl is for classes" if spec.mdl else "--probe mix reads every unit"
            raise SettingError(f"{problem}. Leave out {'it' if spec.mdl else '--units'}.")
        estimator = estimator_for(spec.probe, spec.estimator_settings)
        return estimator.for_task(has_numbers=task.has_numbers, widths=sizes)
    if spec.probe not in (ProbeSpec.probe, STRUCTURAL):
        raise SettingError(
            f"{task.task} has a probe of its own. Other probes, and neurons, need classes."
        )
    if spec.mdl or is_transfer:
        raise SettingError(f"--mdl and --test-corpus are for classifiers, not for {task.task}.")
    return estimator_for(STRUCTURAL, spec.estimator_settings)


def _require_columns(entry: OpenEntry, name: str, settings: TaskSpec) -> None:
    if settings.tree or _is_of_trees(entry, name):
        require_heads(entry.table, name)
    elif name.startswith("word@") and entry.table.kind not in (WORD, "token"):
        raise NotFoundError(f"{name} needs a row for each word or token, which {entry.name} lacks.")
    elif not name.startswith("word@"):
        for column in replace(settings, task=name).columns_among(entry.table.tasks):
            entry.table.require_task(column if name else None)
    for column in [*settings.where_columns, *filter(None, [settings.group])]:
        entry.column(column, range(0))


def _test_entries(
    entries: Entries, entry: OpenEntry, selection: Selection, spec: ProbeSpec, skips: _Skips
) -> list[OpenEntry | None]:
    """None stands for the training corpus's own test words."""
    names = entries.names("corpus", spec.test_corpus) or [entry.name.corpus]
    if selection.record and names != [entry.name.corpus]:
        raise SettingError("A selection of rows says nothing of another corpus. Use where=...")

    def on(corpus: str) -> OpenEntry:
        return entries.beside(entry, corpus=corpus)

    return [
        None if name == entry.name.corpus else on(name)
        for name in names
        if name == entry.name.corpus or skips.passes((name, "test"), on, name)
    ]


def _with_companions(entries: Entries, job: Job, spec: ProbeSpec) -> Line:
    line = {"main": job}
    if spec.control:
        line["control"] = replace(job, spec=replace(job.spec, control=True))
    if spec.mdl:
        line |= {f"{role}_mdl": replace(j, test_entry=None, mdl=True) for role, j in line.items()}
    if job.spec.units and (spec.skipgram or (spec.untrained and not spec.by_head)):
        raise SettingError(
            "--units means nothing in another model. Leave out --untrained and --skipgram."
        )
    if spec.untrained and encoder_metadata(job.entry).get("objective") != "untrained":
        name = spec.untrained.replace("{model}", job.entry.name.model)
        twin = line["untrained"] = _on_model(entries, job, name, "--untrained")
        if widths(twin.entry, job.layers) != widths(job.entry, job.layers):
            raise InputError(
                f"{name} has other widths than {job.entry.name.model}, so it is not its twin. "
                "Make one with featstore build --untrained."
            )
    if spec.skipgram:
        line["skipgram"] = replace(
            _on_model(entries, job, spec.skipgram, "--skipgram"), layers=(0,)
        )
    return line


def _on_model(entries: Entries, job: Job, model: str, flag: str) -> Job:
    try:
        site = RESIDUAL if flag == "--skipgram" else job.entry.name.site
        entry = entries.beside(job.entry, model=model, site=site)
        tested = job.test_entry and entries.beside(job.test_entry, model=model, site=site)
    except NotFoundError as error:
        raise NotFoundError(f"{flag} needs a build of its model. {error}") from None
    require_same_words(job.entry, entry)
    require_same_words(job.tested, tested or entry)
    # Of imports and of models in memory, the store cannot tell what they are.
    objective = encoder_metadata(entry).get("objective")
    if objective not in (None, flag.removeprefix("--")):
        raise InputError(f"{flag} names {model}, but its objective is {objective}. Check the name.")
    return replace(job, entry=entry, test_entry=tested)


def _prepare(line: Line, cache: ResultCache, memory: int) -> None:
    for job in line.values():
        if job.spec.units:
            width = sum(widths(job.entry, job.layers)) * (1 + job.spec.is_arc)
            parse_units("--units", job.spec.units, width)
        if job.test_entry:
            _require_columns(job.test_entry, job.spec.task, replace(job.spec, group=None))
            require_same_model(job.entry, job.test_entry, job.layers)
        if not cache.has(job):
            size = 4 * len(cache.task(job).parts[0].seen.rows) * sum(widths(job.entry, job.layers))
            if job.estimator.holds_all_rows and size > memory:
                raise InputError(
                    f"This estimator needs all its training rows at once, which take "
                    f"{size_text(size)}. Raise memory, lower train_words, or use a built-in probe."
                )
