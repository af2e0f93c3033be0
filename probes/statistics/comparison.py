"""Compare: whether stored results differ, and where: by tag, by class and word by word."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from featstore.errors import SettingError, listed
from featstore.results.metrics import TagCounts, right_words
from featstore.storage.records import Record
from featstore.wording import whole_number
from probes.parsing import Names, parse_names
from probes.running.jobs import ALGORITHM
from probes.spec import EXAMPLES
from probes.statistics.pairing import (
    Against,
    Side,
    pairs_by_id,
    pairs_by_selectors,
    pairs_of_sides,
    with_label_map,
)
from probes.statistics.runs import Pair, Runs
from probes.statistics.significance import (
    NEEDS_SEEDS,
    tested,
)
from probes.stored.access import GivenStore, results_in
from probes.stored.listing import StoredResult
from probes.stored.rows import EARLIER
from probes.tasks.label_maps import GivenMap, LabelMap, parse_label_map
from probes.tasks.labels import NO_LABEL_CLASS

if TYPE_CHECKING:
    import pandas as pd


log = logging.getLogger(__name__)

SIDES = ("first", "other", "neither")

Contexts = dict[tuple[str, int], tuple[list[str], int]]
"""By entry and row: the forms of its sentence, and its place among them."""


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
    """Test whether stored results differ, and give a row for each comparison.

    The arguments are the flags of `featstore compare`, and the columns are those of its `--json`.

    Each side of `pairs` is rows of `probes.results`, or their ids, and counts as their mean. The
    second may instead be a baseline of the first: "form", "vocabulary", "majority", "length" or
    "bag_of_words".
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
    label_map = parse_label_map("--classes", classes)
    results = results_in(store, superseded=bool(ids) or sides is not None)
    if sides is not None:
        pairs = pairs_of_sides(results, sides)
    elif ids:
        pairs = pairs_by_id(results, ids)
    else:
        pairs = pairs_by_selectors(results, selectors, against)
    known = {name for pair in pairs for name in pair.first.first.outcome.tags}
    tags = parse_names("--tag", tag, known)
    if absent := [name for name in tags if name not in known]:
        raise SettingError(f"No test word has the tag {absent[0]!r}. Choose from: {listed(known)}.")
    rows, texts = tested(pairs, trials), Contexts()
    if any(row["needs_seeds"] for row in rows):
        log.warning("%s", NEEDS_SEEDS)
    if any(
        side.facets.algorithm < ALGORITHM for pair in pairs for side in (pair.first, pair.other)
    ):
        log.warning("%s", EARLIER)
    for pair, row in zip(pairs, rows, strict=True):
        if pair.first.first.spec.is_structural or pair.first.first.spec.has_numbers:  # No tags.
            row |= {name: [] for name in ("tags", "classes", "disagreements", "examples")}
            continue
        disagreements = Disagreements(pair, texts)
        row["tags"] = tag_differences(pair)
        row["classes"] = by_class(results, pair, label_map or pair.first.first.spec.label_map)
        row["disagreements"] = disagreements.counts()
        row["examples"] = disagreements.examples(most, tags)
    return rows


def by_class(results: list[StoredResult], pair: Pair, label_map: LabelMap | None) -> list[Record]:
    if label_map is None:
        return []
    fine, coarse = (with_label_map(results, pair, each) for each in (None, label_map))
    if not (fine or coarse):
        raise SettingError(f"{pair.first} has another label map than --classes. Give only one.")
    return class_differences(fine, coarse, label_map)


def tag_differences(pair: Pair) -> list[Record]:
    """For each gold tag, the commonest first. F1 is averaged over the seeds."""
    return [
        {"tag": tag, "words": counts.gold, **_f1s(pair, [tag], "")}
        for tag, counts in pair.first.first.outcome.tags.items()
        if counts.gold
    ]


