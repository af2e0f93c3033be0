"""Chooses among stored results by the flags that made them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from featstore.errors import NotFoundError, SettingError, listed
from featstore.spec import flag_of
from featstore.storage.options import parse_meta
from featstore.storage.records import Record
from probes.estimators.builtin import estimator_for
from probes.estimators.hyperparameters import EstimatorSpec
from probes.parsing import (
    layers_text,
    parse_fractions,
    parse_layer_sets,
    parse_names,
    parse_seeds,
    split_list,
)
from probes.running.entries import encoder_metadata
from probes.spec import SELECTORS
from probes.stored.listing import FACETS, PLAIN, StoredResult
from probes.tasks.spec import TaskSpec, parse_tasks

Test = Callable[[StoredResult], bool]
Tests = dict[str, Test]
"""By the facet that each looks at."""

CHOSEN_BY = ("model", "corpus", "rows", "site", *SELECTORS, "meta")
NONE = "none"
"""As the value of a setting that a probe can go without: the results without it."""

_LISTS: dict[str, Callable[[str, Any], Iterable[Any] | None]] = {
    "layers": parse_layer_sets,
    "task": parse_tasks,
    "train_fraction": parse_fractions,
    "seed": parse_seeds,
    "probe": parse_names,
    "rows": parse_names,
    "site": parse_names,
}
"""The selectors of which each item must be found."""
_NAMED = ("model", "corpus", "test_corpus")


def parse_selectors(selectors: Mapping[str, Any]) -> Tests:
    given = {name: value for name, value in selectors.items() if value is not None}
    if "layer" in given:
        given["layers"] = given.pop("layer")
    if unknown := [name for name in given if name not in CHOSEN_BY]:
        raise SettingError(f"Results have no {unknown[0]!r}. Choose by: {listed(CHOSEN_BY)}.")
    settings = EstimatorSpec.parse(**{n: given.pop(n, None) for n in EstimatorSpec.flag_names()})
    tests = {name: _test(name, value) for name, value in given.items()}
    if settings.changed():
        tests["probe_options"] = lambda result: _made_with(result, settings)
    return tests


def _test(name: str, given: Any) -> Test:
    if name == "meta":
        return _with_meta(given)
    if name == "metric":  # As its column has it, which for trees is none that a flag gives.
        names = parse_names("--metric", given)
        return lambda result: result.metric.name in names
    if name in _NAMED:
        return _named(name, given)
    if name in _LISTS:
        values = _LISTS[name](flag_of(name), given)
        if values == ():
            return is_best
        return having(name, values) if values else lambda result: len(result.facets.layers) == 1
    if not PLAIN[name] and isinstance(given, str | tuple) and given in (NONE, (NONE,)):
        return having(name, [PLAIN[name]])
    several = parse_names(flag_of(name), given) if name in ("pooling", "group") else [given]
    return having(name, [getattr(TaskSpec.parse(**{name: each}), name) for each in several])


def is_best(result: StoredResult) -> bool:
    return result.is_best


def having(facet: str, values: Iterable[object]) -> Test:
    allowed = set(values)
    return lambda result: (result.seed if facet == "seed" else result.by_name[facet]) in allowed


def _named(facet: str, given: Any) -> Test:
    names = {*parse_names(f"--{facet}", given), *([given] if isinstance(given, str) else [])}
    if names == {"all"}:
        return lambda _: True
    return lambda result: (getattr(result.facets, facet) or result.facets.corpus) in names


def _made_with(result: StoredResult, settings: EstimatorSpec) -> bool:
    key = result.saved["key"]
    try:
        return bool(estimator_for(key["probe"], settings).key() == key["settings"])
    except SettingError:  # These flags do not go with its probe.
        return False


def metadata(result: StoredResult) -> Record:
    """The user's meta and the model's scores, over what the entry says of its encoder."""
    return encoder_metadata(result.entry) | result.entry.name.columns


def _with_meta(given: Mapping[str, Any] | Iterable[str] | str) -> Test:
    wanted: dict[str, list[Any]] = {}
    if isinstance(given, Mapping):
        for key, value in given.items():
            several = isinstance(value, Iterable) and not isinstance(value, str)
            wanted[key] = list(value) if several else [value]
    else:
        for pair in [given] if isinstance(given, str) else given:
            (key,) = parse_meta([pair])
            texts = split_list(pair.partition("=")[2])
            numbers = [parse_meta([f"{key}={text}"])[key] for text in texts]
            truths = [text.lower() == "true" for text in texts if text.lower() in ("true", "false")]
            wanted[key] = [*wanted.get(key, []), *texts, *numbers, *truths]
    return lambda result: all(metadata(result).get(key) in wanted[key] for key in wanted)


def passing(results: list[StoredResult], tests: Tests) -> list[StoredResult]:
    return [result for result in results if all(test(result) for test in tests.values())]


def matching(results: list[StoredResult], tests: Tests) -> list[StoredResult]:
    """At least one. The error names the first flag that leaves none."""
    if not results:
        raise NotFoundError("The store holds no results. Make some with featstore probe.")
    for name in sorted(tests, key=[*FACETS, "seed", "meta"].index):
        if not (kept := list(filter(tests[name], results))):
            raise NotFoundError(
                f"No stored result has this {_flag(name)}. Those that match so far have: "
                f"{_choices(results, name)}. Nothing is trained here: run featstore probe first."
            )
        results = kept
    return results


def require_each(results: list[StoredResult], selectors: Mapping[str, Any]) -> None:
    """A list that silently lost an item would also shrink a family of tests."""
    for given, value in selectors.items():
        name = "layers" if given == "layer" else given
        for item in _items(name, value, results):
            if not any(map(parse_selectors({name: [item]})[name], results)):
                shown = layers_text(item) if name == "layers" else item
                raise NotFoundError(
                    f"No stored result has {_flag(name)} {shown} and fits the rest. Those that do "
                    f"have: {_choices(results, name)}. Probe it first, or leave it out."
                )


def _items(name: str, value: Any, results: list[StoredResult]) -> Iterable[Any]:
    if value is None or (isinstance(value, str) and value == "all"):
        return []
    if name in _NAMED:
        known = {each for r in results for each in (*r.facets[:2], r.tested.name.corpus)}
        return parse_names(name, value, known)
    return (name in _LISTS and _LISTS[name](flag_of(name), value)) or []


def settled(results: list[StoredResult], given: Collection[str]) -> list[StoredResult]:
    """A flag that is not given has its default, or else the only value that is stored."""
    for name in dict.fromkeys(["model", "corpus", "rows", "site", "task", "probe", *FACETS]):
        if name in (*given, "layers"):
            continue
        values = {result.by_name[name] for result in results}
        if PLAIN[name] in values:
            results = list(filter(having(name, [PLAIN[name]]), results))
        elif len(values) > 1:
            raise NotFoundError(
                f"Stored results differ in their {_flag(name)}: {_choices(results, name)}. "
                "Choose one, or name the results by their ids."
            )
    return results


def _flag(name: str) -> str:
    special = {"layers": "--layer", "probe_options": "classifier flags", "selection": "selection"}
    special["algorithm"] = "version of the probe's algorithm"
    return special.get(name, flag_of(name))


def _choices(results: list[StoredResult], name: str) -> str:
    def shown(result: StoredResult) -> object:
        cells = {
            "meta": " ".join(f"{k}={v}" for k, v in result.entry.name.meta.items()),
            "layers": layers_text(result.facets.layers),
            "test_corpus": result.tested.name.corpus,
            "metric": result.metric.name,
            "seed": str(result.seed),
        }
        return (result.by_name | result.spec.cells() | cells)[name] or NONE

    return listed(dict.fromkeys(map(shown, results)))
