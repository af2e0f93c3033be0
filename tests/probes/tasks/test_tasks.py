import json
from collections import Counter
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import encoders
import probes
from featstore import InputError, SettingError
from featstore.features import unwrap
from probes.parsing import parse_layer_sets
from probes.tasks.label_maps import parse_label_map
from probes.tasks.loading import load
from probes.tasks.spec import TaskSpec
from probing_support import COARSE, made_up_splits, plant, sentences


def task_of(features, name="upos", seed=0, **settings):
    entry, rows = unwrap(features)
    return load(entry, rows, TaskSpec.parse(task=name, **settings), entry, seed)


def labels(task, split):
    part = getattr(task, split)
    return dict(zip(part.rows.tolist(), np.array(task.classes)[part.labels], strict=True))


def test_where_is_a_selection_with_a_name(command):
    features = plant("m")
    (named,) = json.loads(command("probe --layer 1 --where upos=VERB,NOUN --json").stdout)
    selected = probes.run(features.select(upos=["NOUN", "VERB"]), 1).iloc[0]
    assert (named["where"], named["classes"]) == ("upos=NOUN,VERB", 2)
    assert (named["words"], named["accuracy"]) == (selected["words"], selected["accuracy"])
    assert probes.run(features, 1, where={"upos": ["NOUN", "VERB"]})["cached"][0]


def test_where_takes_commas_numbers_and_no_label():
    assert TaskSpec.parse(where=["xpos=,", r"PronType=Int\,Rel,Dem"]).key()["where"] == {
        "PronType": ["Dem", "Int,Rel"],
        "xpos": [","],
    }
    features = plant("m")
    words = features.select(split="test").words
    task = task_of(features, where=["Number=_", "position=1,2"])
    assert len(task.test.rows) == (words["Number"].isna() & words["position"].isin([1, 2])).sum()


def test_missing_labels_can_be_a_class():
    features = plant("m")
    skipped, kept = (
        probes.run(features, 0, "Number", missing=m).iloc[0] for m in ("skip", "class")
    )
    assert kept["words"] == skipped["words"] + skipped["unlabelled_words"]
    assert (kept["classes"], kept["unlabelled_words"]) == (3, 0)
    assert probes.load("store", kept["id"]).classes == ["(none)", "Plur", "Sing"]


def test_a_label_map_makes_the_coarse_task_and_must_cover_it():
    features = plant("m")
    result = probes.run(features, 2, label_map=COARSE).iloc[0]
    predictions = probes.load("store", result["id"]).predictions()
    assert list(predictions["label"]) == [
        COARSE[t] for t in features.select(split="test").words.upos
    ]
    with pytest.raises(InputError, match="lacks these tags of upos in made-up: ADJ, DET"):
        probes.run(features, 2, label_map={"NOUN": "a", "VERB": "b"})
    assert probes.run(
        features, 2, label_map={"NOUN": "a", "VERB": "b"}, where="upos=NOUN,VERB"
    ).size


