import pickle
from dataclasses import fields
from inspect import signature

import pytest

import encoders
from encoders.building import build as building
from encoders.commands import build as command
from encoders.models.protocol import ModelOptions
from encoders.spec import BuildSpec
from featstore.spec import Spec

NOT_SETTINGS = {"store", "client", "dry_run", "workers", "scheduler", "as_json"}
CHANGED = {
    **{"model": "m", "corpus": "c", "train": "a", "dev": "b", "test": "t", "labels": "l"},
    **{"columns": ("form", "x"), "corpus_format": "csv", "encoding": "gbk", "header": True},
    **{"text_column": ("x",), "split_column": "y", "layers": [2], "model_name": "n"},
    **{"pooling": "last", "input": "text", "context": "document", "precision": "bf16"},
    **{"window": 9, "bos": True, "language": "de", "tokenizer": "k", "revision": "r"},
    **{"untrained": True, "seed": 3, "trust_remote_code": True, "device": "cpu"},
    **{"corpus_name": "o", "format": "zarr", "dtype": "float32", "meta": {"a": 1}},
    **{"rows": "token", "template": "{x}", "chat": True, "system": "s", "span": ("p",)},
    **{"role": "user", "keep": "last", "overwrite": True, "site": ("mlp",)},
    **{"steer": "abc", "scale": (2.0,), "toward": "x", "fit_corpus": "f"},
    **{"edit_layer": 1, "edit_site": "heads"},
}
EXCLUDED_BY_THOSE = [
    {"erase": "x", "weights": "saved"},
    {"ablate": "abcdef", "top": 2},
    {"source": "s", "site": ("decoder",)},
]
FOR_SCORING = {"predicts", "edited"}


def settings_of(spec):
    found = {}
    for each in (f for f in fields(spec) if f.metadata or getattr(spec, f.name) is not None):
        value = getattr(spec, each.name)
        found |= settings_of(value) if isinstance(value, Spec) else {each.name: value}
    return found


def test_the_flags_are_the_settings():
    flags = {option.name for option in command.params if option.expose_value}
    assert flags - NOT_SETTINGS == settings_of(BuildSpec()).keys() - FOR_SCORING


def test_each_keyword_reaches_its_setting(monkeypatch):
    monkeypatch.setattr(building, "run_build", lambda spec, *_: spec)
    function = encoders.build
    assert signature(function).parameters.keys() - NOT_SETTINGS == set(CHANGED).union(
        *EXCLUDED_BY_THOSE
    )
    assert function("store", None) == BuildSpec()
    for given in (CHANGED, *({"model": "m"} | each for each in EXCLUDED_BY_THOSE)):
        spec = function("store", **given)
        assert {name: settings_of(spec)[name] for name in given} == given
        assert pickle.loads(pickle.dumps(spec)) == spec


def test_a_later_setting_is_in_no_fingerprint_while_it_has_its_default():
    assert ModelOptions(device="cpu").key() == {"pooling": "mean", "input": "words"}
    assert ModelOptions(bos=True).key() == ModelOptions().key() | {"bos": True}


def test_a_preview_refuses_a_keyword_that_a_build_lacks():
    with pytest.raises(TypeError, match="'poling'"):
        encoders.preview("store", poling="last")
