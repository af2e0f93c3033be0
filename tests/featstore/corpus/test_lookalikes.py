"""Files that resemble another layout: each is read as meant, or the user is told."""

import gzip

import pandas as pd
import pytest
import torch

from corpus_support import WRITERS, files_of, sentences_of, tagged, write
from featstore import InputError
from support import tagged_sentences

ORDINARY = tagged_sentences(12, 0)
QUOTES = [[('"', "``"), ("a, b", "X"), ("\\", "SYM"), ("NA", "NNP"), ('"', "''")], *ORDINARY]
TWO_COLUMNS = WRITERS["wnut"][1](ORDINARY)


def forms_of(content, **options):
    return [each.forms for each in sentences_of(write("corpus", content), **options)]


@pytest.mark.parametrize("separator", " ,;\t")
@pytest.mark.parametrize("escape", ['\\"', '""'])
@pytest.mark.parametrize("row_names", [False, True])
def test_the_quoting_and_row_names_of_r_are_undone(separator, escape, row_names):
    def quoted(text):
        return '"' + text.replace('"', escape) + '"'

    rows = [[str(n), quoted(w), quoted(t)] for n, words in enumerate(QUOTES) for w, t in words]
    rows = [[f'"{n}"'] * row_names + row for n, row in enumerate(rows, 1)]
    lines = map(separator.join, [['"sentence"', '"word"', '"pos"'], *rows])
    assert tagged(write("corpus", "\n".join(lines)), "pos") == QUOTES


@pytest.mark.parametrize(
    ("first", "row", "columns"),
    [
        ("Form\tVB\tB-VP", "{}\t{}\tB-NP", None),
        ("Text NNX B-VP", "{} {} B-NP", None),
        ("Text\tNOUN", "{}\t{}", None),
        ("Tokens\ttoken\tNOUN", "{0}\t{0}\t{1}", "form,lemma,pos"),
        ("Form\tform\tVERB", "{0}\t{0}\t{1}", "form,lemma,pos"),
        ("Word\t_\tVERB", "{0}\t{0}\t{1}", "form,_,pos"),
        ("Oh\tINTJ", "{}\t{}", None),
        ("No\tINTJ", "{}\t{}", None),
        ("“\t``", "{}\t{}", None),
    ],
)
def test_a_first_word_that_a_header_could_have_is_kept(first, row, columns):
    rest = "\n\n".join("\n".join(row.format(*word) for word in words) for words in ORDINARY)
    assert forms_of(f"{first}\n{rest}", columns=columns)[0][0] == first.split()[0]


@pytest.mark.parametrize(
    "heading",
    [
        "My corpus\t\nToken\tEntity",
        "My corpus\nWord\tPart of speech",
        "Corpus\tV1.0\nword\tpos",
        "English EWT\nword pos",
    ],
)
def test_a_title_changes_no_row(heading):
    rows = TWO_COLUMNS if "\t" in heading else TWO_COLUMNS.replace("\t", " ")
    assert tagged(write("corpus", f"{heading}\n{rows}"), "label") == ORDINARY


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    "heading", ["V1\tV2", "0\t1", "Wort\tTag", "word\tXY", "mot\tcatégorie", "MOT\tCAT", "Text\tNc"]
)
def test_a_row_that_may_be_a_header_is_asked_about(heading, lower):
    rows = TWO_COLUMNS.lower() if lower else TWO_COLUMNS
    content, words = f"{heading}\n{rows}", forms_of(rows)
    with pytest.raises(InputError, match=r"line 1: .* a header.*--header.*--no-header"):
        forms_of(content)
    assert forms_of(content, header=True) == words
    assert forms_of(content, header=False)[0] == [heading.split()[0], *words[0]]


@pytest.mark.parametrize(
    "text",
    [
        "some text here\nthe dog runs\na cat sleeps\n",
        "word order matters\nso they say\n",
        "this sentence is short\nthat one is too\n",
        "In a word , no\nHe came , he saw\n",
        'he said "no"\nshe said "yes"\n',
        "#monday is here\n#tuesday is not far\n",
    ],
)
def test_a_few_lines_of_text_are_text(text):
    assert forms_of(text) == [line.split() for line in text.splitlines()]


def test_a_file_of_labels_shows_that_short_lines_are_text():
    write("data/train.word", "Go HOME\nsee NASA\n")
    write("data/train.label", "VB NN\nVB NNP\n")
    assert tagged("data", "label")[1] == [("see", "VB"), ("NASA", "NNP")]


