"""What is particular to each format, and what cannot be told from a file."""

import json

import pandas as pd
import pytest

from corpus_support import WRITERS, sentences_of, tagged, write
from featstore import InputError, SettingError
from support import tagged_sentences

ORDINARY = tagged_sentences(12, 0)

TREES = """\
*x*x*x*x*x*x*x*x*x*x*
*x*  A banner     *x*

( (S (NP-SBJ-1 (NNP Ada) )
    (VP (VBD ate) (NP (-NONE- *-1) ) (-LRB- -LRB-) (CD 1\\/2) (-RRB- -RRB-) )
    (. .) ))
((FRAG (-NONE- *U*)))
(TOP (INTJ (UH Oh))) (TOP (NP (# #)))
"""
DERIVATIONS = """\
ID=wsj_0201.1 PARSER=GOLD NUMPARSE=1
(<T S[dcl] 1 2> (<L NP NNP NN Ada NP>) (<L S[dcl]\\NP VBD VBD ate S[dcl]\\NP_7>) )
ID=wsj_0202.1 PARSER=GOLD NUMPARSE=1
(<T (S\\NP)/NP 0 2> (<L (S\\NP)/NP SYM SYM > (S\\NP_1)/NP_2>) (<L RRB -RRB- -RRB- ) RRB>) )
"""


def labels_of(content, name="corpus", **options):
    return [
        {"form": s.forms, **s.all_labels()} for s in sentences_of(write(name, content), **options)
    ]


def test_trees_lose_their_traces_and_keep_their_escapes():
    first, *others = labels_of(TREES)
    assert first["form"] == ["Ada", "ate", "-LRB-", "1\\/2", "-RRB-", "."]
    assert first["pos"] == ["NNP", "VBD", "-LRB-", "CD", "-RRB-", "."]
    assert [each["form"] for each in others] == [["Oh"], ["#"]]


def test_derivations_give_supertags_the_original_pos_and_documents():
    assert labels_of(DERIVATIONS) == [
        {"form": ["Ada", "ate"], "ccg": ["NP", "S[dcl]\\NP"], "pos": ["NN", "VBD"]},
        {"form": [">", ")"], "ccg": ["(S\\NP)/NP", "RRB"], "pos": ["SYM", "-RRB-"]},
    ]
    assert [each.document_id for each in sentences_of("corpus")] == ["wsj_0201", "wsj_0202"]


def test_conll_2003_has_named_columns_and_documents():
    text = "-DOCSTART- -X- O O\n\nAda NNP B-NP B-PER\nate VBD B-VP O\n\n" * 2
    first = {"form": ["Ada", "ate"], "pos": ["NNP", "VBD"], "chunk": ["B-NP", "B-VP"]}
    assert labels_of(text) == [first | {"ner": ["B-PER", "O"]}] * 2
    assert all(each.starts_document for each in sentences_of("corpus"))


def test_conllu_plus_gives_its_own_columns_in_any_order():
    text = "# global.columns = FORM SEM:TAG UPOS\n# sent_id = 1\n#\tNIL\tSYM\ndog\tCON\tNOUN\n"
    (sentence,) = labels_of(text)
    assert (sentence["form"], sentence["SEM:TAG"]) == (["#", "dog"], ["NIL", "CON"])
    assert sentence["upos"] == ["SYM", "NOUN"]


def test_conllx_keeps_features_that_have_no_names():
    (sentence,) = labels_of("1\tHunde\tHund\tN\tNN\tpl|case=nom\t0\tROOT\t_\t_\n")
    assert (sentence["feats"], sentence["case"]) == (["pl|case=nom"], ["nom"])


def test_json_lines_take_numbers_and_gaps_and_pass_over_spans():
    table = pd.DataFrame(
        {"id": [7], "tokens": [["a", "b"]], "ner": [[3.0, None]], "at": [[[0, 1]]]}
    )
    text = table.to_json(orient="records", lines=True)
    assert labels_of(text) == [{"form": ["a", "b"], "ner": ["3", None]}]
    assert sentences_of("corpus")[0].id == "7"


def test_a_sentence_named_only_in_its_first_row_goes_on_below():
    text = 'Sentence #,Word,POS,Tag\nSentence: 1,A,DT,O\n,",",",",O\nSentence: 2,NA,NNP,B-geo\n'
    assert labels_of(text) == [
        {"form": ["A", ","], "POS": ["DT", ","], "Tag": ["O", "O"]},
        {"form": ["NA"], "POS": ["NNP"], "Tag": ["B-geo"]},
    ]


