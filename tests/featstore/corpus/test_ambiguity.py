"""Tables in which a header, a text or a label could be taken for something else."""

import json

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import encoders
import probes
from corpus_support import TEXTS, WRITERS, column, read, sentences_of, write
from featstore import InputError
from featstore.corpus import source
from featstore.corpus.columns import LabelType
from support import tagged_sentences

ORDINARY = tagged_sentences(12, 0)


def table(header, row, name="a.csv", count=12):
    rows = (
        row.format(n=n, bit=n % 2, text=TEXTS[n % 12], twice=TEXTS[n // 2 % 12])
        for n in range(count)
    )
    return write(name, "\n".join([header, *rows]) + "\n")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("text,c0", "{text},c{bit}"),
        ("text,E-mail", "{text},c{bit}"),
        ("text,2019,2020", "{text},{bit},{n}"),
        ("#,Review body,Stars", "{n},{text},{bit}"),
        ("review,words,label", "{text},7,{bit}"),
        ("word,context,label", "heron,{text},{bit}"),
        ("text,label,comment", "{text},{bit},this one is not so clear {n}"),
    ],
)
def test_the_header_and_the_text_are_found(header, row):
    assert column(table(header, row), "text") == TEXTS


def test_a_sentence_may_come_twice_beside_a_word():
    found = column(table("word,sentence,label", "w{n},{twice},{bit}", count=24), "text")
    assert found[::2] == TEXTS


def test_texts_may_all_begin_with_a_hashtag_or_hold_a_comma():
    assert len(read(table("text,label", "#so {text},{bit}"))) == 12
    assert len(read(table("text", "well , {text}", "a.tsv"))) == 12


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("Great film,joy", "{text},c{bit}", "a header"),
        ("Customer review", "{text}", "a header"),
        ("sentence,body,label", "s{n},{text},{bit}", "each of sentence, body"),
        ("prompt,essay,label", "write about a bird,{text},{bit}", "each of prompt, essay"),
        ("text,ner_tags", "Ann ran {n},\"['B-PER', 'O', 'O']\"", "written as lists"),
    ],
)
def test_what_could_be_meant_otherwise_is_refused(header, row, message):
    with pytest.raises(InputError, match=message):
        read(table(header, row))


def test_a_label_that_only_the_first_row_of_a_long_file_has_may_be_a_name():
    rows = WRITERS["wnut"][1](ORDINARY * 60)
    with pytest.raises(InputError, match="is 'Wort STTS' a header"):
        read(write("a.tsv", f"Wort\tSTTS\n{rows}"))
    assert read(write("a.tsv", f"Oh\tINTJ\n{rows}Ah\tINTJ\n"))[0]["form"][0] == "Oh"


def test_columns_without_tags_are_not_plain_text():
    write("a.txt", "".join("".join(f"{w} {w}s dep\n" for w, _ in s) + "\n" for s in ORDINARY))
    with pytest.raises(InputError, match="--columns form,_,label"):
        read("a.txt")
    assert len(read("a.txt", columns="form,_,label")) == len(ORDINARY)


def test_classes_never_merge_into_one_number_or_pass_for_ids():
    write("a.csv", f"text,part,number\n{TEXTS[0]},1.1,sg\n{TEXTS[1]},1.10,pl\n")
    assert [(each["part"], each["number"]) for each in read("a.csv")] == [
        ("1.1", "sg"),
        ("1.10", "pl"),
    ]


def test_floats_are_the_same_in_a_frame():
    frame = pd.DataFrame({"text": TEXTS[:2], "a": np.float32([0.1, np.nan]), "b": [1e16, 1e-120]})
    assert [(each["a"], each["b"]) for each in read(frame)] == [(0.1, 1e16), (None, 1e-120)]
    with pytest.raises(InputError, match="two columns of one name"):
        read(frame.set_axis(["text", "a", "a"], axis=1))


def test_odd_and_late_keys_of_json():
    rows = [{"id": [1, 2], "doc": {}, "tokens": ["a", "b"], "pos": ["X", "Y"], "ner": None}] * 300
    rows.append(rows[0] | {"ner": ["O", "B"]})
    assert read(write("a.json", json.dumps(rows)))[-1]["ner"] == ["O", "B"]


def test_dicts_of_words_keep_their_split_and_label():
    rows = [{"tokens": ["a", s], "label": s, "split": s} for s in ("test", "train")]
    assert read(rows) == read(pd.DataFrame(rows))
    assert column(rows, "split") == ["test", "train"]


def test_no_split_of_a_saved_dataset_is_dropped_silently(caplog):
    part = datasets.Dataset.from_dict({"text": TEXTS})
    datasets.DatasetDict(train=part, test_matched=part, extra=part).save_to_disk("data")
    assert column("data", "split") == ["train"] * 12 + ["test"] * 12
    assert "Left out, as no split is in their names: extra" in caplog.text


def test_a_quote_of_r_at_the_end_of_a_text():
    write("a.tsv", '"text"\t"label"\n"The screen is 12\\""\t1\n"We all went home"\t0\n')
    assert column("a.tsv", "text") == ['The screen is 12"', "We all went home"]


def test_feather_is_read_and_huge_values_are_refused():
    pd.DataFrame({"text": TEXTS}).to_feather("a.arrow")
    assert column("a.arrow", "text") == TEXTS
    huge = pa.array([" " * 20_000_000]).dictionary_encode().take([0] * 64)
    pq.write_table(pa.table({"text": huge}), "a.parquet", compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="limit"):
        read("a.parquet")


def test_the_text_column_may_be_one_of_words():
    write("a.csv", "sent,Wort,pos\n1,ein,DET\n1,Hund,NOUN\n2,ja,INTJ\n")
    assert column("a.csv", "form", text_column="Wort") == [["ein", "Hund"], ["ja"]]


def test_comments_above_a_commented_header_count():
    write("a.tsv", "# newdoc id = d1\n# word\tpos\n" + WRITERS["wnut"][1](ORDINARY))
    assert sentences_of("a.tsv")[0].document_id == "d1"


def test_numbers_that_are_stored_as_text_keep_their_results(model, monkeypatch):
    path = table("text,label", "{text} number {n},{bit}", count=60)
    with monkeypatch.context() as earlier:
        earlier.setattr(source, "READER_VERSION", 2)
        earlier.setattr(LabelType, "see", lambda *_: None)
        probes.run(encoders.build("store", model, path, layers=[0]).features)
    again = encoders.build("store", model, path, layers=[0]).features
    assert (set(again.words["label"]), probes.run(again)["cached"][0]) == ({"0", "1"}, True)
    anew = encoders.build("store", model, path, layers=[0], overwrite=True).features
    assert set(anew.words["label"]) == {0, 1}