@pytest.mark.parametrize(
    "data",
    [
        b'NN\tnoun\n,\tmark\n#\tmark\n"\tmark\n',
        b'\xef\xbb\xbffine\tcoarse\r\nNN \t noun\t\r\n\r\n,\tmark\r\n#\tmark\r\n""""\tmark',
        b'# From the Penn Treebank\nNN   noun\n, mark\n# mark\n" mark\nNN noun\n',
        b'tag,class\nNN,noun\n",",mark\n,\n#,mark\n"""",mark\n',
        'NN;noun\n,;mark\n#;mark\n"""";mark\n'.encode("utf-16"),
    ],
)
def test_a_label_map_reads_the_same_however_it_was_saved(data):
    Path("map.txt").write_bytes(data)
    assert astuple(parse_label_map("--label-map", "map.txt")) == (
        "map",
        {"NN": "noun", ",": "mark", "#": "mark", '"': "mark"},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tX\nb\tY\na\tY\n", "line 3: a is mapped to X above"),
        ("a\tX\nb\nc\tY\n", "line 2: expected a tag"),
        ("\n", "maps no tag"),
    ],
)
def test_a_bad_label_map_names_its_line(text, message):
    Path("map.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        parse_label_map("--label-map", "map.tsv")


@pytest.mark.parametrize("shift", [-3, -1, 0, 2])
def test_word_identity_equals_a_plain_loop(shift):
    splits = made_up_splits()
    counts = Counter(form for sentence in splits["train"] for form, _ in sentence)
    least, most = sorted(counts.values())[2], sorted(counts.values())[-2]
    expected, row = {split: {} for split in splits}, 0
    for split, group in splits.items():
        for sentence in group:
            for place in range(shift, len(sentence) + shift):
                if 0 <= place < len(sentence) and least <= counts[sentence[place][0]] <= most:
                    expected[split][row] = sentence[place][0]
                row += 1
    task = task_of(plant("m", splits), f"word@{shift}", target_counts=(least, most))
    assert {split: labels(task, split) for split in splits} == expected


def test_targets_are_counted_on_the_whole_training_split(command):
    features = plant("m")
    rows = probes.run(features, 0, "word@+0", target_counts="30-1000", train_fraction=[0.02, 1])
    counts = features.select(split="train").words["form"].value_counts()
    assert set(rows["target_words"]) == {(counts >= 30).sum()}
    assert rows["classes"][0] < rows["classes"][1] == rows["target_words"][1]
    assert rows["accuracy"][1] == 1
    shown = command("probe --layer 0 --task word@0 --target-counts 30-1000").stderr
    assert f"the {rows['target_words'][0]} words seen 30-1000 times" in shown
    assert "Choose other --target-counts" in command("probe --task word@1", 1).stderr


def test_fractions_are_nested_whole_sentences_whatever_the_model_or_task():
    first, second = plant("m"), plant("other")
    numbers = first.words["sentence"].to_numpy()
    samples = [task_of(first, train_fraction=f).train.rows for f in (0.001, 0.1, 0.5, 1)]
    assert [len(set(numbers[rows])) for rows in samples] == [1, 15, 75, 150]
    assert all(set(smaller) < set(larger) for smaller, larger in pairwise(samples))
    assert list(samples[1]) == list(np.flatnonzero(np.isin(numbers, numbers[samples[1]])))
    assert max(numbers[samples[1]]) > 100  # Not just the first ones.
    nouns = task_of(second, "Number", train_fraction=0.1).train.rows
    assert set(numbers[nouns]) == set(numbers[samples[1]])


def test_train_words_is_exact_nested_and_says_when_it_cannot_be_met(caplog):
    features = plant("m")
    small, large = (task_of(features, "Number", train_words=n).train.rows for n in (31, 100))
    assert (len(small), len(large)) == (31, 100)
    assert set(small) < set(large)
    half = task_of(features, "Number", train_words=100, train_fraction=0.5).train.rows
    assert set(small) < set(half) < set(large)
    assert probes.run(features, 1, train_words=50)["train_words"][0] == 50
    assert "not evened out" not in caplog.text
    probes.run(features, 1, train_words=10**6, train_fraction=0.5)
    assert "not evened out" in caplog.text


def test_the_control_has_one_label_per_type_with_the_tags_shares():
    random = np.random.default_rng(0)

    def draw(count):
        forms, tags = random.integers(0, 3000, count), random.choice(3, count, p=[0.6, 0.3, 0.1])
        return [[(f"w{f}", "ABC"[t])] for f, t in zip(forms, tags, strict=True)]

    splits = {"train": draw(4000), "dev": draw(50), "test": draw(500)}
    features = plant("m", splits, noise=())
    task, forms = task_of(features, control=True), features.words["form"]
    drawn = labels(task, "train") | labels(task, "test")
    by_form = {(forms[row], label) for row, label in drawn.items()}
    assert len(by_form) == len({form for form, _ in by_form})
    shares = Counter(label for _, label in by_form)
    assert [shares[t] / len(by_form) for t in "ABC"] == pytest.approx([0.6, 0.3, 0.1], abs=0.03)
    other = task_of(plant("other", splits, noise=()), control=True, train_fraction=0.5)
    assert labels(other, "train").items() < drawn.items()


def test_selectivity_is_low_where_a_layer_only_tells_the_word():
    features = plant("m", noise=[0.1])
    plain = probes.run(features, [0, 1], probe="mlp")
    rows = probes.run(features, [0, 1], probe="mlp", control=True)
    assert list(rows["id"]) == list(plain["id"])
    assert "selectivity" not in plain
    assert list(rows["selectivity"]) == list(rows["accuracy"] - rows["control_accuracy"])
    assert rows["control_accuracy"][0] == 1
    assert rows["selectivity"][0] < 0 < 0.2 < rows["selectivity"][1]


def test_a_control_that_means_nothing_is_refused(chunks_read):
    features = plant("m")
    with pytest.raises(SettingError, match="control means nothing for word@-1"):
        probes.run(features, 1, ["upos", "word@-1"], control=True, target_counts=(1, 999))
    with pytest.raises(InputError, match="it has one class"):
        probes.run(features, 1, where="form=light", control=True)
    assert chunks_read == []


def test_a_task_can_have_over_a_thousand_classes():
    def every_tag(times):
        return [[(f"w{n}", f"T{n}") for n in range(k, k + 13)] for k in range(0, 1300, 13)] * times

    splits = {"train": every_tag(2), "dev": every_tag(1), "test": every_tag(1)}
    result = probes.run(plant("m", splits, noise=[0.01]), 1, epochs=8).iloc[0]
    assert (result["classes"], result["words"]) == (1300, 1300)
    assert result["accuracy"] > 0.9


def test_seen_unseen_and_ambiguous_words_and_the_majority():
    splits = {
        "train": sentences("a/X a/Y b/Z b/Z | c/Z"),
        "dev": sentences("a/X b/Z"),
        "test": sentences("a/X a/Y a/Y b/Z | new/Z new/Q b/Z"),
    }
    result = probes.run(plant("m", splits), 0, probe="mlp").iloc[0]
    right = probes.load("store", result["id"]).predictions().eval("label == predicted")
    assert [result[f"{kind}_words"] for kind in ("seen", "unseen", "ambiguous")] == [5, 2, 3]
    assert result["ambiguous_accuracy"] == right[:3].mean()
    assert result["unseen_accuracy"] == right[4:6].mean()
    assert result["seen_accuracy"] == right[[0, 1, 2, 3, 6]].mean()
    assert (result["majority_baseline"], result["unseen_labels"]) == (3 / 7, 1)


def test_layers_as_people_write_them():
    assert parse_layer_sets("--layer", "2+1, 3,0-1") == ((0,), (1,), (3,), (1, 2))
    assert parse_layer_sets("--layer", [np.int64(2), (0, 1), "1+0"]) == ((2,), (0, 1))
    for wrong in ("1+1", "1+", "1+a", "all,1+2", "0-2+3", [()]):
        with pytest.raises(SettingError):
            parse_layer_sets("--layer", wrong)


def test_heads_keep_the_order_of_numbers_that_stored_weights_have(model):
    lines = (f"{n}\tw{{0}}\t_\tX\t_\t_\t{n - 1}\tdep\t_\t_\n" for n in range(1, 13))
    Path("chain.conllu").write_text("\n".join(map("".join(lines).format, range(10))))
    features = encoders.build("store", model, "chain.conllu").features
    assert task_of(features, "head").classes == [str(n) for n in range(12)]


def test_each_seed_draws_its_own_sample_and_control_whatever_the_model():
    first, other = plant("m"), plant("other")

    def sample(features, seed, fraction):
        return set(task_of(features, seed=seed, train_fraction=fraction).train.rows)

    for seed in range(3):
        assert sample(other, seed, 0.1) == sample(first, seed, 0.1) < sample(first, seed, 0.5)
    assert len({frozenset(sample(first, seed, 0.1)) for seed in range(3)}) == 3
    controls = [
        list(task_of(f, seed=s, control=True).gold) for f, s in ((first, 1), (other, 1), (first, 0))
    ]
    assert controls[0] == controls[1] != controls[2]
    rows = probes.run(first, 1, train_fraction=0.05, seed=range(4), control=True)
    assert rows["baseline"].nunique() > 1
    assert rows["sd_accuracy"][0] > 0.01
    (test,) = probes.compare("store", pairs=[(rows, "form")]).itertuples()
    assert test.seed_differences == pytest.approx(list(rows["accuracy"] - rows["baseline"]))


def test_seed_0_has_the_sample_and_the_control_of_the_first_release():
    features = plant("m")
    task = task_of(features, train_words=12, control=True)
    assert list(task.train.rows) == [76, 77, 78, 350, 351, 352, 664, 665, 666, 668, 669, 670]
    assert "".join(task.classes[n][0] for n in task.train.labels) == "DNANNADVNDDN"


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("position>0", "position > 0"),
        (["position >= 1", "position<3.5"], "1 <= position <= 3"),
        (["upos!=DET,ADJ", "position<=2"], "upos not in ['DET', 'ADJ'] and position <= 2"),
        ("Number!=_", "upos == 'NOUN'"),
    ],
)
def test_where_compares_numbers_and_excludes_values(where, query):
    features = plant("m")
    row = probes.run(features, 1, "xpos", where=where).iloc[0]
    expected = features.words.query(f"split == 'test' and {query}").index
    assert list(probes.load("store", row["id"]).predictions()["row"]) == list(expected)
    assert list(probes.results("store", where=row["where"].split())["id"]) == [row["id"]]


@pytest.mark.parametrize(
    ("where", "said"),
    [("position", "with its quotes"), ("position>x", "one number"), ("upos>1", "has no order")],
)
def test_a_comparison_that_means_nothing_is_refused(command, where, said):
    plant("m")
    assert said in command(f"probe --layer 1 --where '{where}'", 2).stderr
