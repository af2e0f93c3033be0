"""What a model is given for each line: templates, pairs, chats and spans, before any tokenizer."""

from pathlib import Path

import pandas as pd
import pytest

import encoders
from featstore.errors import InputError, NotFoundError, SettingError
from text_support import jsonl

CHAT = [{"role": "user", "content": "Hi, it's me"}, {"role": "assistant", "content": "Yes?\n"}]
CITIES = "statement,label,city,size\nThe city of Niger is in Nigeria.,1,Niger, 1.50\n"


def first_text(corpus, **settings):
    return encoders.preview("store", None, corpus, **settings).text


@pytest.fixture
def cities():
    Path("c.csv").write_text(CITIES)
    return "c.csv"


def test_a_template_gets_each_cell_as_written(cities):
    text = "The city of Niger is in Nigeria."
    assert first_text(cities, template="{{{statement}}}\n{size}") == [f"{{{text}}}\n 1.50"]
    assert first_text(cities, template="True? {text}") == [f"True? {text}"]
    assert first_text(["a  b"], template="<{text}>") == ["<a  b>"]
    assert first_text([{"a.b": "{x}", "n": 3}], template="{a.b}={n}") == ["{x}=3"]


def test_a_template_of_other_columns_makes_them_the_text_and_keeps_equal_prompts_together(model):
    rows = [{"statement": f"{n} is said of it", "city": f"c{n // 4}", "n": n} for n in range(80)]
    pd.DataFrame(rows).to_csv("c.csv", index=False)
    table = encoders.build("store", model, "c.csv", template="where is {city}").features.table
    assert list(table["text"]) == list("where is " + table["city"])
    assert (table["split"].nunique(), table.groupby("text")["split"].nunique().max()) == (3, 1)
    words = encoders.build("store", model, "c.csv", corpus_name="words").features.words
    assert len(words) == 400


def test_a_pair_and_a_template_over_it():
    Path("p.tsv").write_text("id\tsentence_A\tsentence_B\tlabel\n1\tA dog runs \tIt runs\tyes\n")
    assert first_text("p.tsv", text_column="sentence_A,sentence_B") == ["A dog runs ", "It runs"]
    joined = {"template": "{sentence_B}? {sentence_A}"}
    assert first_text("p.tsv", **joined) == ["It runs? A dog runs "]
    halves = {"text_column": "sentence_A,sentence_B", "template": "So {sentence_B}"}
    assert first_text("p.tsv", **halves) == ["A dog runs ", "So It runs"]
    assert list(encoders.preview("store", None, "p.tsv", **halves).tasks) == ["label"]


def test_a_column_with_a_comma_in_its_name_is_no_pair():
    Path("q.csv").write_text('"Question, translated",label\nIs it so,1\n')
    assert (
        encoders.preview("store", None, "q.csv", text_column="Question, translated").rows == "word"
    )


def test_chats_are_the_same_however_they_were_saved():
    frame = pd.DataFrame({"messages": [CHAT], "label": [1]})
    frame.to_csv("repr.csv", index=False)
    frame.to_parquet("c.parquet")
    frame.assign(
        messages=frame["messages"].map(lambda x: pd.Series(x).to_json(orient="values"))
    ).to_csv("json.csv", index=False)
    names = {"user": "human", "assistant": "gpt"}
    shared = [{"from": names[m["role"]], "value": m["content"]} for m in CHAT]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in CHAT]
    files = [jsonl("s.jsonl", [{"conversations": shared}]), jsonl("p.jsonl", [{"messages": parts}])]
    for corpus in (frame, [CHAT], "repr.csv", "json.csv", "c.parquet", *files):
        assert first_text(corpus, chat=True, system="S") == ["S", "Hi, it's me", "Yes?\n"]


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"w": "cat"}, {"span": "w"}, "'cat' from w does not occur"),
        ({"w": "the"}, {"span": "w"}, "'the' from w occurs 2 times"),
        ({"w": ""}, {"span": "w"}, "w is empty"),
        ({"w": None}, {"span": "w"}, "w is empty"),
        ({"w": [4, 99]}, {"span": "w"}, "from 4 to 99, and the text has 20 characters"),
        ({"w": [4, 4]}, {"span": "w"}, "from 4 to 4"),
        ({"w": [-1, 4]}, {"span": "w"}, "from -1 to 4"),
        ({"w": [1, 2, 3, 4]}, {"span": "w"}, "is no span"),
        ({"w": ["dog", "bank"]}, {"span": "w,v"}, "must be one in each column"),
        ({"w": [0, 3]}, {"span": "w", "text_column": "text,v"}, "any of 2 texts"),
        ({"w": None}, {"template": "{text} {w}"}, "no text under 'w'"),
        ({"w": None}, {"text_column": "text,w"}, "no text under 'w'"),
    ],
)
def test_a_bad_cell_is_named_by_its_line(row, settings, message):
    good = {"text": "the dog and the bank", "w": "dog", "v": "and then"}
    good |= {"v": "and"} if "text_column" not in settings else {}
    with pytest.raises(InputError, match=f"t.jsonl, line 2: .*{message}"):
        first_text(jsonl("t.jsonl", [good, good | row]), **settings)


