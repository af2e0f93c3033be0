import csv
import gzip
from pathlib import Path

import pandas as pd
import pytest

import encoders
from featstore import InputError, SettingError

TREEBANK = """\
# newdoc id = letters
# sent_id = a-1
# text = I don't know.
1|I|I|PRON|PRP|Case=Nom;Person=1|4|nsubj|_|_
2-3|don't|_|_|_|_|_|_|_|_
2|do|do|AUX|VBP|_|4|aux|_|_
3|n't|not|PART|RB|_|4|advmod|_|_
4|know|know|VERB|VB|_|0|root|_|SpaceAfter=No
4.1|knew|know|VERB|VBD|_|_|_|_|_
5|.|.|PUNCT|.|_|4|punct|_|_

# newdoc id = notes
# sent_id = b-1
1-2|Del|_|_|_|_|_|_|_|SpaceAfter=No
1|De|de|ADP|_|Number[psor]=Sing|_|_|_|_
2|el|el|DET|_|_|_|_|_|_
3|_|_|SYM|_|_|_|_|_|_
4|10 000|10 000|NUM|_|_|_|_|_|_
5|#|#|_|_|_|_|_|_|_
""".replace("|", "\t").replace(";", "|")

COLUMNS = '# sent_id = x\nNew York\tGPE\n#tag\tNIL\nNA\tNone\n\n#\tSYM\n"\t_\ncafé\tCON\n'
TEXT = "the dog\u00a0 sees\n\n# a b\u2028c\x85d\n"


@pytest.fixture
def read(model):
    """The features of a corpus whose train and test files both hold `content`."""
    stores = (f"store-{number}" for number in range(100))

    def build(content, suffix=".conllu", **settings):
        files = {split: Path(split + suffix) for split in ("train", "test")}
        for path in files.values():
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        built = encoders.build(next(stores), model, layers=0, **files, **settings)
        return built.features.select(split="train")

    return build


def values(column):
    return [None if pd.isna(value) else value for value in column]


def test_conllu_ranges_and_empty_nodes_are_not_words(read):
    words = read(TREEBANK).words
    assert list(words["form"]) == ["I", "do", "n't", "know", ".", "De", "el", "_", "10 000", "#"]
    assert list(words)[4:9] == ["upos", "xpos", "lemma", "head", "deprel"]
    assert values(words["head"]) == [4, 4, 4, 0, 4, *[None] * 5]
    assert values(words["upos"])[5:] == ["ADP", "DET", "SYM", "NUM", None]
    assert values(words["lemma"])[7] == "_"
    assert values(words["Case"]) == ["Nom", *[None] * 9]
    assert values(words["Number[psor]"]) == [*[None] * 5, "Sing", *[None] * 4]


def test_ids_documents_multiwords_and_spacing_are_kept(read):
    features = read(TREEBANK)
    firsts = features.select(position=0)
    assert list(firsts.column("sentence_id")) == ["a-1", "b-1"]
    assert list(firsts.column("document_id")) == ["letters", "notes"]
    assert list(firsts.column("document")) == [0, 1]
    assert list(firsts.context()["text"]) == ["I don't know.", "Del_ 10 000 #"]
    assert values(features.column("multiword"))[:3] == [None, "don't", None]


def test_columns_keep_awkward_words_and_labels(read):
    words = read(COLUMNS, ".tsv", columns="form,sem").words
    assert list(words["form"]) == ["New York", "#tag", "NA", "#", '"', "café"]
    assert values(words["sem"]) == ["GPE", "NIL", "None", "SYM", None, "CON"]
    assert list(words["sentence"]) == [0, 0, 0, 1, 1, 1]


def test_an_underscore_skips_a_column_and_a_header_is_no_word(read):
    features = read("id\tWord\tx\tpos\n1\tdog\ty\tN\n", ".tsv", columns="_,form,_,pos")
    assert features.words.iloc[:, 3:].to_dict("records") == [{"form": "dog", "pos": "N"}]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_table_saved_by_pandas_keeps_its_words(read, quoting):
    table = pd.DataFrame({"form": ['"', '5"', ",", "dog"], "label": ["Q", "N", ",", "N"]})
    words = read(table.to_csv(sep="\t", index=False, quoting=quoting), ".tsv").words
    assert words[["form", "label"]].equals(table)


