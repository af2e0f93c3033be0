"""Tables of texts and of tagged words, in every container that people have them in."""

import csv
import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import encoders
import featstore
import probes
from corpus_support import TEXTS, column, read, write
from featstore import InputError
from support import tagged_sentences

datasets.disable_progress_bars()

TABLE = pd.DataFrame({"statement": TEXTS, "label": [0, 1] * 6})


def delimited(name, encoding="utf-8", above="", **dialect):
    def save(rows):
        with Path(name).open("w", newline="", encoding=encoding) as file:
            file.write(above)
            csv.writer(file, **dialect).writerows([rows[0], *(map(r.get, rows[0]) for r in rows)])
        return name

    return save


def saved_dataset(rows):
    shutil.rmtree("saved", ignore_errors=True)
    datasets.Dataset.from_list(rows).save_to_disk("saved")
    return "saved"


TYPED = {
    "json lines": lambda rows: write("a.jsonl", "\n".join(map(json.dumps, rows))),
    "array": lambda rows: write("a.json", json.dumps(rows, indent=1, ensure_ascii=False)),
    "parquet": lambda rows: pq.write_table(pa.Table.from_pylist(rows), "a.parquet") or "a.parquet",
    "save_to_disk": saved_dataset,
    "frame": pd.DataFrame,
    "arrow": pa.Table.from_pylist,
    "dataset": datasets.Dataset.from_list,
}
DELIMITED = {
    "csv": delimited("a.csv"),
    "spreadsheet": delimited("a.csv", "utf-8-sig", "My texts;;\r\n;;\r\n", delimiter=";"),
    "all quoted": delimited("a.csv", quoting=csv.QUOTE_ALL),
    "tsv": delimited("a.tsv", "utf-16", delimiter="\t"),
    "tabs in a csv": delimited("a.csv", delimiter="\t", quoting=csv.QUOTE_NONNUMERIC),
}
PIECES = ["word", "語", "é", '"', '""', ",", ";", " ", "  ", "\t", "\n", "\r\n", "NA", "#", "\\"]


@settings(max_examples=20, phases=[Phase.generate])
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "statement": st.lists(st.sampled_from(PIECES), min_size=1).map("".join),
                "kind": st.sampled_from(["yes", "yes ", " no", "a, b", 'a "b"', "007", None]),
                "score": st.sampled_from([0.1, -100.0, 3.0, 1e-07, None]),
            }
        ).filter(lambda row: row["statement"].strip()),
        max_size=6,
    ),
    st.booleans(),
)
def test_the_same_texts_give_the_same_corpus_in_every_format(drawn, come_first):
    usual = [{"statement": text, "kind": "no", "score": 0.5} for text in TEXTS]
    drawn = [usual[0] | row for row in drawn]
    rows = drawn + usual if come_first else usual + drawn
    expected = [(r["statement"], r["kind"] and r["kind"].strip(), r["score"]) for r in rows]
    first = read(TYPED["json lines"](rows))
    assert [(each["text"], each["kind"], each["score"]) for each in first] == expected
    for name, save in (TYPED | DELIMITED).items():
        assert read(save(rows)) == first, name


@settings(max_examples=6, phases=[Phase.generate])
@given(
    st.lists(
        st.lists(
            st.tuples(
                st.sampled_from(["a", "NA", "#", '"', ",", "007", "-100", "語"]),
                st.sampled_from(["NOUN", "NOUN ", "_", "-100", "3"]),
            ),
            min_size=1,
            max_size=4,
        ),
        max_size=4,
    )
)
def test_the_same_tagged_words_give_the_same_corpus_in_every_format(drawn):
    sentences = tagged_sentences(9, 0) + drawn
    lists = [{"tokens": [w for w, _ in s], "pos": [t for _, t in s]} for s in sentences]
    cells = [{name: " ".join(values) for name, values in row.items()} for row in lists]
    words = [{"sent": n, "word": w, "pos": t} for n, s in enumerate(sentences) for w, t in s]
    first = read(TYPED["json lines"](lists))
    assert {tag for each in first[9:] for tag in each["pos"]} <= {"NOUN", "3", None}
    assert [each["form"] for each in first] == [row["tokens"] for row in lists]
    for name, save in TYPED.items():
        assert read(save(lists)) == read(save(words)) == first, name
    for name in ("csv", "spreadsheet", "all quoted", "tsv"):
        assert read(DELIMITED[name](words)) == first, name
        assert column(DELIMITED[name](cells), "pos") == [each["pos"] for each in first], name


