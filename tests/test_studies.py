"""The studies on stand-in files, and the rules by which they judge a claim."""

import runpy
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import encoders
import featstore
import probes
from featstore.results.intervals import Variance
from probes.statistics.significance import Difference
from support import ROOT, tagged_sentences

SPLITS = {"train": 120, "dev": 20, "test": 20}


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "studies")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return import_module


def write(path, lines):
    Path("data", path).parent.mkdir(parents=True, exist_ok=True)
    Path("data", path).write_text("".join(f"{line}\n" for line in lines))


def words_a_line(sentences, cells):
    return ("".join(f"{cells(n, *word)}\n" for n, word in enumerate(s, 1)) for s in sentences)


def write_text(folder, languages, count, also=()):
    for seed, split in enumerate(["train", "valid", "test"], 10):
        sentences = [*also, *tagged_sentences(count if split == "train" else 3, seed)]
        for language in languages:
            step = 1 if language == "en" else -1
            write(
                f"{folder}/{split}.{language}",
                (" ".join(w[::step] for w, _ in s) for s in sentences),
            )


@pytest.fixture
def public():
    """In the layouts of the public corpora. The encoders' text has every tagged test sentence."""
    for seed, (split, count) in enumerate([*SPLITS.items(), ("eval", 5)]):
        tagged = tagged_sentences(count, seed)
        conllu = words_a_line(tagged, lambda n, w, t: f"{n}\t{w}\t_\t{t}\t{t}\t_\t_\t_\t_\t_")
        write(f"ud-ewt/en_ewt-ud-{split}.conllu", conllu)
        write(f"pmb-semtags/{split}.tsv", words_a_line(tagged, lambda _, w, t: f"{w}\t{t}"))
        seven = words_a_line(tagged, lambda _, w, t: f"{w}\t{w}\t{w}\t{t}\t{t}\tO\t[]")
        write(f"pmb/en-gold-{split}.conll", ["# tok:gold\ttok:gold", *seven])
    write_text("tatoeba-en-de", ["en", "de"], 200, tagged_sentences(SPLITS["test"], 2))


@pytest.fixture
def licensed():
    for seed, (split, count) in enumerate(SPLITS.items()):
        tagged = tagged_sentences(count, seed)
        trees = ("( (S " + " ".join(f"({t} {w})" for w, t in s) + ") )" for s in tagged)
        write(f"ptb/{split}/0{seed}/wsj_0{seed}01.mrg", trees)
        leaves = (" ".join(f"(<L N {t} {t} {w} N>)" for w, t in s) for s in tagged)
        parses = (
            f"ID=wsj.{n} PARSER=GOLD NUMPARSE=1\n(<T S 0 2> {s} )" for n, s in enumerate(leaves)
        )
        write(f"ccgbank/{split}/0{seed}/wsj_0{seed}01.auto", parses)
        write(f"semtags/{split}.tsv", words_a_line(tagged, lambda _, w, t: f"{w}\t{t}"))
    write_text("un", ["en", "ar", "es", "fr", "ru", "zh"], 3)
    write_text("wmt", ["en", "de"], 3)


def command_of(study, scale):
    flags = f"--scale {scale} --data data --out out --jobs 1"
    return [str(ROOT / "studies" / f"{study}.py"), *flags.split()]


def run(study, scale, monkeypatch):
    monkeypatch.setattr(sys, "argv", command_of(study, scale))
    monkeypatch.setattr("study._show_progress", lambda: None)
    runpy.run_path(sys.argv[0], run_name="__main__")


@pytest.mark.parametrize(
    ("study", "first"),
    [
        ("belinkov2017", "| 1. SEM: layer 4 beats layer 1 | +0.4 |"),
        ("zhang2018", "| 1. CCG: the BiLM beats translation | +0.4 |"),
        pytest.param("pretrained", "| 1. T5, SEM: the upper half beats", marks=pytest.mark.hub),
    ],
)
def test_a_study_ends_with_its_claims(study, first, public, module, request, monkeypatch):
    if study == "pretrained":
        request.getfixturevalue("download")("google-t5/t5-small")
    run(study, "smoke", monkeypatch)
    page = Path(f"out/{study}/claims.md").read_text()
    claims = [line for line in page.splitlines() if line.startswith("|")][2:]
    assert claims[0].startswith(first)
    assert all(line.endswith("| too few seeds |") and "nan" not in line for line in claims)
    assert len(list(Path("out", study).glob("claim-*.png"))) == len(claims)
    assert pd.read_csv(f"out/{study}/scores.csv")["accuracy"].between(0, 1).all()


