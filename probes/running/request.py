"""The arguments of `probe`, checked before any work starts."""

from dataclasses import dataclass, replace
from typing import Any

from featstore.compute.cluster import Cluster
from featstore.compute.devices import check_device
from featstore.errors import SettingError, require_choice
from featstore.wording import parse_size
from probes.defaults import MISSING, POOLINGS, TWIN
from probes.parsing import (
    Layers,
    Names,
    parse_fractions,
    parse_layer_sets,
    parse_names,
    parse_seeds,
    parse_units,
    whole_number,
)
from probes.tasks.label_maps import given_map
from probes.tasks.spec import TaskSpec, parse_target_counts, shift_of, task_name
from probes.tasks.where import parse_where
from probes.training.settings import checked_flags, probe_settings


@dataclass(frozen=True)
class Request:
    layers: list[Layers] | None
    tasks: list[str]
    """Empty for each corpus's default task."""
    template: TaskSpec
    """All of a task but its name and its training fraction."""
    fractions: list[float]
    probe: str
    flags: dict[str, Any]
    """Those that change the classifier."""
    seeds: list[int]
    control: bool
    mdl: bool
    test_corpora: Names
    untrained: str | None
    skipgram: str | None
    word2tag: Names
    memory: int
    device: str
    cluster: Cluster | None

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "Request":
        """`given` has the arguments of `probes.run`."""
        check_device(given["device"])
        require_choice("--missing", given["missing"], MISSING)
        if given["pooling"] is not None:
            require_choice("--pooling", given["pooling"], POOLINGS)
        tasks = [task_name(name) for name in parse_names("--task", given["task"])]
        limit, counts = given["train_words"], given["target_counts"]
        if counts is not None and all(shift_of(task) is None for task in tasks):
            raise SettingError("--target-counts is for word identity, as in --task word@-2.")
        template = TaskSpec(
            "",
            where=parse_where(given["where"]),
            missing=given["missing"],
            label_map=given_map(given["label_map"]),
            target_counts=TaskSpec.target_counts if counts is None else parse_target_counts(counts),
            train_words=None if limit is None else whole_number("--train-words", limit, 1),
            pooling=given["pooling"],
            one_tag=given["one_tag"],
            units=None if given["units"] is None else parse_units("--units", given["units"]),
        )
        for name in tasks:
            replace(template, name=name, control=given["control"])  # It refuses what does not fit.
        flags = checked_flags(given)
        if not {"distance", "depth"}.issuperset(tasks or [""]):
            probe_settings(given["probe"], flags)  # Likewise.
        return cls(
            layers=parse_layer_sets(given["layers"]),
            tasks=list(dict.fromkeys(tasks)),
            template=template,
            fractions=parse_fractions(given["train_fraction"]),
            flags=flags,
            seeds=parse_seeds(given["seed"]),
            test_corpora=given["test_corpus"],
            untrained=TWIN if given["untrained"] is True else given["untrained"] or None,
            memory=parse_size(given["memory"], "an amount of memory"),
            cluster=Cluster.of(given["client"]),
            **{k: given[k] for k in ("probe", "control", "mdl", "skipgram", "word2tag", "device")},
        )
