import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.stats import spearmanr

import featstore
import probes
from featstore import FeatstoreError
from probing_support import plant

LONGEST = 12


def random_heads(length, random):
    """From 1, as in CoNLL-U. The last word is a full stop, and a leaf."""
    order, heads = [*random.permutation(length - 1), length - 1], np.zeros(length, int)
    for place in range(1, length):
        heads[order[place]] = order[random.integers(max(place - 3, 0), place)] + 1
    return heads


def distances(heads):
    edges = np.zeros((len(heads),) * 2)
    edges[heads > 0, heads[heads > 0] - 1] = 1
    return shortest_path(edges, directed=False)


def write_treebank(spoil=lambda number, heads: heads):
    """Layer 0 is noise. Layer 1 has an axis for each edge above a word, and its kind.

    A word's relation is its own kind and its head's, so its own vector does not tell it.
    """
    random, rows, trees = np.random.default_rng(0), [], []
    Path("bank").mkdir(exist_ok=True)
    for split, count in {"train": 200, "dev": 30, "test": 40}.items():
        lines = []
        for _ in range(count):
            trees.append(heads := random_heads(random.integers(3, LONGEST + 1), random))
            kinds, far = random.integers(2, size=len(heads)), distances(heads)
            depths = far[heads.argmin()]
            for word, head in enumerate(spoil(len(trees) - 1, list(heads))):
                above = (far[word] + depths == depths[word]) & (heads > 0)
                rows.append([*np.pad(above, (0, LONGEST - len(heads))), kinds[word]])
                form, tag = (
                    (".", "PUNCT") if word == len(heads) - 1 else (f"w{random.integers(99)}", "X")
                )
                relation = f"r{kinds[word]}{kinds[heads[word] - 1]}" if heads[word] else "root"
                lines.append(f"{word + 1}\t{form}\t_\t{tag}\t_\t_\t{head}\t{relation}\t_\t_")
            lines.append("")
        Path(f"bank/{split}.conllu").write_text("\n".join(lines) + "\n")
    values = (
        np.array(rows, np.float32) @ np.linalg.qr(random.standard_normal((LONGEST + 1,) * 2))[0]
    )
    np.save("m-layer0.npy", random.standard_normal(values.shape).astype("f4"))
    np.save(
        "m-layer1.npy", (1e-3 * (values + 0.05 * random.standard_normal(values.shape))).astype("f4")
    )
    store = featstore.open("store", create=True)
    return store.import_files(["m-layer0.npy", "m-layer1.npy"], "bank"), trees[-40:]


def plain_scores(task, predict, trees):
    """The accuracy and the correlation, a sentence at a time with SciPy."""
    right, by_length = [], {}
    for number, heads in enumerate(trees):
        gold, found = distances(heads), predict(number, len(heads))
        if task == "depth":
            right.append(found[:-1].argmin() == heads.argmin())
            correlation = spearmanr(found, gold[heads.argmin()])[0]
        else:
            ours, theirs = (minimum_spanning_tree(d[:-1, :-1]).toarray() > 0 for d in (found, gold))
            right += list((ours | ours.T)[theirs])
            correlation = np.mean([spearmanr(a, b)[0] for a, b in zip(found, gold, strict=True)])
        if len(heads) >= 5:
            by_length.setdefault(len(heads), []).append(correlation)
    return np.mean(right), np.mean([np.mean(each) for each in by_length.values()]), len(right)


@pytest.mark.parametrize("task", ["distance", "depth"])
def test_planted_trees_are_found_and_scored_by_the_papers_rules(task):
    from featstore.storage.results import load_weights

    features, trees = write_treebank()
    table = probes.run(features, [0, 1], task, probe="structural", hidden=16, epochs=4)
    assert table["score"][1] > 0.9 > 0.55 > table["score"][0]
    assert table["accuracy"].isna().all()
    assert set(table["metric"]) == {"uuas" if task == "distance" else "root_accuracy"}

    def chain(_, length):
        places = np.arange(length)
        return places if task == "depth" else np.abs(places[:, None] - places)

    for row in table.itertuples():
        projection = load_weights(features._entry.layout, row.id)["projection"]

        def probe(number, _, layer=row.layer, projection=projection):
            mapped = features.sentence(230 + number, layer).astype(float) @ projection
            return np.square(mapped if task == "depth" else mapped[:, None] - mapped).sum(axis=-1)

        expected = plain_scores(task, probe, trees)
        assert (row.score, row.spearman, row.words) == pytest.approx(expected, abs=1e-4)
        assert (row.baseline, row.baseline_spearman) == pytest.approx(
            plain_scores(task, chain, trees)[:2]
        )