def test_a_csv_may_hold_a_sentence_in_each_row():
    text = 'id,sentence,pos\n1,"a dog , too",DT NN PUNCT RB\n2,it ate,PRP VBD\n'
    assert labels_of(text)[1] == {"form": ["it", "ate"], "pos": ["PRP", "VBD"]}


def test_the_index_that_pandas_adds_is_no_task():
    words = [(n, *word) for n, sentence in enumerate(ORDINARY) for word in sentence]
    text = pd.DataFrame(words, columns=["sentence", "token", "upos"]).to_csv()
    assert tagged(write("corpus.csv", text), "upos") == ORDINARY
    assert list(labels_of(text)[0]) == ["form", "upos"]


def test_the_format_flag_wins_and_columns_rename():
    text = WRITERS["slash"][1](ORDINARY)
    assert labels_of(text, format="text")[0] == {"form": text.split("\n")[0].split()}
    assert tagged("corpus", "pos", columns="form,pos") == ORDINARY
    with pytest.raises(SettingError, match="only rename"):
        sentences_of("corpus", columns="pos,form")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TREES.replace("(. .) ))", "(. .) )"), "line 7: a tree begins, but that of line 4"),
        (TREES.replace("(# #)))", "(# #))"), "line 8: this tree is never closed"),
        (TREES.replace("(. .) ))", "(. .) )))"), r"line 6: '\)' stands outside a tree"),
        (TREES.replace("VBD ate", "VBD ate up"), "line 5: 'VBD ate up' is not a"),
        (DERIVATIONS.replace("_7>) )", "_7>)"), "line 2: this is not a whole CCGbank"),
        (DERIVATIONS + "ID=wsj_0202.2\n", "line 5: wsj_0202.2 has no derivation"),
        (WRITERS["slash"][1](ORDINARY) + "a/DET dog\n", "line 13: 'dog' is not word/TAG"),
        ("a_DT/B-NP dog_NN/I-NP\n", "line 1: .* both / and _.*--corpus-format"),
        ('{"tokens": ["a", "b"], "pos": ["X"]}\n', "line 1: it has 2 words, but 1 values of pos"),
        ('{"tokens": ["a"]}\n{"tokens": ["a"\n', "line 2: this is not a JSON object"),
        ('{"n": 1, "m": 2}\n', "line 1: no column has a text.*one of: n, m"),
        (json.dumps([{"tokens": ["a"]}] * 2)[:-1], "line 1: .*its array is not closed"),
        ("( (S (NP The dog)\n  (VP barks)))\n", r"line 1: .* is not a \(TAG word\) leaf"),
        ("sent,word,pos\n1,a,X\n2,b,X\n1,c,X\n", "line 4: sentence '1' comes back"),
        ("sent,position,word,pos\n1,2,a,X\n1,1,b,X\n", "line 3: position 1 follows 2"),
        ("sent,word,pos\n1,a,X\n1,,,X\n", "line 3: expected 3 comma-separated"),
        ("word,pos\n" + "a,X\n" * 300, "300 words and no blank line.*sentence ids"),
        ("tokens,pos\n\"['a', 'b']\",\"['X', 'Y']\"\n", "written as lists.*JSON Lines"),
        ("a DT\ndog NN\n\n# part two\n# note\nit PRP\n", "line 5: .*comment, or the word #"),
    ],
    ids=lambda given: str(given)[-24:],
)
def test_what_is_malformed_or_ambiguous_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=f"corpus.*{message}"):
        labels_of(content)


@pytest.mark.parametrize(
    "text",
    [
        "( He left early ) she said .\nNo .\n",
        "Yes , the word is out\nText me , please\n",
        "and/or his/her either/or dog\n",
        "".join(f"w{n} l{n}\n" for n in range(30)),
        "".join(f"the {n} keys {v} here .\n" for n in "abcdefgh" for v in ("is", "are")),
        "我们今天去公园散步。\n天气非常好。\n\n他在家里看书。\n" * 3,
        "{ sic } it ran\nit ran\n",
        "Hello .\nThanks !\n\nGo on\nI see\n",
    ],
)
def test_plain_text_that_looks_a_little_like_a_format_is_text(text):
    assert labels_of(text) == [{"form": line.split()} for line in text.split("\n") if line]
