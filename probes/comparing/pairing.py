"""Which stored results a comparison means."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from featstore.errors import NotFoundError, SettingError, listed
from featstore.fingerprints import fingerprint
from probes.comparing.runs import Pair, Runs
from probes.defaults import TAGGER
from probes.grouping import grouped
from probes.stored.access import by_id
from probes.stored.listing import Facets, Stored
from probes.stored.selectors import (
    SELECTORS,
    Tests,
    having,
    matching,
    metadata,
    parse_selectors,
    passing,
    require_each,
    settled,
)
from probes.tasks.label_maps import LabelMap
from probes.training.settings import FLAGS

log = logging.getLogger(__name__)

Against = Mapping[str, Any] | Iterable[str] | str | None

_FOLLOWS = {"probe": ["probe_options"], "corpus": ["test_corpus"], "meta": ["model"]}
"""What may change along with what --against names."""
_OF_THE_TASK = ("corpus", "task", "where", "selection", "missing", "label_map", "one_tag")


def pairs_by_id(results: list[Stored], ids: Sequence[str]) -> list[Pair]:
    if len(ids) < 2:
        raise SettingError("Give two ids or more: the first is compared with each of the others.")
    first, *others = (Runs.of([by_id(results, each)]) for each in ids)
    # Results that are named one by one are meant, whatever their seeds.
    return [Pair.of(first, Runs({first.first.seed: other.results})) for other in others]


def pairs_by_selectors(
    results: list[Stored], selectors: Mapping[str, Any], against: Against
) -> list[Pair]:
    changes, own = _parse_against(against, results), parse_selectors(selectors)
    if changes.keys() & set(FLAGS):
        changes = {flag: selectors.get(flag) for flag in FLAGS} | changes
    changed = parse_selectors(changes)
    chosen = matching(results, own)
    if "model" in changed and "model" not in own:
        chosen = [result for result in chosen if not changed["model"](result)] or chosen
    chosen = settled(chosen, own)
    require_each(chosen, selectors)
    found = [(first, _others(results, first.facets, own, changed)) for first in _runs(chosen)]
    require_each([result for _, others in found for result in others], changes)
    pairs: dict[frozenset[Facets], Pair] = {}
    for first, others in found:
        for other in _runs(others):
            sides = frozenset([first.facets, other.facets])
            if len(sides) == 2 and sides not in pairs:
                pairs[sides] = _paired(first, other)
    if not pairs:
        raise NotFoundError("--against names the same results again. Name what differs.")
    return list(pairs.values())


def _others(results: list[Stored], first: Facets, own: Tests, changed: Tests) -> list[Stored]:
    """The results that are as the first side in all but what --against names."""
    free = {facet for name in changed for facet in _FOLLOWS.get(name, [])}
    tests = {name: having(name, [v]) for name, v in first._asdict().items() if name not in free}
    if "test_corpus" in own:
        tested = first.test_corpus or first.corpus
        tests["test_corpus"] = lambda result: result.tested.name.corpus == tested
    tests |= changed | {name: test for name, test in own.items() if name == "seed"}
    named = {name: changed[name] for name in ("model", "probe") if name in changed}
    taggers = passing(results, named | {"tagger": having("probe", [TAGGER])}) if named else []
    if taggers and not passing(results, tests):
        # A tagger has no layer, classifier or seed to match.
        results, tests = taggers, {name: t for name, t in tests.items() if name in _OF_THE_TASK}
    decided = {*tests, *named, *(["model"] if "meta" in tests else [])}
    return settled(matching(results, tests), decided)


def _paired(first: Runs, other: Runs) -> Pair:
    pair = Pair.of(first, other)
    for whole, kept in ((first, pair.first), (other, pair.other)):
        if unmatched := sorted(whole.by_seed.keys() - kept.by_seed.keys()):
            log.warning("Seeds %s of %s have no match, and are left out.", listed(unmatched), whole)
    return pair


def _runs(results: list[Stored]) -> list[Runs]:
    return [Runs.of(group) for group in grouped(results, lambda result: result.facets)]


def _parse_against(against: Against, results: list[Stored]) -> dict[str, Any]:
    if not against:
        raise SettingError("Say what differs, as in --against layer=1 or --against model=NAME.")
    if isinstance(against, Mapping):
        given = list(against.items())
    else:
        texts = [against] if isinstance(against, str) else against
        given = [(text.partition("=")[0].strip(), text.partition("=")[2]) for text in texts]
    changes: dict[str, Any] = {}
    for key, value in given:
        name = {"layer": "layers"}.get(key, key.replace("-", "_"))
        if name == "seed":
            raise SettingError("Seeds are matched and averaged. To compare two, give their ids.")
        if name not in SELECTORS and value != "" and any(key in metadata(r) for r in results):
            wanted = value if isinstance(value, list | tuple) else [value]
            changes.setdefault("meta", []).extend(f"{key}={each}" for each in wanted)
        elif name not in SELECTORS or name in changes or value == "":
            raise SettingError(
                f"Cannot read --against for {key!r}. Give NAME=VALUE once for each flag or meta "
                "key that differs, as in layer=1, layer=0-3, model=bert or probe=mlp."
            )
        else:
            changes[name] = value
    return changes


def with_label_map(results: list[Stored], pair: Pair, label_map: LabelMap | None) -> Pair | None:
    """The same two sides and seeds, with that map or with none. None if one is not stored."""
    wanted, sides = label_map and fingerprint(label_map.classes), []
    for side in (pair.first, pair.other):
        if side.facets.label_map == wanted:  # Also a baseline, which is not stored.
            sides.append(side)
            continue
        keys = {(each.facets._replace(label_map=wanted), each.seed) for each in side.results}
        found = [each for each in results if (each.facets, each.seed) in keys]
        if len(found) < len(keys):
            return None
        sides.append(Runs.of(found))
    return Pair(*sides)
