import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import probes
from featstore import InputError
from probing_support import COARSE, made_up_splits, plant
from support import imports_of, tagged_sentences


@pytest.fixture(scope="module")
def _probed(tmp_path_factory):
    store = tmp_path_factory.mktemp("probed") / "store"
    first = plant("a", store=store, meta={"target": "es"})
    other = plant("b", noise=(2.3, 1.4), store=store, meta={"target": "fr"})
    probes.run(first, "0-2", seed=[0, 1, 2])
    probes.run(other, "0-2", seed=[0, 1])
    probes.run(first, "1,2", seed=[0, 1, 2], label_map=COARSE)
    probes.run(first, 2, "upos,xpos,Number", probe="mlp")
    return store


@pytest.fixture
def compare(_probed, command):
    shutil.copytree(_probed, "store")
    Path("map.tsv").write_text("".join(f"{tag}\t{name}\n" for tag, name in COARSE.items()))
    return lambda line: json.loads(command(f"compare {line} --json").stdout)


def predictions(ids):
    return [probes.load("store", each).predictions() for each in ids]


def test_the_test_is_on_sentences_averaged_over_matching_seeds(compare, caplog, chunks_read):
    (row,) = compare("--model a --layer 1 --against model=b")
    assert row["seeds"] == [0, 1]
    assert "Seeds 2 of a on made-up, layer 1, upos have no match" in caplog.text
    sides = [
        np.array(
            [p.eval("label == predicted").groupby(p["sentence"]).sum() for p in predictions(ids)]
        )
        for ids in (row["ids"], row["other_ids"])
    ]
    by_seed = (sides[0] - sides[1]).sum(axis=1) / row["words"]
    assert row["seed_differences"] == pytest.approx(by_seed)
    assert row["difference"] == pytest.approx(by_seed.mean())
    assert row["sd_difference"] == pytest.approx(by_seed.std(ddof=1))
    assert (row["test"], row["trials"], row["needs_seeds"]) == ("multi-bootstrap", None, False)
    assert (row["p"] < 0.05) == (row["difference_low"] * row["difference_high"] > 0)
    (back,) = compare("--model b --layer 1 --against target=es")
    assert (back["difference"], back["p"]) == (-row["difference"], row["p"])
    assert chunks_read == []
    assert "torch" not in imports_of("compare", "--model", "a", "--against", "layer=1")


def test_one_seed_on_much_data_gets_the_randomization_test(command):
    splits = made_up_splits() | {"train": tagged_sentences(500, 5)}
    probes.run(plant("m", splits, noise=(2.5, 2.4, 0.5)), "1-3")
    close, far = json.loads(
        command("compare --layer 1 --against layer=2,3 --trials 4999 --json").stdout
    )
    expected = stats.permutation_test(
        [
            p.eval("label == predicted").groupby(p["sentence"]).sum()
            for p in predictions(close["ids"] + close["other_ids"])
        ],
        lambda a, b, axis: (a - b).sum(axis),
        permutation_type="samples",
        rng=0,
    )
    assert 0.02 < expected.pvalue < 0.95
    assert (close["test"], close["p"]) == (
        "randomization",
        pytest.approx(expected.pvalue, abs=0.03),
    )
    assert (far["p"], far["p_holm"], far["marks"]) == (1 / 5000, 2 / 5000, "***")
    said = command("compare --layer 1 --against layer=2,3 --trials 99").stderr
    assert "no corrected p can fall below 0.02" in said


def test_one_seed_on_little_data_gets_no_marks_and_is_told_what_to_run(compare, command):
    alone, several = (
        command(f"compare --model a --layer 2 --against layer=1 --seed {seeds}")
        for seeds in ("0", "0,1,2")
    )
    assert ("*" in alone.stdout, "--seed 0,1,2,3,4" in alone.stderr) == (False, True)
    assert ("***" in several.stdout, "--seed" in several.stderr) == (True, False)
    page = probes.report("store", "report", model="a", seed=0, probe="linear").read_text()
    assert "--seed 0,1,2,3,4" in page
    assert not any("^{*" in table.read_text() for table in Path("report/tables").glob("*.tex"))


