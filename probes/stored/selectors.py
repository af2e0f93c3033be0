"""Chooses among stored results by the flags that made them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from featstore.errors import NotFoundError, SettingError, listed, require_choice
from featstore.fingerprints import fingerprint
from featstore.layers import format_layers
from featstore.meta import parse_meta
from featstore.storage.records import Record
from probes.defaults import MISSING
from probes.parsing import (
    layers_text,
    parse_fractions,
    parse_layer_sets,
    parse_names,
    parse_seeds,
    parse_units,
    split_list,
    whole_number,
)
from probes.running.entries import encoder_facts
from probes.stored.listing import Facets, Stored
from probes.tasks.label_maps import given_map
from probes.tasks.spec import parse_target_counts, task_name
from probes.tasks.where import parse_where, where_text
from probes.training.settings import FLAGS, PROBES, checked_flags, probe_settings

Test = Callable[[Stored], bool]
Tests = dict[str, Test]
"""By the facet that each looks at."""

SELECTORS = (
    *("layers", "model", "corpus", "test_corpus", "task", "where", "missing", "label_map"),
    *("target_counts", "train_fraction", "train_words", "seed", "probe", *FLAGS, "meta"),
    *("pooling", "units", "one_tag"),
)
NONE = "none"
"""As the value of where, label_map or train_words: the results without one."""

_ALLOWED: dict[str, Callable[[Any], Iterable[object]]] = {
    "task": lambda given: map(task_name, parse_names("--task", given)),
    "where": lambda given: [where_text(parse_where(given)) or None],
    "missing": lambda given: [given],
    "label_map": lambda given: [fingerprint(each.classes) for each in [given_map(given)] if each],
    "target_counts": lambda given: [parse_target_counts(given)],
    "train_fraction": parse_fractions,
    "train_words": lambda given: [whole_number("--train-words", given, 1)],
    "pooling": lambda given: parse_names("--pooling", given),
    "one_tag": lambda given: [given],
    "units": lambda given: [parse_units("--units", given)],
    "probe": lambda given: parse_names("--probe", given),
}


def parse_selectors(selectors: Mapping[str, Any]) -> Tests:
    given = {name: value for name, value in selectors.items() if value is not None}
    if "layer" in given:
        given["layers"] = given.pop("layer")
    if unknown := [name for name in given if name not in SELECTORS]:
        raise SettingError(f"Results have no {unknown[0]!r}. Choose by: {listed(SELECTORS)}.")
    require_choice("--missing", given.get("missing", MISSING[0]), MISSING)
    tests: Tests = {}
    for name, value in given.items():
        if name in ("where", "label_map", "train_words", "units", "one_tag") and _is_none(value):
            tests[name] = having(name, [None])
        elif name in _ALLOWED:
            tests[name] = having(name, _ALLOWED[name](value))
        elif name in ("model", "corpus", "test_corpus"):
            tests[name] = _named(name, value)
    if "layers" in given:
        layers = parse_layer_sets(given["layers"])
        tests["layers"] = (
            having("layers", layers) if layers else lambda r: len(r.facets.layers) == 1
        )
    if "seed" in given:
        seeds = parse_seeds(given["seed"])
        tests["seed"] = lambda result: result.seed in seeds
    if flags := checked_flags(given):
        tests["probe_options"] = lambda result: _made_with(result, flags)
    if "meta" in given:
        tests["meta"] = _with_meta(given["meta"])
    return tests


def _is_none(value: object) -> bool:
    return isinstance(value, str | tuple) and value in (NONE, (NONE,))


def having(facet: str, values: Iterable[object]) -> Test:
    allowed = set(values)
    return lambda result: getattr(result.facets, facet) in allowed


def _named(facet: str, given: Any) -> Test:
    names = {*parse_names(f"--{facet}", given), *([given] if isinstance(given, str) else [])}
    if names == {"all"}:
        return lambda _: True
    return lambda result: (getattr(result.facets, facet) or result.facets.corpus) in names


def _made_with(result: Stored, flags: dict[str, Any]) -> bool:
    key = result.saved["key"]
    try:
        return key["probe"] in PROBES and (
            probe_settings(key["probe"], flags).record() == key["settings"]
        )
    except SettingError:  # These flags do not go with its probe.
        return False


def metadata(result: Stored) -> Record:
    """The user's meta and the model's scores, over what the entry says of its encoder."""
    return encoder_facts(result.entry) | result.entry.name.columns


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


def passing(results: list[Stored], tests: Tests) -> list[Stored]:
    return [result for result in results if all(test(result) for test in tests.values())]


def matching(results: list[Stored], tests: Tests) -> list[Stored]:
    """At least one. The error names the first flag that leaves none."""
    if not results:
        raise NotFoundError("The store holds no results. Make some with featstore probe.")
    for name in sorted(tests, key=[*Facets._fields, "seed", "meta"].index):
        if not (kept := list(filter(tests[name], results))):
            raise NotFoundError(
                f"No stored result has this {_flag(name)}. Those that match so far have: "
                f"{_choices(results, name)}. Nothing is trained here: run featstore probe first."
            )
        results = kept
    return results


def require_each(results: list[Stored], selectors: Mapping[str, Any]) -> None:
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


def _items(name: str, value: Any, results: list[Stored]) -> list[Any]:
    if value is None or (isinstance(value, str) and value == "all"):
        return []
    if name in ("model", "corpus", "test_corpus"):
        known = {each for r in results for each in (*r.facets[:2], r.tested.name.corpus)}
        return parse_names(name, value, known)
    if name in ("task", "probe"):
        return parse_names(name, value)
    lists = {"layers": parse_layer_sets, "seed": parse_seeds, "train_fraction": parse_fractions}
    return list(lists[name](value) or []) if name in lists else []


def settled(results: list[Stored], given: Collection[str]) -> list[Stored]:
    """A flag that is not given has its default, or else the only value that is stored."""
    for name in ("model", "corpus", "task", "probe", *Facets._fields):
        if name in given or name == "layers":
            continue
        values = {getattr(result.facets, name) for result in results}
        if name in Facets._field_defaults and Facets._field_defaults[name] in values:
            results = list(filter(having(name, [Facets._field_defaults[name]]), results))
        elif len(values) > 1:
            raise NotFoundError(
                f"Stored results differ in their {_flag(name)}: {_choices(results, name)}. "
                "Choose one, or name the results by their ids."
            )
    return results


def _flag(name: str) -> str:
    special = {"layers": "--layer", "probe_options": "classifier flags", "selection": "selection"}
    special["algorithm"] = "version of the probe's algorithm"
    return special.get(name, "--" + name.replace("_", "-"))


def _choices(results: list[Stored], name: str) -> str:
    def shown(result: Stored) -> object:
        if name == "meta":
            return " ".join(f"{k}={v}" for k, v in result.entry.name.meta.items()) or NONE
        if name == "label_map":
            return result.spec.label_map.name if result.spec.label_map else NONE
        if name == "layers":
            return layers_text(result.facets.layers) or NONE
        if name == "units":
            return format_layers(result.facets.units or ())
        if name == "test_corpus":
            return result.tested.name.corpus
        return result.seed if name == "seed" else getattr(result.facets, name) or NONE

    return listed(dict.fromkeys(map(shown, results)))
