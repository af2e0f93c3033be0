"""Compares stored results. Nothing is trained."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from featstore.errors import SettingError, listed
from featstore.storage.records import Record
from probes.comparing.differences import Disagreements, class_differences, tag_differences
from probes.comparing.pairing import Against, pairs_by_id, pairs_by_selectors, with_label_map
from probes.comparing.runs import Pair, Runs
from probes.comparing.sides import Side, pairs_of_sides
from probes.comparing.statistics import (
    FEW_TRAIN_WORDS,
    SMALLEST_LEVEL,
    Difference,
    holm,
    randomization_p,
    trials_for,
)
from probes.defaults import EXAMPLES
from probes.parsing import Names, parse_names, whole_number
from probes.running.jobs import ALGORITHM
from probes.stored.access import GivenStore, results_in
from probes.stored.listing import Stored
from probes.stored.rows import EARLIER, spread
from probes.tasks.label_maps import GivenMap, LabelMap, given_map
from probes.wording import marks

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

NEEDS_SEEDS = (
    f"One seed on fewer than {FEW_TRAIN_WORDS:,} training words gets no marks, as it cannot show "
    "the luck of its training. Run featstore probe for both sides with --seed 0,1,2,3,4."
)

_DESCRIBING = (
    *("model", "corpus", "test_corpus", "layer", "layers", "task", "where", "selection"),
    *("missing", "label_map", "target_counts", "train_fraction", "train_word_limit"),
    *("probe", "probe_options", "metric", "pooling", "one_tag", "units", "algorithm"),
)


def compare(
    store: GivenStore = None,
    *ids: str,
    against: Against = None,
    pairs: Iterable[tuple[Side, Side]] | None = None,
    classes: GivenMap = None,
    trials: int | None = None,
    examples: int | str = EXAMPLES,
    tag: Names = None,
    **selectors: Any,
) -> pd.DataFrame:
    """What `featstore compare --json` prints. The arguments are its flags.

    Each side of `pairs` is rows of `probes.results`, or their ids, and counts as their mean. The
    second may instead be a baseline of the first: "form" or "vocabulary".
    """
    import pandas as pd

    rows = comparisons(store, ids, selectors, against, classes, trials, examples, tag, pairs)
    return pd.DataFrame(rows)


def comparisons(
    store: GivenStore,
    ids: Sequence[str],
    selectors: dict[str, Any],
    against: Against,
    classes: GivenMap,
    trials: int | None,
    examples: int | str,
    tag: Names,
    sides: Iterable[tuple[Side, Side]] | None = None,
) -> list[Record]:
    if sides is not None and (ids or against or selectors):
        raise SettingError("With pairs, give no ids, selectors or against.")
    if ids and (against or selectors):
        raise SettingError("Give either ids, or flags with --against.")
    most = None if examples == "all" else whole_number("--examples", examples, 0)
    label_map, results = (
        given_map(classes),
        results_in(store, superseded=bool(ids) or sides is not None),
    )
    if sides is not None:
        pairs = pairs_of_sides(results, sides)
    else:
        pairs = (
            pairs_by_id(results, ids) if ids else pairs_by_selectors(results, selectors, against)
        )
    known = {name for pair in pairs for name in pair.first.first.outcome.tags}
    tags = parse_names("--tag", tag, known)
    if absent := [name for name in tags if name not in known]:
        raise SettingError(f"No test word has the tag {absent[0]!r}. Choose from: {listed(known)}.")
    rows, texts = tested(pairs, trials), dict[tuple[str, int], list[str]]()
    if any(row["needs_seeds"] for row in rows):
        log.warning("%s", NEEDS_SEEDS)
    if any(
        side.facets.algorithm < ALGORITHM for pair in pairs for side in (pair.first, pair.other)
    ):
        log.warning("%s", EARLIER)
    for pair, row in zip(pairs, rows, strict=True):
        if pair.first.first.spec.is_structural:  # Its labels are positions, and no tags.
            row |= {name: [] for name in ("tags", "classes", "disagreements", "examples")}
            continue
        disagreements = Disagreements(pair, texts)
        row["tags"] = tag_differences(pair)
        row["classes"] = by_class(results, pair, label_map or pair.first.first.spec.label_map)
        row["disagreements"] = disagreements.counts()
        row["examples"] = disagreements.examples(most, tags)
    return rows


def tested(pairs: Sequence[Pair], trials: int | None) -> list[Record]:
    """The pairs are one family of tests."""
    trials = trials_for(len(pairs)) if trials is None else whole_number("--trials", trials, 1)
    tests = [_test(pair, trials) for pair in pairs]
    if any(test["trials"] for test in tests) and len(pairs) / (trials + 1) >= SMALLEST_LEVEL:
        log.warning(
            "With %d trials, no corrected p can fall below %.2g. Leave out --trials to reach %g.",
            *(trials, min(len(pairs) / (trials + 1), 1), SMALLEST_LEVEL),
        )
    return [
        {
            **_side(pair.first, ""),
            **_side(pair.other, "other_"),
            **{
                name: pair.first.row[name] for name in ("words", "test_sentences", "test_documents")
            },
            "seed_differences": pair.seed_differences,
            "sd_difference": spread(pair.seed_differences),
            **test,
            "p_holm": corrected,
            "marks": "" if test["needs_seeds"] else marks(corrected),
        }
        for pair, test, corrected in zip(pairs, tests, holm([t["p"] for t in tests]), strict=True)
    ]


def _test(pair: Pair, trials: int) -> Record:
    sides, counts, words = (pair.first, pair.other), pair.differences, pair.first.words
    trained = min(side.train_words for side in sides)
    is_alone, is_few = len(counts) == 1, trained < FEW_TRAIN_WORDS
    # Only then is the noise of training small beside that of the test words.
    is_of_words = is_alone and not is_few and trained >= words.sum()
    together = math.inf if is_of_words else min(side.train_words_together for side in sides)
    difference = Difference.of(counts / pair.scale, words, together)
    return {
        "difference": difference.value,
        **dict(zip(("difference_low", "difference_high"), difference.interval, strict=True)),
        "test": "randomization" if is_of_words else "multi-bootstrap",
        "trials": trials if is_of_words else None,
        "needs_seeds": is_alone and is_few,
        "p": randomization_p(counts[0], trials) if is_of_words else difference.p,
    }


def by_class(results: list[Stored], pair: Pair, label_map: LabelMap | None) -> list[Record]:
    if label_map is None:
        return []
    fine, coarse = (with_label_map(results, pair, each) for each in (None, label_map))
    if not (fine or coarse):
        raise SettingError(f"{pair.first} has another label map than --classes. Give only one.")
    return class_differences(fine, coarse, label_map)


def _side(side: Runs, prefix: str) -> Record:
    fields = {
        "ids": [result.id for result in side.results],
        "seeds": [result.seed for result in side.results],
        **{name: _shared(side, name) for name in _DESCRIBING},
        "accuracy": side.accuracy,
        "sd_accuracy": side.sd,
    }
    return {prefix + name: value for name, value in fields.items()}


def _shared(side: Runs, field: str) -> object:
    """None where the results of a mean differ."""
    return side.row[field] if all(row[field] == side.row[field] for row in side.rows) else None
