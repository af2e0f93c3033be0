"""Files whose tags, brackets or comments must not become words."""

import re

import pytest

import encoders
from corpus_support import WRITERS, sentences_of, tagged, write
from featstore import InputError
from support import tagged_sentences

ORDINARY = tagged_sentences(12, 0)
FORMS = [[form for form, _ in words] for words in ORDINARY]
ENDED = [[("The", "DET"), *words[:3], (".", "PUNCT")] for words in ORDINARY]


def lines(sentences, word, between=" ", end="\n"):
    return "".join(between.join(word.format(*each) for each in s) + end for s in sentences)


def forms_of(content, name="corpus", **options):
    return [each.forms for each in sentences_of(write(name, content), **options)]


def test_tags_after_a_bar():
    assert tagged(write("a.iob", lines(ORDINARY, "{}|{}")), "label") == ORDINARY
    write("a.iob", lines(ORDINARY, "{}|{}|O"))
    with pytest.raises(InputError, match="--columns form,pos,ner"):
        sentences_of("a.iob")
    assert tagged("a.iob", "pos", columns="form,pos,ner") == ORDINARY


def test_the_chunks_and_rules_of_a_pos_file_are_no_words():
    blocks = (f"[ {lines([s[:2]], '{}/{}', end='')} ]\n{lines([s[2:]], '{}/{}')}" for s in ORDINARY)
    content = "*x* A banner *x*\n\n==========\n\n" + "\n==========\n\n".join(blocks)
    assert tagged(write("wsj.pos", content), "label") == ORDINARY


def test_fasttext_labels_belong_to_their_texts():
    write("a.txt", "".join(f"__label__{n % 2} {' '.join(f)}\n" for n, f in enumerate(FORMS)))
    found = sentences_of("a.txt")
    assert ([each.forms for each in found], found[1].labels["label"][0]) == (FORMS, "1")
    with pytest.raises(InputError, match="line 1: this line has 2"):
        forms_of("__label__a __label__b some words\n")


@pytest.mark.parametrize("name", ["a.txt", "a.conll", "a.tsv"])
def test_a_word_a_line(name):
    assert forms_of(lines(ORDINARY, "{}", "\n", "\n\n"), name) == FORMS


@pytest.mark.parametrize(
    "content",
    [
        lines(ENDED, "{}", "\n"),
        lines(ENDED, "{} {}", "\n"),
        lines(ENDED, "{}\t{}", "\n"),
        lines(ENDED, "{} {}", "\n").lower() * 9,
        lines(ENDED, "{} {} B-NP", "\n"),
        "word,pos\n" + lines(ENDED, "{},{}", "\n"),
        "".join(f"{n % 2} {' '.join(forms)}\n" for n, forms in enumerate(FORMS)),
    ],
)
def test_a_refusal_names_flags_that_work(content):
    with pytest.raises(InputError) as refusal:
        forms_of(content)
    formats = re.findall(r"--corpus-format (\w+)", str(refusal.value))
    assert formats, refusal.value
    for format in formats:
        found = forms_of(content, format=format)
        if format == "punctuated":
            assert [len(forms) for forms in found[:12]] == list(map(len, ENDED))


@pytest.mark.parametrize("separator", " \t")
@pytest.mark.parametrize(
    "comment",
    [
        "# id 7f\tdomain=en",
        "# a note",
        "# text = a\tb",
        "#Text=a b\tc",
        "#\tpart two",
        "#begin document (x); part 0",
        "#",
        "#id\t17",
        "#\thttp://example.org\t[2009]",
    ],
)
def test_comments_between_sentences(separator, comment):
    sentences = [[("#", "SYM"), ("#tag", "X")], *ORDINARY]
    blocks = (f"{comment}\n" + lines([s], separator.join(["{}"] * 2), "\n") for s in sentences)
    assert tagged(write("corpus", "\n".join(blocks)), "label") == sentences


def test_columns_that_vary_by_sentence():
    def block(number, words):
        rows = WRITERS["conllu"][1]([words]).split("\n")[:-2]
        senses = [f"do.0{n}" if n < number % 3 else "_" for n in range(len(rows))]
        roles = "\t_" * (number % 3)
        return "".join(f"{row}\t{sense}{roles}\n" for row, sense in zip(rows, senses, strict=True))

    write("up.conllu", "\n".join(block(n, words) for n, words in enumerate(ORDINARY)))
    assert tagged("up.conllu", "upos") == ORDINARY
    assert sentences_of("up.conllu")[1].labels["predicate"][:2] == ["do.00", None]
    assert tagged("up.conllu", "pos", columns="_,form,_,pos") == ORDINARY
    content = "".join(
        lines([s], "{} {}" + " *" * (n % 3), "\n", "\n\n") for n, s in enumerate(ORDINARY)
    )
    assert tagged(write("corpus", content), "pos", columns="form,pos") == ORDINARY


@pytest.mark.parametrize("layout", ["wnut", "header", "spaces", "jsonl", "csv"])
def test_an_empty_word_is_left_out_with_its_label(layout):
    task, written = WRITERS[layout]
    write("corpus", written([*ORDINARY[:-1], [("", "X"), *ORDINARY[-1]]]))
    assert tagged("corpus", task) == ORDINARY
    assert "left out: 1" in encoders.preview("store", corpus="corpus").warnings[0]


def test_an_empty_word_of_a_treebank_keeps_its_place():
    assert forms_of(WRITERS["conllu"][1]([[("a", "X"), ("", "X"), ("b", "X")]])) == [
        ["a", "_", "b"]
    ]
