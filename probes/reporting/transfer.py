"""Probes trained on one corpus and tested on others."""

from collections.abc import Iterator, Sequence

from probes.comparing.runs import Runs
from probes.grouping import grouped
from probes.parsing import Layers, layers_text
from probes.reporting.content import Cell, Figure, HeatMap, Item, Table, number, percent
from probes.reporting.layers import score_cells
from probes.reporting.series import Series
from probes.reporting.study import Study, rank
from probes.stored.listing import Stored

Matrix = dict[tuple[str, str], dict[Layers, Runs]]
"""By training corpus and test corpus."""


def transfer_items(
    results: Sequence[Stored], every: list[Series], notes: list[str]
) -> Iterator[Item]:
    """`results` include those on each corpus's own test words, which make the diagonal."""
    found: dict[str, Matrix] = {}
    for same in grouped(results, lambda result: (result.facets.corpus, result.tested.name.corpus)):
        corpora, study = (same[0].facets.corpus, same[0].tested.name.corpus), Study(same, every)
        notes += [f"From {corpora[0]} to {corpora[1]}: {note}" for note in study.notes]
        for series in study.series:
            found.setdefault(series.label, {})[corpora] = study.by_layer(series)
    found = {label: matrix for label, matrix in found.items() if any(a != b for a, b in matrix)}
    for label, matrix in found.items():
        yield from _matrix(label, matrix)
    records = [
        {"model": label, "trained on": trained, "tested on": tested, "layer": layers_text(layers)}
        | score_cells(runs)
        | {
            "labels that training lacks": number(runs.mean("unseen_labels")),
            "their words": number(runs.mean("unseen_label_words")),
        }
        for label, matrix in found.items()
        for (trained, tested), by_layer in matrix.items()
        for layers, runs in by_layer.items()
    ]
    if records:
        note = "A word whose label the training corpus lacks counts as an error."
        yield Table.of("All scores", records, note, folded=True)


def _matrix(label: str, matrix: Matrix) -> Iterator[Item]:
    trained, tested = (sorted({pair[side] for pair in matrix}) for side in (0, 1))
    chosen, cells = {}, []
    for corpus in trained:
        row = [matrix.get((corpus, other), {}) for other in tested]
        # Of the layers that were tested on the most corpora, the one that its own dev picks.
        every = [(layers, runs) for by_layer in row for layers, runs in by_layer.items()]
        ranks = {n: (sum(n in by for by in row), rank(runs)) for n, runs in every}
        chosen[corpus] = max(ranks, key=ranks.__getitem__)
        cells.append([by[chosen[corpus]].accuracy if chosen[corpus] in by else None for by in row])
    names = [f"{corpus}, layer {layers_text(chosen[corpus])}" for corpus in trained]
    values = [[None if share is None else 100 * share for share in row] for row in cells]
    note = "Test accuracy in %. Each row has the layer with the best accuracy on its own dev split."
    chart = HeatMap("trained on", "tested on", "test accuracy, %", names, tested, values)
    yield Figure(f"Transfer: {label}", chart, note)
    rows: list[list[Cell]] = [[n, *map(percent, row)] for n, row in zip(names, cells, strict=True)]
    yield Table(f"Transfer matrix: {label}", ["trained on", *tested], rows, note, folded=True)