def class_differences(fine: Pair | None, coarse: Pair | None, label_map: LabelMap) -> list[Record]:
    """Belinkov et al.'s Figure 3: each class predicted directly, and pooled from its fine tags."""
    members: dict[str, set[str]] = {}
    words: Counter[str] = Counter()
    if fine:
        classes = {NO_LABEL_CLASS: NO_LABEL_CLASS} | label_map.classes
        tags = {
            t for side in (fine.first, fine.other) for r in side.results for t in r.outcome.tags
        }
        label_map.require(tags - {NO_LABEL_CLASS}, str(fine.first))
        for tag in tags:
            members.setdefault(classes[tag], set()).add(tag)
        for tag, counts in fine.first.first.outcome.tags.items():
            words[classes[tag]] += counts.gold
    elif coarse:
        words.update({tag: counts.gold for tag, counts in coarse.first.first.outcome.tags.items()})
    return [
        {
            "class": name,
            "words": count,
            **_f1s(coarse, [name], "direct_"),
            **_f1s(fine, members.get(name, ()), "fine_"),
        }
        for name, count in words.most_common()
        if count
    ]


def _f1s(pair: Pair | None, tags: Collection[str], prefix: str) -> Record:
    def pooled(result: StoredResult) -> float:
        counts = result.outcome.tags
        return TagCounts.pooled(counts[tag] for tag in tags if tag in counts).f1

    def mean(side: Runs) -> float:
        return side.mean_of(pooled)

    names = [prefix + name for name in ("f1", "other_f1", "difference")]
    if pair is None:
        return dict.fromkeys(names)
    first, other = mean(pair.first), mean(pair.other)
    return dict(zip(names, (first, other, first - other), strict=True))


class Disagreements:
    """The test words that two results tag differently. Each side is that of its lowest seed."""

    def __init__(self, pair: Pair, texts: Contexts) -> None:
        """`texts` keeps the sentences that have been read, for other pairs."""
        self._entry, self._texts = pair.first.first.tested, texts
        first, other = (side.first.predictions() for side in (pair.first, pair.other))
        sides = np.select([right_words(first), right_words(other)], SIDES[:2], SIDES[2])
        table = first.append_column("other", other["predicted"]).append_column("right", [sides])
        differing = table.filter(pc.not_equal(table["predicted"], table["other"]))
        self._words = differing.to_pydict()
        self._kinds = list(zip(self._words["label"], self._words["right"], strict=True))

    def counts(self) -> list[Record]:
        """By gold tag and by which side is right, the tags with the most first."""
        counts, tags = Counter(self._kinds), Counter(self._words["label"])
        return [
            {"tag": tag, **{f"{side}_right": counts[tag, side] for side in SIDES}}
            for tag, _ in tags.most_common()
        ]

    def examples(self, most: int | None, tags: Collection[str] = ()) -> list[Record]:
        """The first `most` of each tag and side in the test split, in the order of `counts`."""
        places: dict[tuple[str, str], list[int]] = {}
        for place, kind in enumerate(self._kinds):
            places.setdefault(kind, []).append(place)
        chosen = [
            place
            for tag, _ in Counter(self._words["label"]).most_common()
            if not tags or tag in tags
            for side in SIDES
            for place in places.get((tag, side), [])[:most]
        ]
        rows = np.array([self._words["row"][place] for place in chosen], np.int64)
        table, keys = self._entry.table, [(self._entry.id, row) for row in rows.tolist()]
        if unread := [key for key in keys if key not in self._texts]:
            found = table.in_context(np.array([row for _, row in unread]))
            self._texts.update(zip(unread, found, strict=True))
        return [
            {
                "tag": self._words["label"][place],
                "right": self._words["right"][place],
                "predicted": self._words["predicted"][place],
                "other_predicted": self._words["other"][place],
                "sentence": number,
                "position": self._texts[key][1],
                "words": self._texts[key][0],
            }
            for place, key, number in zip(
                chosen, keys, table.sentence_numbers(rows).tolist(), strict=True
            )
        ]
