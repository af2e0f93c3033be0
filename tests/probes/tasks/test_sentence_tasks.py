import csv
import json
from pathlib import Path

import numpy as np
import pytest

import featstore
import probes
from featstore import InputError
from probes.tasks.inputs import input_reader
from probes.tasks.spec import TaskSpec
from probing_support import plant

_random = np.random.default_rng(0)
ROWS = [
    (
        split,
        str(_random.choice(["yes", "no"], p=[0.6, 0.4])),
        " ".join(_random.choice(['"', "a,", "b", "#c", "d"], _random.integers(4, 9))) + f" n{n}",
    )
    for split, count in (("train", 300), ("dev", 50), ("test", 100))
    for n in range(count)
]


def as_senteval(path):
    short = {"train": "tr", "dev": "va", "test": "te"}
    path.write_text("".join(f"{short[split]}\t{label}\t{text}\n" for split, label, text in ROWS))


def as_tsv(path):
    path.write_text(
        "".join(f"{t}\t{label}\t{s}\n" for s, label, t in [("split", "label", "sentence"), *ROWS])
    )


def as_csv(path):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        rows = [(n, text, label, split) for n, (split, label, text) in enumerate(ROWS)]
        csv.writer(file).writerows([("id", "text", "label", "split"), *rows])


def as_jsonl(path):
    objects = (
        {"idx": n, "text": t, "label": label, "split": s} for n, (s, label, t) in enumerate(ROWS)
    )
    path.write_text("\n".join(map(json.dumps, objects)))


def imported(write=as_senteval, name="data.txt", **settings):
    """Only a sentence's last word tells its label."""
    write(Path(name))
    lengths = [len(text.split()) for _, _, text in ROWS]
    values = np.random.default_rng(1).standard_normal((sum(lengths), 8)).astype("f4")
    values[np.cumsum(lengths) - 1, 0] += [3 if label == "yes" else -3 for _, label, _ in ROWS]
    np.save("m.npy", values)
    store = featstore.open("store", create=True)
    return store.import_files("m.npy", name, corpus_name="data", **settings)


@pytest.mark.parametrize(
    ("write", "name"),
    [(as_senteval, "tense.txt"), (as_tsv, "a.tsv"), (as_csv, "a.csv"), (as_jsonl, "a.jsonl")],
)
@pytest.mark.parametrize("corpus_format", [None, "sentences"])
def test_each_kind_of_file_gives_the_same_sentences(write, name, corpus_format):
    features = imported(write, name, corpus_format=corpus_format)
    first = features.select(position=0).context()
    assert list(first[["split", "label", "text"]].itertuples(index=False, name=None)) == ROWS
    assert features.tasks == features._entry.corpus.record.sentence_labels == ["label"]


@pytest.mark.parametrize(
    ("pooling", "plain"),
    [
        ("mean", lambda x: x.mean(axis=0)),
        ("max", lambda x: x.max(axis=0)),
        ("last", lambda x: x[-1]),
    ],
)
def test_pooling_is_of_the_whole_sentence(pooling, plain):
    features = imported()
    reader = input_reader(
        features._entry, 0, TaskSpec(task="label", pooling=pooling), features.rows
    )
    expected = [plain(features.sentence(number, 0)) for number in range(len(ROWS))]
    np.testing.assert_allclose(reader.read(features.select(position=0).rows), expected, atol=1e-6)


def test_sentences_are_probed_compared_and_reported(command):
    features = imported()
    (mean,) = probes.run(features).itertuples()
    (last,) = probes.run(features, pooling="last", control=True).itertuples()
    assert (mean.pooling, mean.words, mean.train_words, mean.unlabelled_words) == (
        "mean",
        100,
        300,
        0,
    )
    assert last.accuracy > 0.97 > mean.accuracy > 0.7 > last.control_accuracy
    assert (
        last.baseline == last.majority_baseline == np.mean([row[1] == "yes" for row in ROWS[-100:]])
    )
    result, firsts = probes.load("store", last.id), features.select(split="test", position=0)
    assert list(result.predict(firsts)) == list(result.predictions()["predicted"])
    (row,) = json.loads(command("compare --pooling last --against pooling=mean --json").stdout)
    assert (row["difference"], row["p"] < 0.01) == (
        pytest.approx(last.accuracy - mean.accuracy),
        True,
    )
    assert "test sentences" in command("probe --details").stdout
    command("report --pooling last")
    assert (
        "100 test sentences, 2 classes, 300 training sentences"
        in Path("report/index.html").read_text()
    )


def test_any_column_that_is_even_within_sentences_can_be_pooled():
    features = plant("m")
    with pytest.raises(InputError, match="upos differs within sentence 0"):
        probes.run(features, 1, pooling="max")
    sentences = features.words["sentence"]
    featstore.open("store").add_labels("made-up", {"odd": sentences % 2})
    rows = probes.run(featstore.open("store").features(), 1, "odd", pooling="max", epochs=1)
    assert rows["words"][0] == features.select(split="test").words["sentence"].nunique()


def test_a_line_without_a_text_is_named(command):
    Path("a.jsonl").write_text('{"text": "Fine .", "label": 1}\n{"label": 0}\n')
    assert "line 2" in command("build --corpus a.jsonl --dry-run", code=1).stderr


@pytest.mark.parametrize(
    ("name", "header", "row", "said"),
    [
        ("a.tsv", "sentence\ttags\n", "a b c d n{n}\tD N V T{n}\n", "5 words, but 4 values"),
        ("a.tsv", "", "a b c d n{n}\tD,N,V,N,T{n}\n", "5 words, but 1 values"),
        (
            "a.tsv",
            "question\tsentence\tlabel\n",
            "is it a{n} or b\tit is not a{n}\tno\n",
            "each of",
        ),
        ("a.jsonl", "", '{{"text": "a b c n{n}", "tags": "D N T{n}"}}\n', "4 words, but 3 values"),
    ],
)
def test_what_is_no_class_of_sentences_is_refused(name, header, row, said, command):
    Path(name).write_text(header + "".join(row.format(n=n) for n in range(30)))
    assert said in " ".join(command(f"build --corpus {name} --dry-run", code=1).stderr.split())


def test_a_header_of_unknown_names_is_no_sentence():
    def write(path):
        path.write_text("review\tmood\n" + "".join(f"{t}\t{label}\n" for _, label, t in ROWS))

    assert set(imported(write, "a.tsv").words["label"]) == {"yes", "no"}


def test_added_labels_are_of_sentences_too_and_stay_so():
    imported()
    rows = (json.dumps({"text": text, "short": len(text) < 16}) for _, _, text in ROWS)
    Path("more.jsonl").write_text("\n".join(rows))
    featstore.open("store").add_labels("data", "more.jsonl")
    (row,) = probes.run(imported(), task="short", epochs=1).itertuples()
    assert (row.pooling, row.words) == ("mean", 100)


def test_withheld_test_labels_are_refused():
    def write(path):
        as_senteval(path)
        path.write_text(path.read_text().replace("te\tyes", "te\t-1").replace("te\tno", "te\t-1"))

    with pytest.raises(InputError, match="withheld"):
        probes.run(imported(write))


def test_a_pooled_unit_is_shown_at_the_word_that_it_came_from():
    found = probes.neurons(imported(), 0, pooling="last", ranking="means", keep="none", show=0)
    for example in found.examples.itertuples():
        assert example.position == len(example.words) - 1
        assert abs(example.values[-1]) > 2
