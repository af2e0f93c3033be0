"""Probes of single heads, and the other commands on a site."""

import json
from pathlib import Path

import numpy as np
import pytest

import encoders
import featstore
import probes
from featstore import InputError
from site_support import save_architecture
from text_support import statements


@pytest.fixture
def heads(bert, corpus):
    return encoders.build("store", bert, corpus, site="heads,residual,mlp").features


def test_each_head_is_probed_on_its_own_units_from_one_read(heads, chunks_read, command):
    rows = json.loads(command("probe --by-head --json --out heads.png").stdout)
    assert len(chunks_read) == len(set(chunks_read)) == 3
    assert [(r["layer"], r["head"]) for r in rows] == [(n, h) for n in (1, 2, 3) for h in (0, 1)]
    assert rows[3]["score"] == probes.run(heads, 2, units="8-15")["score"][0]
    assert Path("heads.png").read_bytes().startswith(b"\x89PNG")
    best = max(rows, key=lambda row: row["dev_score"])
    said = f"Dev picks head {best['head']} of layer {best['layer']}"
    assert said in command("probe --by-head").stdout
    assert said in probes.report(units=None).read_text()
    assert "--site heads" in command("probe --by-head --site mlp", 2).stderr


def test_a_head_of_two_spans_has_its_units_in_both():
    table = statements().assign(number=lambda frame: frame.index.astype(str) + ":")
    settings = {"site": "heads", "span": "number,animal", "text_column": "statement"}
    built = encoders.build("store", save_architecture("llama"), table, layers=1, **settings)
    rows = probes.run(built.features, task="label", by_head=True)
    assert list(rows["units"]) == ["0-11,24-35", "12-23,36-47"]


def test_every_command_takes_a_site_and_means_the_residual_without(heads, command, serve):
    def run(line):
        return json.loads(command(f"{line} --json").stdout)

    store = featstore.open()
    assert store["bert", 0, "tiny"].shape == heads.layer(1).shape
    (plain,), (mlp,) = run("probe --layer 2"), run("probe --layer 2 --site mlp")
    assert (plain["site"], mlp["site"]) == ("residual", "mlp")
    (compared,) = run("compare --layer 2 --against site=mlp")
    assert (compared["score"], compared["other_score"]) == (plain["score"], mlp["score"])
    assert run("neurons --layer 1 --site mlp --keep none")["ranking"]
    (alike,) = run("similarity --layers 1 --site heads --against-site mlp --against-layers 1")
    assert (alike["other_site"], alike["cka"] < 1) == ("mlp", True)
    run("export --site heads --layers 1 --out heads.npy")
    np.testing.assert_array_equal(np.load("heads.npy"), heads.layer(1))
    remote = featstore.open(serve().url).features(site="heads")
    np.testing.assert_array_equal(remote.layer(3), heads.layer(3))
    with pytest.raises(InputError, match="changed: site"):
        probes.load(store, mlp["id"]).predict(heads)
    assert [row["site"] for row in run("copy --to copy --site mlp")] == ["mlp"]
    assert "--site" in command("rm --model bert", 1).stderr
    run("rm --model bert --site mlp")
    assert set(store.catalog()["site"]) == {"heads", "residual"}
    assert store.verify().empty