def test_one_against_many_is_one_family(compare):
    rows = compare("--model a --layer 2 --against layer=all")
    assert [(row["layer"], row["other_layer"]) for row in rows] == [(2, 0), (2, 1)]
    assert min(row["p_holm"] for row in rows) == 2 * min(row["p"] for row in rows)
    rows = compare("--model a --against model=b")
    assert [(row["layer"], row["other_layer"]) for row in rows] == [(0, 0), (1, 1), (2, 2)]
    assert len(compare("--model a --layer all --against layer=all")) == 3


def test_anything_can_differ_and_ids_will_do(compare):
    (row,) = compare("--model a --layer 2 --against probe=mlp")
    assert (row["probe"], row["other_probe"], row["seeds"]) == ("linear", "mlp", [0])
    (by_id,) = compare(f"{row['ids'][0]} {row['other_ids'][0][:8]}")
    assert by_id == row
    frame = probes.compare("store", model="a", layers=2, against={"probe": "mlp"})
    assert frame.to_dict("records") == [row]
    (both,) = compare("--layer 2 --against model=b --against layer=0 --seed 1")
    assert [both[k] for k in ("model", "other_model", "other_layer", "seeds")] == ["a", "b", 0, [1]]


def test_f1_differences_equal_scikit_learns(compare):
    (fine,) = compare("--model a --layer 2 --against layer=1 --classes map.tsv")
    (coarse,) = compare("--model a --layer 2 --against layer=1 --label-map map.tsv")

    def difference(row, tags):
        first, other = (
            np.mean(
                [f1_score(p["label"], p["predicted"], labels=tags, average="micro") for p in side]
            )
            for side in (predictions(row["ids"]), predictions(row["other_ids"]))
        )
        return pytest.approx(first - other)

    assert {t["tag"]: t["difference"] for t in fine["tags"]} == {
        tag: difference(fine, [tag]) for tag in COARSE
    }
    assert fine["classes"] == coarse["classes"]
    assert [each["class"] for each in fine["classes"]] == ["open", "closed"]
    for each in fine["classes"]:
        members = [tag for tag in COARSE if COARSE[tag] == each["class"]]
        assert each["fine_difference"] == difference(fine, members)
        assert each["direct_difference"] == difference(coarse, [each["class"]])
    (undirect,) = compare("--model b --layer 2 --against layer=1 --classes map.tsv")
    assert {each["direct_difference"] for each in undirect["classes"]} == {None}


def test_disagreements_are_by_gold_tag_and_by_the_side_that_is_right(compare, command):
    (row,) = compare("--model a --layer 2 --against layer=1 --examples all")
    first, other = predictions([row["ids"][0], row["other_ids"][0]])
    words = first.assign(other=other["predicted"]).query("predicted != other")
    sides = np.where(words.label == words.other, "other", "neither")
    words = words.assign(right=np.where(words.label == words.predicted, "first", sides))
    counts = {
        (each["tag"], side): each[f"{side}_right"]
        for each in row["disagreements"]
        for side in ("first", "other", "neither")
    }
    assert +Counter(counts) == Counter(zip(words.label, words.right, strict=True))
    assert {
        (e["sentence"], e["words"][e["position"]], e["tag"], e["other_predicted"], e["right"])
        for e in row["examples"]
    } == set(words[["sentence", "form", "label", "other", "right"]].itertuples(False, None))
    (few,) = compare("--model a --layer 2 --against layer=1 --examples 1 --tag VERB")
    assert {each["tag"] for each in few["examples"]} == {"VERB"}
    assert len(few["examples"]) == len({each["right"] for each in few["examples"]})
    shown = command("compare --model a --layer 2 --against layer=1 --tag VERB").stdout
    example = few["examples"][0]
    assert f">>{example['words'][example['position']]}<<" in shown


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("--model a --layer 2 --probe mlp --against task=Number", 1, "on different test words"),
        ("--model a --layer 2 --probe mlp --against task=xpos", 1, "against different labels"),
        ("--layer 2 --against layer=1", 1, "differ in their --model: a, b"),
        ("--model a --layer 2 --against layer=7", 1, "have: 0, 1, 2. Nothing is trained here"),
        ("--model a --layer 2 --seed 2 --against model=b", 1, "No stored result has this --seed"),
        ("--model a --layer 2 --against layer=2", 1, "the same results again"),
        ("--model a --layer 2 --against layer=0,1,7", 1, "has --layer 7 and fits the rest"),
        ("--model a --layer 2 --against model=b,typo", 1, "has --model typo"),
        ("--model b --seed 0,1,2 --against layer=1", 1, "has --seed 2"),
        ("--model a --layer 2", 2, "Say what differs"),
        ("--model a --against colour=red", 2, "as in layer=1"),
        ("--model a --against layer=1 --tag ADV", 2, "No test word has the tag"),
        ("abcdef123456 abcdef654321", 1, "No current result has the id"),
    ],
)
def test_what_cannot_be_compared_is_refused(compare, command, line, code, message):
    assert message in command(f"compare {line}", code).stderr


