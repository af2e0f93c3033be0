"""A write reads what concerns its entry, and an index that is wrong never costs any data."""

import shutil
from pathlib import Path

import pytest

import encoders
import featstore
import probes
from featstore.storage.index import Index
from featstore.storage.layout import Layout


@pytest.fixture
def store(model, corpus):
    """Two names for one entry, and another entry. Both have a result."""
    for name, dtype in (("a", "auto"), ("twin", "auto"), ("other", "float32")):
        built = encoders.build("store", model, corpus, model_name=name, dtype=dtype, layers="0-1")
        probes.run(built.features, 1, "upos", probe="ridge")
    return featstore.open()


def results():
    return len(list(Path("store/results").iterdir()))


def test_no_command_on_one_entry_reads_the_records_of_others(
    store, model, corpus, command, monkeypatch
):
    def records_read():
        read, record = [], Layout.record
        with monkeypatch.context() as patch:
            patch.setattr(Layout, "record", lambda *g: read.append(g[1]) or record(*g))
            encoders.build("store", model, corpus, model_name="a", layers="0-1", overwrite=True)
            for line in ("probe --layer 1 --task upos --probe ridge", "info", "rm"):
                command(f"{line} --model a --corpus tiny")
        return len(read)

    records_read()
    few = records_read()
    for number in range(12):
        store.copy("store", "other", corpus.name, model_name=f"copy{number}")
        probes.run(store.features("other"), 0, "upos", probe="ridge", seed=number)
    assert results() == 14
    assert records_read() <= few + 2  # It may meet its own name before another on its corpus.


@pytest.mark.parametrize("harm", ["no folder", "no lists", "garbled", "swapped", "not kept up"])
def test_an_index_that_is_lost_or_out_of_date_is_made_again(store, corpus, harm, monkeypatch):
    lists = sorted(Path("store/index").glob("*/" + "?" * 24 + ".json"))
    if harm == "no folder":
        shutil.rmtree("store/index")
    elif harm == "not kept up":  # As by an earlier release, or a copy by hand.
        store.remove("twin", corpus.name)
        with monkeypatch.context() as patch:
            patch.setattr(Index, "_is_current", lambda _: False)
            patch.setattr(Index, "_stamp", lambda *_, **__: None)
            patch.setattr(Index, "_write", lambda *_: None)
            store.copy("store", "a", corpus.name, model_name="twin")
            probes.run(store.features("other"), 0, "upos", probe="ridge")
    else:
        contents = [path.read_bytes() for path in lists]
        for path, other in zip(lists, contents[1:] + contents[:1], strict=True):
            path.write_bytes(other if harm == "swapped" else other[:-9])
            if harm == "no lists":
                path.unlink()
    store.copy("store", "a", corpus.name, model_name="third")
    for name in ("a", "third", "other"):
        store.remove(name, corpus.name)
        assert store.verify().empty
        assert len(store.features("twin").layer(1).compute())
    assert results() == 1
    store.remove("twin", corpus.name)
    assert {path.name for path in Path("store").rglob("*.json")} <= {"featstore.json", "state.json"}


def test_a_backup_that_is_restored_over_the_store_hides_no_later_name(store, corpus):
    shutil.copytree("store", "backup")
    store.copy("store", "other", corpus.name, model_name="later")
    shutil.copytree("backup", "store", dirs_exist_ok=True)
    store.remove("other", corpus.name)
    assert len(store.features("later").layer(1).compute())
