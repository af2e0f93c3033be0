"""Any bytes give a corpus or a clear error, and what is over a limit is refused early."""

import gzip
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_support import WRITERS, files_of, sentences_of, write
from featstore import FeatstoreError, InputError
from featstore.corpus import lines
from featstore.corpus.options import CORPUS_FORMATS
from featstore.corpus.source import Source
from featstore.storage.writing.corpora import write_tables
from support import tagged_sentences

SEEDS = [written(tagged_sentences(3, 0)).encode() for _, written in WRITERS.values()]
PIECES = [
    *(bytes([byte]) for byte in b'\t\n\r ,;"#_/\\()[]{}<>=|-.:01\0\xff'),
    *(b"\n\n", b"-DOCSTART-", b"1-2", b"9" * 5000, b"null", b"NaN", b"\\ud800", b"\xef\xbb\xbf"),
    *(b"form", b"word", b"split", b"sentence", b"label", b"id", b"FORM", "²".encode()),
]


@st.composite
def mangled(draw):
    data = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        stop = start + draw(st.sampled_from([0, 1, 3, 20, 1000]))
        data = data[:start] + draw(st.sampled_from(PIECES)) + data[stop:]
    return data


ANY_BYTES = st.one_of(mangled(), st.lists(st.sampled_from(PIECES)).map(b"".join), st.binary())


def ingested(path, **options):
    with TemporaryDirectory() as folder:
        return write_tables(Source("c", files_of(path, **options)), "c", Path(folder)).record


@settings(max_examples=600)
@given(
    data=ANY_BYTES,
    name=st.sampled_from(["corpus", "corpus.conllu", "corpus.csv", "corpus.tsv", "corpus.json"]),
    format=st.one_of(st.none(), st.sampled_from(CORPUS_FORMATS)),
    columns=st.sampled_from([None, None, None, "form", "form,pos", "sentence,form,_"]),
)
def test_any_bytes_give_a_corpus_or_a_short_error(data, name, format, columns):
    try:
        record = ingested(write(name, data), format=format, columns=columns)
    except FeatstoreError as error:
        said = str(error)
        assert len(said) < 1000
        assert "corpus" in said
    else:
        assert record.words >= record.sentences > 0


def endless(start, piece):
    """About a gigabyte, as a gzip file of a megabyte or two."""
    block = gzip.compress(piece * (2**22 // len(piece)), compresslevel=1)
    return write("corpus", gzip.compress(start) + block * 256)


@pytest.mark.parametrize(
    ("start", "piece", "format", "limit"),
    [
        (b"", b"a", None, "line is over the limit of 4,000,000 characters"),
        (b"a dog\n", b"a ", None, "line is over the limit of 4,000,000 characters"),
        (b"", b"dog\tN\n", None, "limit of 50,000 words"),
        (b"sentence,word,pos\n", b"1,dog,N\n", None, "limit of 50,000 words"),
        (b"", b"# a comment\n", "conllu", "limit of 50,000 words"),
        (b"", b"a" * 9000 + b"\tN\n", None, "limit of 16,000,000 characters"),
        (b"", b"(S\n", "ptb", "deeper than the limit of 1,000"),
        (b"(S\n", b"(NN dog)\n", None, "limit of 50,000 words"),
        (b"", b"(<T S 0 1> " * 2000 + b"\n", None, "deeper than the limit of 1,000"),
        (b"", b'{"tokens": ' + b"[" * 100_000 + b"\n", None, "nested too deeply"),
        (b"", b"a " * 60_000 + b"\n", None, "limit of 50,000 words"),
        (b"", b"a" * 20_000 + b" b\n", None, "limit of 10,000 characters"),
        (
            b"word" + b"".join(b"\tc%d" % n for n in range(300)),
            b"\na" + b"\tX" * 300,
            None,
            "limit of 200",
        ),
    ],
    ids=range(13),
)
def test_what_is_over_a_limit_is_refused_in_bounded_memory(start, piece, format, limit):
    path = endless(start, piece)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"corpus, line \d+: .*{limit}"):
            ingested(path, format=format)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"a dog\n", b"\n"),
        (b"", b"-DOCSTART-\n"),
        (b"", b",\n"),
        (b"", b"# a comment\n"),
        (b"a\tDT\n\n", b"-DOCSTART-\n"),
        (b"a\tDT\n\n", b"-DOCSTART-\n" * 99 + b"a\tDT\n\n"),
        (b"a\tDT\n\n", b"# a comment\n\n"),
        (b"word,pos\na,DT\n", b",\n"),
        (b"word,pos\na,DT\n", b"word,pos\n"),
        (b"text,label\nit was a dog,1\n", b",\n"),
        (b"text,label\nit was a dog,1\n", b",1\n"),
        (b'text,label\nit was a dog,1\n"', b"\n"),
        (b'{"tokens": ["a"]}\n', b'{"tokens": []}\n'),
        (b'[{"tokens": ["a"]}', b" "),
        (b"(S (NN dog))\n", b"(S (-NONE- *))\n"),
        (SEEDS[0], b"1.1" + b"\t_" * 9 + b"\n\n"),
    ],
    ids=range(16),
)
def test_what_yields_no_word_counts_toward_a_limit(start, piece, monkeypatch):
    monkeypatch.setattr(lines, "IDLE_LINES", 30_000)
    monkeypatch.setattr(lines, "SENTENCE_CHARACTERS", 2_000_000)
    with pytest.raises(InputError, match=r"corpus, line \d+: .*limit"):
        ingested(endless(start, piece))


def test_the_empty_rows_of_a_whole_spreadsheet_are_within_the_limit():
    assert ingested(write("a.csv", "text,label\nit was a dog,1\n" + ",\n" * 2**20)).words == 4


@pytest.mark.parametrize("layout", sorted(set(WRITERS) - {"ccgbank"}))
def test_the_longest_sentence_is_read(layout):
    longest = [("dog", "NOUN")] * lines.SENTENCE_WORDS
    path = write("corpus", WRITERS[layout][1]([*tagged_sentences(9, 0), longest]))
    assert len(sentences_of(path)[-1].forms) == len(longest)


def test_the_deepest_tree_is_read():
    depth = lines.TREE_DEPTH - 1
    assert sentences_of(write("a.mrg", f"{'(S ' * depth}(NN dog){')' * depth}"))[0].forms == ["dog"]


def test_a_limit_that_is_met_while_looking_ahead_does_not_just_end_the_file():
    rows = "text\tlabel\n" + "it was a fine day\t1\n" * 5000 + '"a ""b"" c"\t0\n'
    with pytest.raises(InputError, match=r"line 5003: .*limit"):
        ingested(write("a.tsv", rows + "a " * lines.LINE_CHARACTERS + "\t1\n"))