@pytest.mark.parametrize(
    ("names", "texts"),
    [
        (["Satz", "Klasse"], TEXTS),
        (["claim_text", "verdict"], TEXTS),
        (["内容", "标签"], [f"这家店的{food}非常好吃" for food in "鱼虾肉饭面汤茶酒菜蛋饼糕"]),
        (["ข้อความ", "ป้าย"], [f"อาหารร้านนี้อร่อยมาก{n}" for n in range(12)]),
        (["text", "mood"], [f"w{n}" for n in range(12)]),
        (["name", "kind"], [f"Lake {letter}" for letter in "abcdefghijkl"]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_text_is_found_by_its_name_or_as_the_only_running_text(names, texts, order):
    table = pd.DataFrame(zip(texts, ["good", "bad"] * 6, strict=True), columns=names)
    table[names[::order]].to_csv("a.csv", index=False)
    assert column("a.csv", "text") == column(table, "text") == texts
    assert column("a.csv", names[1]) == column("a.csv", "label") == ["good", "bad"] * 6


@pytest.mark.parametrize("save", [DELIMITED["csv"], TYPED["parquet"], TYPED["frame"]])
def test_between_two_texts_the_user_chooses(save):
    rows = [{"good": text, "bad": text.replace("the", "a"), "by": "x"} for text in TEXTS]
    with pytest.raises(
        InputError, match=r"each of good, bad .* --text-column one of: good, bad, by"
    ):
        read(save(rows))
    with pytest.raises(InputError, match=r"no column 'Bad'.* one of: good, bad, by"):
        read(save(rows), text_column="Bad")
    assert column(save(rows), "good", text_column="bad") == TEXTS


def test_a_word_beside_its_own_text_is_no_table_of_words():
    TABLE.rename(columns={"statement": "sentence"}).assign(word="heron").to_csv("a.csv")
    assert column("a.csv", "text") == TEXTS


@pytest.mark.parametrize("order", [1, -1])
def test_texts_without_a_header_keep_their_first_row(order):
    TABLE.iloc[:, ::order].to_csv("a.csv", index=False, header=False)
    assert [(each["text"], each["label"]) for each in read("a.csv")] == [*TABLE.itertuples(False)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "0", "1.0", "NA", "-100"], [1, 0, 1, None, None]),
        (["-100", "-3", "+7"], [-100, -3, 7]),
        (["2.50", "-100", "1e3", ""], [2.5, -100.0, 1000.0, None]),
        (["007", "12"], ["007", "12"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["1", "NA", "many"], ["1", "NA", "many"]),
    ],
)
def test_a_column_of_numbers_holds_numbers(cells, expected):
    rows = [{"text": text, "n": cell, "by": "x"} for text, cell in zip(TEXTS, cells, strict=False)]
    assert list(map(repr, column(DELIMITED["csv"](rows), "n"))) == list(map(repr, expected))


def test_a_type_is_that_of_the_whole_corpus():
    TABLE.to_csv(write("data/train.csv", ""), index=False)
    write("data/test.csv", "statement;label\nit rained all day long;0,5\n")
    assert column("data", "label")[-3:] == [0.0, 1.0, 0.5]


@pytest.mark.parametrize(
    "texts",
    [
        ['"Well, it rained ."', '"It was warm ."', *TEXTS],
        [*TEXTS * 30, '" We left early .', "Then it rained .", 'So we came back . "'],
        [*TEXTS, 'a 5" nail , he said', '"So, no"'],
    ],
)
def test_quotes_between_tabs_stay_unless_a_writer_put_them_there(texts):
    write("a.tsv", "label\ttext\n" + "".join(f"{n % 2}\t{t}\n" for n, t in enumerate(texts)))
    assert column("a.tsv", "text") == texts


def test_the_tabs_of_excel_and_the_commas_of_r():
    write("a.tsv", 'text\tlabel\nit was a fine day\ta\n"no, not at all"\tb\n"say ""no"" now"\ta\n')
    assert column("a.tsv", "text")[1:] == ["no, not at all", 'say "no" now']
    write("a.csv", '"text","kind"\n"1","we say \\"no\\" to it",NA\n"2","NA is a word","NA"\n')
    assert [(s["text"], s["kind"]) for s in read("a.csv")] == [
        ('we say "no" to it', None),
        ("NA is a word", "NA"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'text,label\nfine by me,1\n"never closed,0\nso "be" it,1\n', "line 3: a quote"),
        ("a.csv", "text,label\nfine by me,1\nwell, not me,0\n", "line 3: expected 2"),
        ("a.csv", "a,b\n1,2\n3,4\n", "line 1"),
        ("a.json", '{"text": ["a b c d", "e f"], "label": [0, 1]}', "orient='records'"),
        ("a.json", "just some words\n", "line 1: this is not a JSON object"),
        ("a.parquet", "version 1\noid sha256:0\n", "no whole Parquet.*git lfs"),
        ("a.xlsx", b"PK\x03\x04", "workbook"),
    ],
)
def test_a_table_is_never_read_as_plain_text(name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(name, content))