def test_no_tagged_sentence_is_in_the_text_and_uncovered_ones_are_left_out(public, module):
    write("pmb-semtags/test.tsv", ["the\tDEF\nold dog\tCON\nsees\tENS\n", "zork\tCON\nthe\tDEF\n"])
    corpora = module("corpora")
    corpora.prepare(Path("data"), Path("out"), 100, {"": {"train": 50}})
    text = Path("out/text/train.en").read_text().splitlines()
    tagged = [" ".join(word for word, _ in each) for each in tagged_sentences(SPLITS["test"], 2)]
    assert set(tagged) <= set(Path("data/tatoeba-en-de/train.en").read_text().splitlines())
    assert len(set(text) - set(tagged)) == len(text) == 100
    kept = Path("out/sem/test.tsv").read_text().split()
    assert kept == ["word", "label", "the", "DEF", "old", "_", "dog", "CON", "sees", "ENS"]
    assert 30 < Path("out/pos/train.tsv").read_text().count("\t") <= 51


@pytest.mark.parametrize(
    ("study", "corpus", "task"), [("belinkov2017", "ptb", "pos"), ("zhang2018", "ccgbank", "ccg")]
)
def test_a_study_at_the_papers_scale_takes_its_first_steps(study, corpus, task, licensed):
    assert task in encoders.preview(None, corpus=f"data/{corpus}").tasks
    with subprocess.Popen([sys.executable, *command_of(study, "paper")]) as process:
        try:
            deadline = time.monotonic() + 300
            while not (logs := [p for p in Path("out").rglob("log.jsonl") if p.read_text()]):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            process.kill()
    assert np.isfinite(pd.read_json(logs[0], lines=True)["loss"]).all()
    assert f'"recipe": "{study}"' in (logs[0].parent / "unfinished/training.json").read_text()


@pytest.mark.parametrize(
    ("study", "file"), [("belinkov2017", "semtags/test.tsv"), ("zhang2018", "wmt/test.de")]
)
def test_a_missing_file_is_named_before_any_work(
    study, file, licensed, module, monkeypatch, capsys
):
    Path("data", file).unlink()
    with pytest.raises(SystemExit):
        run(study, "paper", monkeypatch)
    assert f"lacks {file}." in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("gaps", "excesses", "ps", "verdict"),
    [
        ([2, 1], [1, 1], (0.01, 0.01), "holds"),
        ([2, 1], [1, 1], (0.01, 0.2), "not beyond its control"),
        ([2, 1], [1, -1], (0.01, 0.01), "not beyond its control"),
        ([2, 1], [1, 1], (0.06, 0.06), "undecided"),
        ([2, -1], [1, 1], (0.01, 0.01), "undecided"),
        ([-2, -1], [1, 1], (0.01, 0.01), "fails"),
    ],
)
def test_verdicts(gaps, excesses, ps, verdict, module):
    tests = ([Difference(x, Variance(1, 1)) for x in each] for each in (gaps, excesses))
    assert module("claims").verdict(*tests, *ps) == verdict


@pytest.mark.parametrize("format", ["hdf5"])
def test_a_gap_is_what_compare_finds_and_needs_converged_seeds(features, module):
    claims, store = module("claims"), featstore.open("store")
    rows = probes.run(features, [0, 1, 2], "upos", seed=[0, 1, 2]).assign(converged=True)
    low, first, top = (claims.pick(rows, layer=layer) for layer in (0, 1, 2))
    words = claims.TestWords(store)
    for other, named in ((low, low), ("form", "form"), ("vocabulary_id", "vocabulary")):
        (test,) = probes.compare(store, pairs=[(top, named)]).itertuples()
        found = words.difference(claims.Gap(top, other))
        assert (found.value, found.p) == pytest.approx((test.difference, test.p))
    gaps = claims.Gap(top, low), claims.Gap(first, low)
    beyond = words.difference(*gaps).value
    assert beyond == pytest.approx(top["accuracy"].mean() - first["accuracy"].mean())
    control = {"first": claims.Gap(first.assign(converged=False), low)}
    (judged,) = claims.judged(words, [claims.Claim("", gaps[0], control, rows)])
    assert judged.verdict == "not converged"
