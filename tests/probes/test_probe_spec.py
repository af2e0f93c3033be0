import pickle
from inspect import signature

import pytest

import probes
from probes.commands import probe
from probes.estimators.hyperparameters import EstimatorSpec
from probes.running import runner
from probes.spec import ProbeSpec
from probes.tasks.spec import TaskSpec
from probing_support import plant

SETTINGS = {name for spec in (ProbeSpec, TaskSpec, EstimatorSpec) for name in spec.flag_names()}
CHANGED = {
    **{"layers": 1, "task": "upos", "test_corpus": "c", "train_fraction": 0.5, "seed": 2},
    **{"probe": "mlp", "control": True, "mdl": True, "untrained": "u", "skipgram": "s"},
    **{"word2tag": "w", "memory": 5, "device": "cpu", "metric": "macro_f1", "where": "a=b"},
    **{"missing": "class", "label_map": {"a": "b"}, "one_tag": "a", "pooling": "max"},
    **{"units": 3, "train_words": 9, "hidden": 4, "dropout": 0.1, "epochs": 2, "batch_size": 3},
    **{"learning_rate": 0.2, "weight_decay": 0.3, "l1": 0.4, "standardize": False},
    "group": "g",
}


def test_the_flags_and_the_keywords_are_the_settings():
    flags = {option.name for option in probe.params if option.expose_value}
    own = {"model", "corpus", "rows", "site", "details", "out", "workers", "scheduler", "results"}
    own |= {"store", "as_json"}
    assert (
        flags - own == SETTINGS == signature(probes.run).parameters.keys() - {"features", "client"}
    )


@pytest.mark.parametrize(
    "given", [{}, CHANGED, {"task": "word@1", "target_counts": "2-3", "cv": 3, "by_head": True}]
)
def test_each_keyword_reaches_its_setting(given, monkeypatch):
    specs = []
    monkeypatch.setattr(runner, "sweep", lambda _, __, spec, ___: specs.append(spec))
    probes.run(plant("m"), **given)
    (spec,) = specs
    parts = (spec, spec.task_settings, spec.estimator_settings)
    assert {name for part in parts for name in part.changed()} == given.keys()
    assert spec == ProbeSpec.parse(**given) == pickle.loads(pickle.dumps(spec))
    assert SETTINGS - CHANGED.keys() == {"target_counts", "cv", "by_head"}


def test_a_task_comes_back_from_its_key():
    task = ProbeSpec.parse(**CHANGED).task_settings
    assert TaskSpec.from_key(task.key()) == task
    assert TaskSpec(task="upos").key() == {"task": "upos"}