@pytest.mark.parametrize("save", [DELIMITED["csv"], TYPED["parquet"], TYPED["frame"]])
@pytest.mark.parametrize(
    ("name", "marks"), [("is_test", [False, True]), ("is_train", [1, 0]), ("set", ["TRAIN", "te"])]
)
def test_any_column_can_be_the_split(save, name, marks):
    rows = TABLE.assign(**{name: marks * 6}).to_dict("records")
    assert column(save(rows), "split", split_column=name) == ["train", "test"] * 6


def test_a_mark_is_pointed_out_and_columns_can_name_it_too():
    TABLE.assign(is_test=[False, True] * 6).to_csv("a.csv", index=False)
    assert "--split-column is_test" in encoders.preview("store", corpus="a.csv").warnings[0]
    assert column("a.csv", "split", columns="form,label,split") == ["train", "test"] * 6
    with pytest.raises(InputError, match="the split '0' is none of"):
        read("a.csv", split_column="label")


def test_what_is_no_label_blocks_nothing():
    rows = [{"text": t, "label": 1, "at": [0, 3], "by": {"a": 1}, "note": "x"} for t in TEXTS * 30]
    rows[-1] |= {"note": "long " * 9000, "late": "y"}
    rows.append({"text": " ", "label": 0})
    preview = encoders.preview("store", corpus=TYPED["json lines"](rows))
    assert (preview.sentences, list(preview.tasks)) == (360, ["label", "late"])
    assert "no tasks: at, by, note" in preview.warnings[0]
    assert "left out: 1, from line 361" in preview.warnings[1]


@pytest.fixture
def entities():
    tags = datasets.Sequence(datasets.ClassLabel(names=["O", "B-PER"]))
    features = datasets.Features(
        {"tokens": datasets.Sequence(datasets.Value("string")), "ner": tags}
    )
    rows = {"tokens": [["Ada", "ran", f"w{n}"] for n in range(8)], "ner": [[1, 0, -1]] * 8}
    whole = datasets.Dataset.from_dict(rows, features)
    return datasets.DatasetDict(train=whole.select([5, 1, 2, 3]), validation=whole.select([6, 7]))


def as_on_the_hub(splits):
    write("data/README.md", "# Entities\n")
    for split, rows in splits.items():
        for n in range(2):
            rows.shard(2, n).to_parquet(write(f"data/data/{split}-0000{n}-of-00002.parquet", ""))
    return "data"


def as_saved(splits):
    splits.save_to_disk("data", num_shards=dict.fromkeys(splits, 2))
    datasets.load_from_disk("data").filter(lambda _: True)
    return "data"


@pytest.mark.parametrize("save", [lambda splits: splits, as_saved, as_on_the_hub])
def test_a_dataset_keeps_its_splits_its_selection_and_the_names_of_its_classes(entities, save):
    found = read(save(entities))
    assert [each["form"][2] for each in found] == ["w5", "w1", "w2", "w3", "w6", "w7"]
    assert [each["split"] for each in found] == ["train"] * 4 + ["dev"] * 2
    assert found[0]["ner"] == ["B-PER", "O", None]


@pytest.mark.parametrize("save", [as_saved, as_on_the_hub])
def test_a_missing_shard_is_refused(entities, save):
    min(Path(save(entities)).rglob("*-00001-of-*")).unlink()
    with pytest.raises(InputError, match="has 1 of the 2 files"):
        read("data")


def test_a_frame_is_built_selected_and_probed_with_its_numbers(model):
    texts = [f"{text}\n  number {n} " for n in range(6) for text in TEXTS]
    table = pd.DataFrame({"text": texts, "label": [0, 1] * 36, "north": np.arange(72) / 7})
    table["gaps"] = [None, 3] * 36
    features = encoders.build("store", model, table, layers=[0]).features
    firsts = features.select(position=0)
    assert list(firsts.context()["text"]) == texts
    assert np.array_equal(firsts.numpy(0, "north")[1], table["north"])
    assert len(firsts.select(label=1)) == len(firsts.select(label="1")) == 36
    assert str(firsts.words["gaps"][1]) == "3"
    assert probes.run(features)[["task", "classes"]].to_numpy().tolist() == [["label", 2]]
    assert probes.run(features, task="north")["metric"][0] == "r2"
    table.assign(more=table["north"] * 2).to_csv("more.csv")
    featstore.open("store").add_labels("sentences", "more.csv")
    assert featstore.open("store").features().column("more").iloc[-1] == 2 * 71 / 7