def test_an_arc_is_read_from_both_its_words(monkeypatch):
    features, trees = write_treebank()
    arc, alone = probes.run(
        features, 1, "arc,deprel", where={"deprel": ["r00", "r01", "r10", "r11"]}
    ).itertuples()
    assert arc.accuracy > 0.99 > 0.8 > alone.accuracy
    (whole,) = probes.run(features, 1, "arc").itertuples()
    assert (whole.words, whole.classes) == (sum(len(heads) - 1 for heads in trees), 4)
    result, test = probes.load("store", whole.id), features.select(split="test")
    predicted = result.predict(test)
    assert [label is None for label in predicted] == list(test.words["head"] == 0)
    assert list(filter(None, predicted)) == list(result.predictions()["predicted"])
    featstore.open("store").add_labels(
        "bank", {"head": [min(h, 1) for h in features.words["head"]]}, overwrite=True
    )
    assert not probes.run(featstore.open("store").features(), 1, "arc")["cached"][0]


def test_the_commands_show_compare_and_draw_them(command):
    write_treebank()
    said = command("probe --task distance,depth,arc --epochs 1 --seed 0,1 --details").stdout
    assert all(
        text in said for text in ("UUAS in %", "root accuracy in %", "Spearman", "test edges")
    )
    (row,) = json.loads(
        command("compare --task distance --layer 1 --against layer=0 --json").stdout
    )
    assert (row["metric"], row["difference"] > 0.2, row["p"] < 0.001) == ("uuas", True, True)
    assert "UUAS" in command("compare --task distance --layer 1 --against layer=0").stdout
    command("report --task distance")
    names = [path.stem.rpartition("--")[2] for path in Path("report/figures").glob("*.png")]
    assert sum(name.startswith("sentence-") for name in names) == 3
    assert "uuas-by-layer" in names


def test_what_is_no_tree_is_left_out_and_counted(command):
    def spoil(number, heads):
        cycle, roots, gap = [2, 1, *[0] * (len(heads) - 2)], [0] * len(heads), ["_", *heads[1:]]
        return {230: cycle, 231: roots, 232: gap}.get(number, heads)

    features, trees = write_treebank(spoil)
    with torch.inference_mode():  # A caller's, which must not reach the probe's gradients.
        (row,) = probes.run(features, 1, "depth", epochs=1, train_words=500).itertuples()
    assert (row.words, row.unlabelled_words) == (37, sum(map(len, trees[:3])))
    assert 500 - LONGEST < row.train_words <= 500


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"task": "distance", "control": True}, "Leave out --control"),
        ({"task": "depth", "where": "upos=X"}, "Leave out --where"),
        ({"task": "depth", "mdl": True}, "for classifiers"),
        ({"task": "distance", "probe": "mlp"}, "probe of its own"),
        ({"task": "word@1", "one_tag": "w1"}, "are for tags"),
        ({"task": "upos", "probe": "structural"}, "for distance and depth"),
    ],
)
def test_flags_that_do_not_fit_are_refused(settings, said):
    with pytest.raises(FeatstoreError, match=said):
        probes.run(write_treebank()[0], 1, **settings)


def test_a_corpus_without_heads_is_refused_but_keeps_its_own_columns(command):
    features = plant("m")
    for task in ("arc", "distance", "depth"):
        assert "has no column head" in command(f"probe --task {task}", code=1).stderr
    featstore.open("store").add_labels("made-up", {"depth": features.words["upos"]})
    assert (
        json.loads(command("probe --task depth --layer 2 --json").stdout)[0]["metric"] == "accuracy"
    )


def test_the_top_words_of_a_heads_unit_are_heads():
    features, _ = write_treebank()
    found = probes.neurons(features, 1, "arc", ranking="means", keep="none", show=LONGEST + 4)
    heads = features.words.groupby("sentence")["head"].agg(set)
    for example in found.examples.itertuples():
        assert example.position + 1 in heads[example.sentence]
        stored = features.sentence(example.sentence, 1)[:, 3]
        assert np.corrcoef(stored, example.values)[0, 1] > 0.999
