import json

import pytest

import featstore
from featstore import NotFoundError, StoreError
from support import FORMS, contents


def test_removing_the_last_entry_leaves_an_empty_store(store, command):
    command("probe --layer 1")
    handle = store["lm", 1, "tiny"]
    assert json.loads(command("rm --model lm --json").stdout)["layers"] == [0, 1, 2]
    assert list(contents(store.path)) == ["featstore.json"]
    assert store.catalog().empty
    with pytest.raises(StoreError, match="removed"):
        handle.compute()


def test_removing_layers_takes_only_their_results(store, command):
    command("probe --layer 0,1")
    command("rm --model lm --layers 0,2")
    assert store.features().layers == [1]
    assert [path.name for path in store.path.glob("features/*/[0-9]")] == ["1"]
    assert store.info()["results"] == 1
    assert json.loads(command("probe --layer 1 --json").stdout)[0]["cached"]


def test_data_that_another_name_uses_stays(store, build):
    build(model_name="twin", corpus_name="same")
    store.remove("lm", "tiny")
    twin = store.features("twin", "same")
    assert len(twin.layer(2).compute()) == len(twin.words) == len(FORMS)


def test_an_unfinished_build_can_be_removed(build, encoder_calls):
    encoder_calls.fail_at = 2
    with pytest.raises(KeyboardInterrupt):
        build()
    store = featstore.open()
    store.remove("lm", "tiny")
    assert list(contents(store.path)) == ["featstore.json"]


def test_one_absent_layer_removes_nothing(store):
    before = contents(store.path)
    with pytest.raises(NotFoundError, match=r"no layer 7 \(stored: 0-2\)"):
        store.remove("lm", "tiny", layers=[1, 7])
    assert contents(store.path) == before