@pytest.mark.parametrize(
    ("turns", "settings", "message"),
    [
        ([], {}, "is no chat"),
        ([{"content": "x"}], {}, "has no role"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "something else than text"),
        (CHAT * 501, {}, "limit of 1,000 turns"),
        ([{"role": "system", "content": "x"}], {"system": "y"}, "has a system prompt already"),
    ],
)
def test_a_bad_chat_is_named_by_its_line(turns, settings, message):
    with pytest.raises(InputError, match=f"t.jsonl, line 2: .*{message}"):
        first_text(
            jsonl("t.jsonl", [{"messages": CHAT}, {"messages": turns}]), chat=True, **settings
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "{town}"}, "no column 'town'. Give --template one of: statement, label"),
        ({"span": "town"}, "no column 'town'. Give --span one of"),
        ({"template": "True?"}, "names no column"),
        ({"template": "{statement"}, "Cannot read --template"),
        ({"template": '{"a": {statement}}'}, "a brace as {{ or }}"),
        ({"template": "{city}", "text_column": "statement"}, "leaves out the text"),
        ({"template": "{city} {city}", "span": "city"}, "stands twice"),
        ({"text_column": "statement,city,size"}, "one text or two, and not 3"),
        ({"text_column": "statement,city", "rows": "word"}, "have no --rows word"),
        ({"chat": True, "rows": "word"}, "--chat needs --rows text"),
        ({"system": "x"}, "needs --chat"),
        ({"rows": "span"}, "needs --span"),
        ({"rows": "text", "span": "city"}, "--span needs --rows span"),
        ({"role": "user"}, "--role is for --chat"),
    ],
)
def test_settings_that_do_not_fit(cities, settings, message):
    with pytest.raises((InputError, SettingError), match=message):
        first_text(cities, **settings)


def test_chats_need_their_flag():
    corpus = jsonl("t.jsonl", [{"messages": CHAT}])
    for settings in ({}, {"text_column": "messages"}):
        with pytest.raises(InputError, match="ive --chat"):
            first_text(corpus, **settings)


def test_a_backslash_and_an_n_on_the_command_line(cities, command):
    line = f"build --corpus {cities} --dry-run --template"
    assert "has a backslash and an n" in command(rf"{line} 'Q:\n{{statement}}'", 2).output
    assert r"'\\nabla The" in command(rf"{line} '\\nabla {{statement}}'").output


def test_strings_are_texts_unless_they_may_be_paths(cities):
    assert first_text(["and/or so on", "b"]) == ["and/or so on"]
    assert first_text(["你好", "世界"]) == ["你好"]
    assert first_text(["Paris", "Rome"], rows="text") == ["Paris"]
    assert first_text(pd.Series(["a b", "c"])) == ["a b"]
    assert first_text([cities], rows="text") == ["The city of Niger is in Nigeria."]
    assert encoders.preview("store", None, ["a b", "c d e"], rows="word").words == 5
    for paths in (["corpsu"], ["my data.csv"], [cities, "no such"]):
        with pytest.raises(NotFoundError, match="does not exist"):
            first_text(paths)
    with pytest.raises(InputError, match="row 1: give a text, and not ' '"):
        first_text(["a b", " "])
