"""Sorts results into the sections of a report. Only like is ever shown with like."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import chain

from featstore.errors import InputError, listed
from probes.grouping import grouped
from probes.reporting.content import Item, Section
from probes.reporting.errors import error_items
from probes.reporting.heads import head_maps
from probes.reporting.layers import curve_items, layer_items, scores_table
from probes.reporting.predictions import prediction_items
from probes.reporting.special import identity_items, transfer_items, tree_items
from probes.reporting.study import Grouping, Series, Study
from probes.running.jobs import ALGORITHM
from probes.running.rescoring import tagger_predictions
from probes.spec import TAGGER
from probes.statistics.runs import Runs
from probes.stored.listing import StoredResult
from probes.stored.rows import cautions
from probes.stored.selectors import metadata
from probes.tasks.label_maps import LabelMap
from probes.tasks.labels import NO_LABEL_CLASS
from probes.wording import is_by_text, probe_text, rows_text, scored_items, task_text


@dataclass(frozen=True)
class Outline:
    results: list[StoredResult]
    """All in the store, since baselines and coarse tasks are drawn whatever is chosen."""
    grouping: Grouping
    against_layer: int | None
    baseline: str
    classes: LabelMap | None
    details: bool

    def sections(self, chosen: list[StoredResult]) -> list[Section]:
        heads = [result.row() for result in chosen if result.spec.head is not None]
        probed = [r for r in chosen if r.facets.probe != TAGGER and r.spec.head is None]
        trees = [result for result in probed if result.spec.is_structural]
        probed = [result for result in probed if not result.spec.is_structural]
        at_home = [result for result in probed if not result.facets.test_corpus]
        tagging = [result for result in at_home if result.spec.shift is None]
        identity = [result for result in at_home if result.spec.shift is not None]
        sections = [
            *map(self._tagging, sorted(grouped(tagging, _question), key=lambda g: _title(g[0]))),
            *map(self._trees, grouped(trees, _question)),
            *map(self._identity, grouped(identity, lambda r: _like(r, "task"))),
            *(
                self._transfer(group)
                for group in grouped(probed, lambda r: _like(r, "corpus", "test_corpus"))
                if any(result.facets.test_corpus for result in group)
            ),
        ]
        if heads:
            sections.append(Section("Attention heads", [], list(chain(*head_maps(heads)))))
        if self.classes and not any(self._covers(self.classes, result) for result in tagging):
            raise InputError(
                f"--classes {self.classes.name} does not have all the tags of any task here. "
                "Add a line for each tag, or choose another file."
            )
        return sections

    def _tagging(self, results: list[StoredResult]) -> Section:
        encoders = [result for result in results if not _is_skipgram(result)] or results
        series = self.grouping.series(encoders)
        study = Study(encoders, series, self.against_layer)
        items: list[Item] = []
        notes = []
        if study.cells:
            largest = study.any_at(study.fraction)
            references = {} if _is_skipgram(encoders[0]) else dict(self._references(largest))
            items = [
                *layer_items(study, references),
                scores_table(study),
                *curve_items(study, self.grouping.x, self.baseline),
                *prediction_items(study, self.details),
            ]
            if not largest.first.spec.has_numbers:
                items += error_items(study, self.details, self.results, self._maps(largest.first))
            row = largest.row
            share = f" ({100 * study.fraction:g}% of the sentences)" * (study.fraction < 1)
            unit = scored_items([row])
            among = "" if is_by_text(row) else f" in {row['test_sentences']:,} sentences"
            among += f" of {row['test_documents']:,} documents" if row["test_documents"] else ""
            among += f" in {row['test_groups']:,} groups" if row["test_groups"] else ""
            classes = f"{row['classes']:,} classes, " if row["classes"] else ""
            notes = [
                f"{row['words']:,} test {unit}{among}, {classes}"
                f"{largest.mean('train_words'):,.0f} training {unit}{share}."
            ]
        return Section(_title(results[0]), notes + _notes(encoders, series) + study.notes, items)

    def _trees(self, results: list[StoredResult]) -> Section:
        study = Study(results, series := self.grouping.series(results), self.against_layer)
        items = list(tree_items(study)) if study.cells else []
        return Section(_title(results[0]), _notes(results, series) + study.notes, items)

    def _identity(self, results: list[StoredResult]) -> Section:
        row, series = results[0].row(), self.grouping.series(results)
        notes = [
            f"The targets are the {row['target_words']:,} words seen {row['target_counts']} times "
            "in the training split.",
            *_notes(results, series),
        ]
        items = list(identity_items(results, series, notes))
        return Section(_title(results[0], "word identity") + _share(results[0]), notes, items)

    def _transfer(self, results: list[StoredResult]) -> Section:
        moved = {result.facets.model for result in results if result.facets.test_corpus}
        results = [result for result in results if result.facets.model in moved]
        row, series = results[0].row(), self.grouping.series(results)
        notes = _notes(results, series)
        items = list(transfer_items(results, series, notes))
        title = f"Transfer{rows_text(row)}: {task_text(row)}, {probe_text(row)} probe"
        title += _share(results[0]) + version_text(results[0])
        return Section(title, notes, items)

    def _references(self, runs: Runs) -> Iterator[tuple[str, float]]:
        first = runs.first
        alike = [r for r in self.results if _like(r) == _like(first) and _is_skipgram(r)]
        for group in grouped(alike, lambda result: result.facets):
            yield f"skip-gram ({group[0].facets.model})", Runs.of(group).score
        taggers = [
            result
            for result in self.results
            if result.facets.probe == TAGGER
            and not (first.spec.pooling or first.spec.one_tag)
            and first.metric.needs in ("classes", "entities")
            and (result.entry.corpus, result.spec.task) == (first.entry.corpus, first.spec.task)
            and result.entry.table.id == first.entry.table.id
        ]
        for group in grouped(taggers, lambda result: result.facets.model):
            widest = max(group, key=lambda result: result.saved["key"]["settings"]["beam"])
            tagged = tagger_predictions(
                widest.predictions(), first.predictions(), first.spec.label_map
            )
            if tagged:
                yield f"word2tag ({widest.facets.model})", first.metric.of(tagged)

    def _maps(self, result: StoredResult) -> list[LabelMap]:
        """For a fine task: that of --classes, and those with which it was also probed."""
        if result.spec.label_map:
            return [result.spec.label_map]
        alike = (r for r in self.results if _like(r, "label_map") == _like(result, "label_map"))
        maps = filter(None, [self.classes, *(each.spec.label_map for each in alike)])
        return [each for each in dict.fromkeys(maps) if self._covers(each, result)]

    @staticmethod
    def _covers(label_map: LabelMap, result: StoredResult) -> bool:
        tags = {*result.saved["classes"], *result.outcome.tags} - {NO_LABEL_CLASS}
        return not result.spec.has_numbers and tags <= label_map.classes.keys()


def _notes(results: list[StoredResult], series: list[Series]) -> list[str]:
    found = (note for each in results for note in cautions(each.entry.table, each.saved))
    means = (each for each in series if each.models != [each.label])
    return [
        *dict.fromkeys(found),
        *(f"{s.label} is the mean of {listed(s.models)}." for s in means),
    ]


def _like(result: StoredResult, *ignored: str) -> Hashable:
    """Equal for results that differ only in model, layers, seed and what is ignored."""
    # Pooled, the tokens of any tokenizer stand for the same texts.
    table = result.entry.corpus if result.spec.pooling else result.entry.table
    words = None if "corpus" in ignored else table.id
    return result.apart_from("model", "layers", *ignored), words


def _question(result: StoredResult) -> Hashable:
    return _like(result, "train_fraction")


def _is_skipgram(result: StoredResult) -> bool:
    return metadata(result).get("objective") == "skipgram"


def _title(result: StoredResult, task: str | None = None) -> str:
    row = result.row()
    name = task_text(row | {"task": task or row["task"]})
    return f"{row['corpus']}{rows_text(row)}: {name}, {probe_text(row)} probe{version_text(result)}"


def version_text(result: StoredResult) -> str:
    """And any metric but accuracy."""
    version, is_chosen = result.facets.algorithm, "metric" in result.spec.changed()
    return f", by {result.metric.title}" * is_chosen + f", version {version}" * (
        version < ALGORITHM
    )


def _share(result: StoredResult) -> str:
    fraction = result.facets.task.train_fraction
    return f", {100 * fraction:g}% of the training sentences" * (fraction < 1)