def test_the_same_test_words_count_and_not_the_corpus_name():
    splits = made_up_splits()
    other_training = splits | {"train": made_up_splits(7)["train"][:99]}
    renamed = [[(form.upper(), tag) for form, tag in words] for words in splits["test"]]
    for name, each in (("a", splits), ("b", other_training), ("c", splits | {"test": renamed})):
        probes.run(plant("m", each, name), 1)
    assert len(probes.compare("store", corpus="a", against="corpus=b")) == 1
    with pytest.raises(InputError, match="on different test words"):
        probes.compare("store", corpus="a", against="corpus=c")


def test_damaged_predictions_are_an_error_and_never_a_number(compare, command):
    (row,) = compare("--model a --layer 2 --against layer=1")
    source, target = (
        Path("store/results", row[k][0], "predictions.parquet") for k in ("ids", "other_ids")
    )
    shutil.copy(source, target)
    assert (
        "Run its command again"
        in command("compare --model a --layer 2 --against layer=1", 1).stderr
    )


@pytest.mark.usefixtures("compare")
def test_pairs_of_means_and_baselines():
    rows = probes.results("store", probe="linear", label_map="none", seed=[0, 1])
    top, low = (rows[rows["layer"] == layer] for layer in (2, 0))
    tests = probes.compare("store", pairs=[(top, low), (list(top["id"]), "form")])
    expected = [
        top["accuracy"].mean() - other.mean() for other in (low["accuracy"], top["baseline"])
    ]
    assert list(tests["difference"]) == pytest.approx(expected)
    assert list(tests["other_probe"]) == ["linear", "baseline"]
    assert tests["model"].isna().all()

    def right(side):
        each = (probes.load("store", id).predictions() for id in side["id"])
        return sum((p["label"] == p["predicted"]).groupby(p["sentence"]).sum() for p in each) / 4

    words = probes.load("store", top["id"].iloc[0]).predictions().groupby("sentence").size()
    plain = stats.bootstrap(
        (right(top) - right(low), words),
        lambda gained, words, axis: gained.sum(axis) / words.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    margin = (tests["difference_high"][0] - tests["difference_low"][0]) / 2
    # The training words, which these seeds share, add their own luck.
    share = top["words"].iloc[0] / top["train_words"].iloc[0]
    assert margin == pytest.approx(2 * plain.standard_error * (1 + share) ** 0.5, rel=0.1)
    for pair, said in [
        ((top, low[low["seed"] == 0]), "other seeds"),
        ((top[1:], low), "more results for some seeds"),
        ((top, "vocabulary"), "no vocabulary"),
    ]:
        with pytest.raises(InputError, match=said):
            probes.compare("store", pairs=[pair])
