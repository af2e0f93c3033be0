"""Makes the encoders' text and the tagged corpora fit each other, and keeps them apart.

The encoders know only whole words. So their English is split as the treebanks are, and a tagged
sentence is kept only if that text has nearly all of its words.
"""

import random
import re
import shutil
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import fsspec
from sacremoses import MosesTokenizer

TEXT = "tatoeba-en-de"
SPLITS = ("train", "dev", "test")
FILES = {
    "pos": {split: [f"ud-ewt/en_ewt-ud-{split}.conllu"] for split in SPLITS},
    "sem": {split: [f"pmb-semtags/{split}.tsv"] for split in SPLITS},
    "ccg": {split: [f"pmb/en-gold-{split}.conll"] for split in SPLITS}
    | {"test": ["pmb/en-gold-test.conll", "pmb/en-gold-eval.conll"]},
}
NEEDS = [
    *(f"{TEXT}/{split}.{side}" for split in ("train", "valid", "test") for side in ("en", "de")),
    *(name for splits in FILES.values() for names in splits.values() for name in names),
]
MOST_UNKNOWN = {"pos": 1 / 10, "sem": 1 / 4, "ccg": 1 / 4}
"""Of a sentence's words. The Parallel Meaning Bank's are short, and of the text's own kind."""
_COLUMNS = {"pos": (1, 4), "sem": (0, 1), "ccg": (0, 4)}
"""Of the word and its tag."""

Sentence = list[tuple[str, str]]


def existing(path: Path) -> Path:
    """Compressed or not."""
    return next(path.parent.glob(f"{path.name}.[gbx]z*"), path)


def prepare(data: Path, out: Path, sentences: int, words: dict[str, dict[str, int]]) -> None:
    """Writes `text/`, and each tagged corpus once for each suffix in `words`.

    That has the most words of each split. One that it lacks stays whole.
    """
    if out.exists():
        return
    shutil.rmtree(aside := out.with_suffix(".unfinished"), ignore_errors=True)
    tagged = {
        (corpus, split): [each for name in names for each in _tagged(data / name, corpus)]
        for corpus, splits in FILES.items()
        for split, names in splits.items()
    }
    taken = {spelling(word for word, _ in each) for split in tagged.values() for each in split}
    known = set[str]()
    for split in ("test", "valid", "train"):
        english, german = _pairs(data / TEXT, split, taken, sentences)
        _write(aside / "text" / f"{split}.en", english)
        _write(aside / "text" / f"{split}.de", german)
        known = {word for line in english for word in line.lower().split()}
    for (corpus, split), candidates in tagged.items():
        covered = [
            each
            for each in candidates
            if fmean(word.lower() not in known for word, _ in each) <= MOST_UNKNOWN[corpus]
        ]
        for suffix, most in words.items():
            chosen = _sample(covered, most[split]) if split in most else covered
            blocks = ("".join(f"{word}\t{tag}\n" for word, tag in each) for each in chosen)
            _write(aside / f"{corpus}{suffix}" / f"{split}.tsv", ["word\tlabel", *blocks])
    aside.rename(out)


def spelling(words: Iterable[str]) -> str:
    """The same for a sentence however it is split, cased or punctuated."""
    return re.sub(r"\W", "", "".join(words).lower())


def _sample(sentences: list[Sentence], words: int) -> list[Sentence]:
    shuffled = random.Random(0).sample(sentences, len(sentences))
    return shuffled[: bisect(list(accumulate(map(len, shuffled))), words)]


def _pairs(folder: Path, split: str, taken: set[str], most: int) -> tuple[list[str], list[str]]:
    """A sample in which no English sentence is `taken`. Each then is."""
    pairs = list(zip(*(_lines(folder / f"{split}.{side}") for side in ("en", "de")), strict=True))
    random.Random(0).shuffle(pairs)
    cut = {side: partial(MosesTokenizer(side).tokenize, escape=False) for side in ("en", "de")}
    english, german = list[str](), list[str]()
    for source, target in pairs:
        if (key := spelling(source)) not in taken and len(english) < most:
            taken.add(key)
            line = " ".join(cut["en"](source.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))
            english.append(re.sub(r"\b([Cc]an)not\b", r"\1 not", re.sub(r"n 't\b", " n't", line)))
            german.append(" ".join(cut["de"](target)))
    return english, german


def _tagged(path: Path, corpus: str) -> Iterator[Sentence]:
    """A unit such as "credit card" becomes its words, and the last of them has the tag."""
    word, tag = _COLUMNS[corpus]
    sentence: Sentence = []
    for line in [*_lines(path), ""]:
        cells = line.split("\t")
        if not line and sentence:
            yield sentence
            sentence = []
        elif len(cells) > 1 and not line.startswith("# ") and (not word or cells[0].isdecimal()):
            *before, last = cells[word].replace("~", " ").split() or [cells[word]]
            sentence += [*((each, "_") for each in before), (last, cells[tag])]


def _lines(path: Path) -> list[str]:
    path = existing(path)
    with fsspec.open(path, "rt", compression="infer", encoding="utf-8") as file:
        return [line.rstrip("\n") for line in file]


def _write(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
