"""One tagged corpus written in every format, and reading files without a model or a store."""

import csv
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from featstore.corpus.folders import find_files
from featstore.corpus.options import CorpusSpec, ReadOptions
from featstore.corpus.source import open_source
from featstore.storage.writing.corpora import write_tables


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def files_of(path, columns=None, format=None, encoding=None, labels=(), **others):
    options = ReadOptions(columns=columns, corpus_format=format, encoding=encoding, **others)
    return find_files([Path(path)], {}, options, list(map(Path, labels)))


def sentences_of(path, **options):
    return [s for _, file in files_of(path, **options) for s in file.sentences(lambda _: None)]


def tagged(path, task, **options):
    """Each sentence as a list of (word, label)."""
    found = sentences_of(path, **options)
    return [list(zip(each.forms, each.labels[task], strict=True)) for each in found]


def _rows(line):
    def written(sentences):
        blocks = ([line(n, *word) for n, word in enumerate(words, 1)] for words in sentences)
        return "".join("\n".join(block) + "\n\n" for block in blocks)

    return written


def _lines(line):
    return lambda sentences: "".join(f"{line(words)}\n" for words in sentences)


def _joined(joiner):
    return _lines(lambda words: " ".join(f"{form}{joiner}{tag}" for form, tag in words))


def _csv(delimiter=",", **settings):
    def written(sentences):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **settings)
        writer.writerow(["sentence_id", "word", "pos"])
        writer.writerows((n, *word) for n, words in enumerate(sentences) for word in words)
        return text.getvalue()

    return written


def _tree(words):
    leaves = "\n".join(f"    (XP ({tag} {form}) (-NONE- *T*-1) )" for form, tag in words)
    return f"( (S\n{leaves} ))"


def _derivations(sentences):
    def derivation(words):
        leaves = [f"(<L S\\NP {tag} {tag} {form} S\\NP_1>)" for form, tag in words]
        return f"{'(<T S[dcl] 0 2> ' * len(words)}{' ) '.join(leaves)} ) "

    blocks = enumerate(map(derivation, sentences), 1)
    return "".join(f"ID=wsj_0001.{n} PARSER=GOLD NUMPARSE=1\n{each}\n" for n, each in blocks)


def _object(words):
    forms, tags = zip(*words, strict=True)
    return json.dumps({"tokens": forms, "pos": tags}, ensure_ascii=False)


_TWO = _rows(lambda _, form, tag: f"{form}\t{tag}")
_PLUS = _rows(lambda n, form, tag: f"{n}\t{form}\t{tag}\t*")
_2003 = _rows(lambda _, form, tag: f"{form} {tag} B-NP O")

WRITERS = {
    "conllu": ("upos", _rows(lambda n, f, t: f"{n}\t{f}\t_\t{t}\t_\t_\t0\troot\t_\t_")),
    "conllup": ("upos", lambda s: f"# global.columns = ID FORM UPOS PARSEME:MWE\n{_PLUS(s)}"),
    "conllx": ("xpos", _rows(lambda n, f, t: f"{n}\t{f}\t_\tX\t{t}\tsg|3\t0\tROOT\t0\tROOT")),
    "wnut": ("label", _TWO),
    "header": ("pos", lambda s: f"word\tpos\n{_TWO(s)}"),
    "conll2000": ("pos", _rows(lambda _, form, tag: f"{form} {tag} B-NP")),
    "conll2003": ("pos", lambda s: f"-DOCSTART- -X- -X- O\n\n{_2003(s)}"),
    "spaces": ("label", _rows(lambda _, form, tag: f"{form}   {tag}")),
    "slash": ("label", _joined("/")),
    "underscore": ("label", _joined("_")),
    "slash rows": ("label", _rows(lambda _, form, tag: f"{form}/{tag}")),
    "ptb": ("pos", _lines(_tree)),
    "ccgbank": ("pos", _derivations),
    "jsonl": ("pos", _lines(_object)),
    "csv": ("pos", _csv()),
    "quoted csv": ("pos", _csv(quoting=csv.QUOTE_ALL)),
    "semicolons": ("pos", _csv(";")),
}
"""The task that holds the tags, and a function from tagged sentences to the file's text."""

HOLD_SPACES = ("conllu", "conllup", "conllx", "wnut", "header", "jsonl", "csv", "quoted csv")

TEXTS = [f"the {a} heron stood by the {b}" for a in ("grey", "old", "wet") for b in "abcd"]


def read(corpus, columns=None, format=None, **options):
    """Each sentence in the order of its source: its text, split, words and labels."""
    settings = ReadOptions(columns=columns, corpus_format=format, **options)
    with TemporaryDirectory() as folder:
        stored = write_tables(
            open_source(CorpusSpec(corpus=corpus, reading=settings)), "c", Path(folder)
        )
        names = ("split", "form", *stored.label_tables)
        columns = {name: stored.column(name, stored.rows).to_pylist() for name in names}
        texts, edges = stored.texts(range(stored.record.sentences)), stored.boundaries
        once = ("split", *stored.record.sentence_labels)
        return [
            {"text": texts[n]}
            | {
                c: v[edges[n]] if c in once else v[edges[n] : edges[n + 1]]
                for c, v in columns.items()
            }
            for n in stored.source_order()
        ]


def column(corpus, name, **options):
    return [sentence[name] for sentence in read(corpus, **options)]
