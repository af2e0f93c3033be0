"""What the races share: the corpus, stores, and a build that stores nothing."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import encoders
import featstore
from encoders.arithmetic import exact_inference
from encoders.filling import Buffers, encode_rows
from encoders.preparing import prepared, source_of
from featstore.corpora.options import ReadOptions
from featstore.corpora.sentence import Sentence
from featstore.corpora.source import find_source
from featstore.storage.geometry import choose_part_rows, part_numbers, rows_of_part

BERT = "google-bert/bert-base-cased"
LAYER = 4


@dataclass
class Inputs:
    corpus: Path
    scratch: Path
    rounds: int

    @property
    def dev_file(self) -> Path:
        return next(self.corpus.glob("*dev.conllu*"))

    @cached_property
    def layer(self) -> featstore.Features:
        """One layer of BERT on the whole corpus."""
        return self.build("layer", BERT, self.corpus, layers=[LAYER])

    def build(self, store: str, model: Any, corpus: Any, **settings: Any) -> featstore.Features:
        return encoders.build(self.new(store), model, corpus, device="cpu", **settings).features

    def encode(self, model: Any, corpus: Path) -> None:
        """All of a build but casting, checksums and writing."""
        given = signature(encoders.build).bind(self.new("nothing"), model, corpus, device="cpu")
        given.apply_defaults()
        with prepared(given.arguments, *source_of(given.arguments)) as ready, exact_inference():
            staged, widths = ready.request.corpus, ready.facts.widths
            ready.producer.load(staged)
            words, part_rows, buffers = (
                staged.record.words,
                choose_part_rows(widths),
                Buffers(widths),
            )
            for part in part_numbers(words, part_rows):
                rows = rows_of_part(part, words, part_rows)
                values = buffers.of(list(range(len(widths))), len(rows))
                encode_rows(ready.producer, staged, rows, values, lambda _: None)

    def new(self, name: str) -> Path:
        """A path with nothing at it. What was there is only moved, as deleting takes time."""
        if (path := self.scratch / name).exists():
            path.rename(Path(mkdtemp(dir=self.scratch, prefix="trash-"), name))
        return path

    def empty_trash(self) -> None:
        for folder in self.scratch.glob("trash-*"):
            shutil.rmtree(folder)


def sentences_of(corpus: Path) -> list[Sentence]:
    """In the order of the files."""
    files = find_source([corpus], {}, ReadOptions()).files
    return [sentence for _, file in files for sentence in file.sentences(lambda _: None)]