def test_a_table_saved_by_r_keeps_its_words_and_gaps(read):
    saved = '"word"\t"pos"\t"n"\n"From"\tNA\t3\n"\\""\t"PUNCT"\tNA\n"NA"\t"NA"\t4\n'
    words = read(saved, ".tsv", columns="form,upos,n").words
    assert list(words["form"]) == ["From", '"', "NA"]
    assert (values(words["upos"]), values(words["n"])) == ([None, "PUNCT", "NA"], ["3", None, "4"])


def test_an_empty_last_cell_is_no_label_and_docstart_is_no_word(read):
    features = read("a\tX\nb\t\n\n-DOCSTART-\tO\n\nc\tY\n", ".tsv")
    assert values(features.column("label")) == ["X", None, "Y"]
    assert list(features.column("document")) == [0, 0, 1]


def test_columns_of_a_treebank_give_the_same_words(read):
    words = read(TREEBANK, columns="_,form,_,_,_,_,_,_,_,misc").words
    assert words["form"].equals(read(TREEBANK).words["form"])
    assert values(words["misc"])[3] == "SpaceAfter=No"


def test_a_table_without_sentence_breaks_is_refused(read):
    with pytest.raises(InputError, match="300 words and no blank line"):
        read("dog\tN\n" * 300, ".tsv")


def test_words_in_the_second_column_are_not_taken_for_labels(read):
    swapped = "N\tdog\nN\tcat\nV\tsees\nN\tbird\n"
    with pytest.raises(InputError, match="--columns label,form"):
        read(swapped, ".tsv")
    assert list(read(swapped, ".tsv", columns="label,form").column("label")) == list("NNVN")


def test_plain_text_splits_only_at_spaces_and_line_ends(read):
    features = read(TEXT, ".txt")
    assert list(features.column("form")) == ["the", "dog\u00a0", "sees", "#", "a", "b\u2028c\x85d"]
    assert features.tasks == []


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip without the extension": lambda text: gzip.compress(text.encode()),
    "no last newline": lambda text: text.rstrip("\n"),
    "more blank lines": lambda text: "\n" + text.replace("\n\n", "\n\n\n") + "\n\n",
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("text", [TREEBANK, COLUMNS, TEXT], ids=["conllu", "columns", "text"])
def test_however_a_file_was_saved_it_reads_the_same(read, text, saved):
    assert read(SAVED_AS[saved](text), "").context().equals(read(text, "").context())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TREEBANK.replace("\taux\t_", "\taux"), "line 6: CoNLL-U has 10 .* has 9"),
        (TREEBANK.replace("\n\n", "\n"), "line 13: word 6 should come next"),
        (TREEBANK.replace("\t0\troot", "\t9\troot"), "line 8: the head must be .* 0 to 5"),
        (TREEBANK.replace("Case=Nom", "Nom"), "line 4: write the feature 'Nom' as Name=Value"),
        (TREEBANK.replace("Person=1", "Case=Acc"), "line 4: the feature Case is given twice"),
        (TREEBANK.replace("1-2\t", "1-6\t"), "line 14: this multiword token runs past"),
        (TREEBANK.replace("know\tknow", "knöw\tknow").encode("latin-1"), "line 8: .*UTF-8"),
        (gzip.compress(TREEBANK.encode())[:-20], "cut short or damaged"),
        ("", "holds no sentences"),
        ("# only a comment\n\n", "holds no sentences"),
    ],
    ids=range(10),
)
def test_a_bad_treebank_names_file_and_line_and_makes_no_store(read, content, message):
    with pytest.raises(InputError, match=rf"train\.conllu.*{message}"):
        read(content)
    assert not Path("store-0").exists()


def test_a_row_with_other_columns_names_its_line(read):
    with pytest.raises(InputError, match=r"line 3: expected 2 .* found 3"):
        read("a\tX\nb\tY\nc\tZ\tW\n", ".tsv")
    with pytest.raises(InputError, match=r"line 1: cannot tell .* --columns"):
        read("a\tX\tY\n", ".tsv")


@pytest.mark.parametrize("columns", ["sem", "form,form", "form,a,a", "form,text", "form,"])
def test_impossible_columns_are_refused(read, columns):
    with pytest.raises(SettingError, match="--columns"):
        read(COLUMNS, ".tsv", columns=columns)