def test_tagged_lines_may_all_begin_with_a_hashtag():
    sentences = [[("#so", "X"), *words] for words in ORDINARY]
    assert tagged(write("corpus", WRITERS["slash"][1](sentences)), "label") == sentences


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("word\tpos\tsplit\na\tDT\ttrain\nb\tNN\ttest\n", "line 2: the document or split changes"),
        ("a_DT\ndog_NN\n" * 9, "no blank line ends a sentence"),
        ("DT\ta\nNN\tdog\n", "the words may come second"),
        ("The/DT/B-NP dog/NN/I-NP ran/VBD/B-VP\n", "line 1: .* have / twice"),
        ("The/NP/N dog/N saw/(S\\NP)/NP a/NP/N cat/N\n", "line 1: .* have / twice"),
    ],
)
def test_what_would_give_wrong_rows_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        forms_of(content)


def test_an_id_that_repeats_tells_sentences_apart():
    assert forms_of("id,word,pos\n1,a,DT\n1,dog,NN\n2,it,PRP\n") == [["a", "dog"], ["it"]]


def test_a_column_without_a_label_for_each_word_is_named():
    content = "sentence,pos,ner\na dog,DT NN,O\nit ran off,PRP VB RP,O O\n"
    ((_, file),) = files_of(write("corpus", content))
    assert file.notices == ["These have no label for each word, and are left out: ner."]


def test_ids_part_equal_sentences_and_mark_multiword_tokens():
    rows = [("1-2", "zum", None), ("1", "zu", "ADP"), ("2", "dem", "DET")]
    table = pd.DataFrame(
        [("zum", n, *row) for n in (1, 2) for row in rows],
        columns=["sentence", "sentence_id", "token_id", "token", "upos"],
    )
    assert forms_of(table.to_csv(index=False)) == [["zu", "dem"]] * 2


def test_a_blank_line_parts_equal_texts_but_not_the_rows_of_one_id():
    assert forms_of("# Exported today\nsent,word,pos\n1,a,DT\n\n1,b,NN\n") == [["a", "b"]]
    rows = "".join(f"I do too,{word},X\n" for word in ("I", "do", "too"))
    assert forms_of(f"sentence,word,pos\n{rows}\n{rows}") == [["I", "do", "too"]] * 2


def test_a_sentence_column_may_have_short_sentences_or_no_labels():
    short = "sentence,pos\nYes,UH\nNo,UH\nit ran,PRP VBD\n"
    assert forms_of(short) == [["Yes"], ["No"], ["it", "ran"]]
    assert forms_of("id,sentence\n1,a dog ran off\n2,Yes\n") == [
        ["a", "dog", "ran", "off"],
        ["Yes"],
    ]


def test_doubled_carriage_returns_and_the_marks_of_joined_files_change_nothing():
    assert tagged(write("corpus", TWO_COLUMNS.replace("\n", "\r\r\n")), "label") == ORDINARY
    assert tagged(write("corpus", f"\ufeff{TWO_COLUMNS}" * 2), "label") == ORDINARY * 2


def test_a_splits_folder_is_not_joined_blindly():
    for split in ("train", "test"):
        write(f"ud/{split}/a.conllu", WRITERS["conllu"][1](ORDINARY))
        write(f"ud/{split}/a.txt", "the raw text\n")
        write(f"copies/{split}/a.tsv", TWO_COLUMNS)
        write(f"copies/{split}/a.tsv.gz", gzip.compress(TWO_COLUMNS.encode()))
        for name, line in {"seq.in": "fly to Oslo", "seq.out": "O O B-to", "label": "fly"}.items():
            write(f"slots/{split}/{name}", f"{line}\n")
    assert tagged("ud", "upos") == ORDINARY * 2
    with pytest.raises(InputError, match="may be copies"):
        files_of("copies")
    with pytest.raises(InputError, match="look like words and their labels"):
        files_of("slots")


def test_files_are_passed_over_for_what_they_are_and_not_for_a_name_alone():
    write("portuguese/train.pt", "o gato dorme\n")
    write("portuguese/test.pt", "o cão corre já\n")
    torch.save(torch.zeros(2), "portuguese/train-vectors.pt")
    assert [file.name for _, file in files_of("portuguese")] == ["train.pt", "test.pt"]
    write("alone/manifest.tsv", TWO_COLUMNS)
    assert tagged("alone", "label") == ORDINARY
