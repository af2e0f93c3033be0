"""The settings of `probe`. `compare`, `report` and `neurons` take theirs from here too."""

from dataclasses import dataclass, field, replace
from typing import Any

from featstore.compute.devices import check_device, device_setting
from featstore.errors import SettingError
from featstore.spec import Spec, setting
from featstore.wording import parse_size
from probes.estimators.hyperparameters import EstimatorSpec
from probes.parsing import (
    Layers,
    Names,
    parse_fractions,
    parse_layer_sets,
    parse_seeds,
)
from probes.tasks.spec import TaskSpec, parse_tasks, shift_of

TWIN = "{model}-untrained"
TAGGER = "word2tag"
"""What stands as the probe of a tagger's own result."""
DEFAULT_MEMORY = "2GB"
RANKINGS = ("weights", "means")
SHOWN_UNITS = 10
EXAMPLES = 2
BASELINES = {"form": "baseline"} | {
    name: f"{name}_baseline" for name in ("vocabulary", "majority", "length", "bag_of_words")
}
"""The field of each. The first two are the most frequent tag, by what tells words apart."""


def parse_memory(flag: str, given: int | str) -> int:
    return parse_size(given, "an amount of memory")


def _parse_probe(flag: str, given: Any) -> Any:
    from probes.estimators.scikit import ScikitLearn  # --help does without NumPy.

    return given if isinstance(given, str) else ScikitLearn.of(given)


@dataclass(frozen=True, kw_only=True)
class ProbeSpec(Spec):
    """A sweep: a probe for each layer, task, training fraction, test corpus and seed."""

    layers: tuple[Layers, ...] | None = setting(
        None,
        "4, 0-4, 0,2, all, or best by dev; 1+2 concatenates.",
        flags=["--layer", "--layers"],
        shown="all",
        parse=parse_layer_sets,
    )
    """None is all, and () the best of all."""
    task: tuple[str, ...] = setting(
        (),
        "Label columns; lat+lon for numbers together; word@-2; arc, distance or depth.",
        metavar="NAMES",
        shown="upos, else the only column",
        parse=parse_tasks,
    )
    test_corpus: Names = setting(None, "Score on these corpora's test words.", metavar="NAMES")
    task_settings: TaskSpec = field(default_factory=TaskSpec)
    train_fraction: tuple[float, ...] = setting(
        (1.0,),
        "Of the sentences, as in 0.01,0.1,1.",
        metavar="SHARES",
        shown="1",
        parse=parse_fractions,
    )
    seed: tuple[int, ...] = setting(
        (0,), "One, or as in 0,1,2.", metavar="SEEDS", shown="0", parse=parse_seeds
    )
    probe: Any = setting(
        "linear",
        "linear, mlp, ridge, mean-diff, attention, mix, elastic, structural, belinkov2017 or "
        "zhang2018.",
        metavar="NAME",
        parse=_parse_probe,
    )
    """A name, or an `Estimator`."""
    estimator_settings: EstimatorSpec = field(default_factory=EstimatorSpec)
    by_head: bool = setting(False, "Probe each attention head alone. It needs --site heads.")
    control: bool = setting(False, "Also train on a control task, for selectivity.")
    mdl: bool = setting(False, "Also measure the online code length.")
    untrained: str | None = setting(
        None,
        f"Also probe the untrained twin.  [default NAME: {TWIN}]",
        metavar="[NAME]",
        is_flag=False,
        flag_value=TWIN,
        parse=lambda _, given: TWIN if given is True else given or None,
    )
    skipgram: str | None = setting(None, "Also probe these embeddings.", metavar="NAME")
    word2tag: Names = setting(None, "Also show these taggers' stored accuracy.", metavar="NAMES")
    memory: int = setting(
        parse_memory("", DEFAULT_MEMORY),
        "For keeping features between epochs. It never changes a result.",
        metavar="SIZE",
        type=str,
        shown=DEFAULT_MEMORY,
        parse=parse_memory,
    )
    device: str = device_setting()

    def __post_init__(self) -> None:
        from probes.estimators.builtin import estimator_for  # --help does without NumPy.

        super().__post_init__()
        check_device(self.device)
        has_targets = any(shift_of(task) is not None for task in self.task)
        if "target_counts" in self.task_settings.changed() and not has_targets:
            raise SettingError("--target-counts is for word identity, as in --task word@-2.")
        if self.by_head and self.task_settings.units:
            raise SettingError("--by-head chooses the units itself. Leave out --units.")
        if self.mdl and self.task_settings.cv:
            raise SettingError("--mdl codes the labels of one training split. Leave out --cv.")
        for task in self.task:  # Each refuses what does not fit it.
            replace(self.task_settings, task=task, control=self.control)
        if not {"distance", "depth"}.issuperset(self.task or [""]):
            estimator_for(self.probe, self.estimator_settings)  # Likewise.


SELECTORS = (
    *("layers", "task", "test_corpus", *TaskSpec.flag_names()),
    *("train_fraction", "seed", "probe", *EstimatorSpec.flag_names()),
)
"""The settings that tell stored results apart."""
