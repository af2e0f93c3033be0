"""Whatever its format, and however it was saved, a corpus gives the same words and labels."""

import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus_support import HOLD_SPACES, WRITERS, files_of, sentences_of, tagged, write
from featstore import InputError
from support import tagged_sentences

ORDINARY = tagged_sentences(12, 0)
AWKWARD = [
    *("#", "#hashtag", "_", '"', "NA", "null", "007", "1/2", "snake_case", ",", ";", "'s"),
    *("a\x85b", "a\u2028b", "a\u00a0b", "\u00a0", "\u2028", "\x85", "café", "語"),
]

SAVED_AS = {
    "as it is": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "trailing tabs": lambda text: text.replace("\n", " \t\n"),
    "more blank lines": lambda text: "\n" + text.replace("\n\n", "\n\n \t\n\n") + "\n \n",
    "no last newline": lambda text: text.rstrip("\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz in two streams": lambda t: lzma.compress(t[:99].encode()) + lzma.compress(t[99:].encode()),
}


def alone_first_and_last(words):
    shapes = ([(w, "SYM")] for w in words), ([(w, "SYM"), ("a", "DET"), (w, "X")] for w in words)
    return [sentence for shape in shapes for sentence in shape]


@pytest.mark.parametrize("layout", WRITERS)
def test_a_format_is_found_by_content_however_it_was_saved(layout):
    task, written = WRITERS[layout]
    sentences = ORDINARY + alone_first_and_last(AWKWARD + ["10 000"] * (layout in HOLD_SPACES))
    for saved, save in SAVED_AS.items():
        path = write("corpus.TXT", save(written(sentences)))
        assert tagged(path, task) == sentences, saved
        assert not files_of(path)[0][1].notices, saved


@pytest.mark.parametrize("layout", WRITERS)
def test_an_awkward_word_may_be_the_first_of_the_file(layout):
    task, written = WRITERS[layout]
    for word in AWKWARD:
        sentences = [[(word, "SYM"), ("dog", "NOUN")], *ORDINARY]
        assert tagged(write("corpus", written(sentences)), task) == sentences, word


@pytest.mark.parametrize("layout", WRITERS)
@given(words=st.lists(st.text("#_\"',;/\\=NA0.-é{[\u2028", min_size=1, max_size=4), max_size=5))
def test_any_words_come_back_as_typed_or_are_refused(layout, words):
    task, written = WRITERS[layout]
    sentences = ORDINARY + alone_first_and_last(words)
    assert tagged(write("corpus", written(sentences)), task) == sentences


@pytest.mark.parametrize("layout", ["header", "csv", "quoted csv", "semicolons"])
@pytest.mark.parametrize(
    "title", ["My corpus\n", "Tags, second pass\n\n", "Export,,\nMay 2024,,\n"]
)
def test_a_title_above_a_header_is_no_word(layout, title):
    task, written = WRITERS[layout]
    assert tagged(write("corpus", title + written(ORDINARY)), task) == ORDINARY


def test_a_words_file_and_its_labels_file_may_be_saved_differently():
    sentences = ORDINARY + alone_first_and_last(AWKWARD)
    words, tags = ("".join(" ".join(w[n] for w in s) + "\n" for s in sentences) for n in (0, 1))
    for saved, save in SAVED_AS.items():
        write("a.in", save(words)), write("a.label", tags)
        assert tagged("a.in", "label", labels=["a.label"]) == sentences, saved
        write("a.in", words), write("a.label", save(tags))
        assert tagged("a.in", "label", labels=["a.label"]) == sentences, saved


@pytest.mark.parametrize("layout", WRITERS)
def test_another_encoding_names_its_line_and_the_flag(layout):
    task, written = WRITERS[layout]
    sentences = [*ORDINARY * 30, [("café", "NOUN")]]
    text = written(sentences)
    path, line = write("corpus", text.encode("cp1252")), text.split("café")[0].count("\n") + 1
    with pytest.raises(InputError, match=rf"corpus, line {line}: .*not UTF-8.*--encoding"):
        sentences_of(path)
    assert tagged(path, task, encoding="cp1252") == sentences


def test_utf_16_without_its_mark_is_not_read_as_utf_8():
    path = write("corpus", WRITERS["wnut"][1](ORDINARY).encode("utf-16-le"))
    with pytest.raises(InputError, match=r"line 1: .*--encoding utf-16-le"):
        sentences_of(path)
    assert tagged(path, "label", encoding="utf-16-le") == ORDINARY


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_damage_in_a_later_compressed_stream_does_not_just_end_the_file(compress):
    stream = compress(WRITERS["wnut"][1](ORDINARY).encode())
    for rest in (stream[:-9], b"?" + stream[1:], stream[:40] + b"???" + stream[43:]):
        with pytest.raises(InputError, match="cut short or damaged"):
            sentences_of(write("corpus", stream + rest))
