"""Where two results differ: by tag, by coarse class, and word by word."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from featstore.results.metrics import TagCounts, right_words
from featstore.storage.records import Record
from probes.comparing.runs import Pair, Runs
from probes.stored.listing import Stored
from probes.tasks.label_maps import LabelMap
from probes.tasks.labelling import NO_LABEL_CLASS

SIDES = ("first", "other", "neither")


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
    def pooled(result: Stored) -> float:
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

    def __init__(self, pair: Pair, texts: dict[tuple[str, int], list[str]]) -> None:
        """`texts` keeps the sentences that have been read, for other pairs."""
        self._corpus, self._texts = pair.first.first.tested.corpus, texts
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
        numbers, corpus = self._corpus.sentence_numbers(rows), self._corpus.record.words_id
        if unread := sorted({n for n in numbers.tolist() if (corpus, n) not in self._texts}):
            for sentence in self._corpus.sentences(np.array(unread)):
                self._texts[corpus, sentence.number] = sentence.forms
        positions = rows - self._corpus.boundaries[numbers]
        return [
            {
                "tag": self._words["label"][place],
                "right": self._words["right"][place],
                "predicted": self._words["predicted"][place],
                "other_predicted": self._words["other"][place],
                "sentence": number,
                "position": position,
                "words": self._texts[corpus, number],
            }
            for place, number, position in zip(
                chosen, numbers.tolist(), positions.tolist(), strict=True
            )
        ]
