"""What the races share: the corpus, stores, and a build that stores nothing."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import encoders
import featstore
from encoders.building import arguments_of
from encoders.filling import Buffers, encode_rows
from encoders.preparing import prepared, source_of
from featstore.compute.exactness import exact_inference
from featstore.corpus.folders import find_files
from featstore.corpus.options import ReadOptions
from featstore.corpus.sentences import Sentence
from featstore.storage.geometry import choose_part_rows, part_numbers, rows_of_part

LAYER = 4


@dataclass
class Inputs:
    corpus: Path
    bert: str
    device: str
    rounds: int
    scratch: Path

    @property
    def dev_file(self) -> Path:
        return next(self.corpus.glob("*dev.conllu*"))

    @cached_property
    def layer(self) -> featstore.Features:
        """One layer of BERT on the whole corpus."""
        return self.build("layer", self.bert, self.corpus, layers=[LAYER])

    def build(self, store: str, model: Any, corpus: Any, **settings: Any) -> featstore.Features:
        built = encoders.build(self.new(store), model, corpus, device=self.device, **settings)
        return built.features

    def encode(self, model: Any, corpus: Path) -> None:
        """All of a build but casting, checksums and writing."""
        given = arguments_of(self.new("nothing"), model, corpus, device=self.device)
        with prepared(given, *source_of(given)) as (_, request, facts, producer):
            producer.load(request.corpus)
            words, layers = request.corpus.record.words, list(range(len(facts.widths)))
            part_rows, buffers = choose_part_rows(facts.widths), Buffers(facts.widths)
            for part in part_numbers(words, part_rows):
                rows = rows_of_part(part, words, part_rows)
                with exact_inference():
                    encode_rows(producer, request.corpus, rows, buffers.of(layers, len(rows)))

    def new(self, name: str) -> Path:
        """A path with nothing at it. What was there is only moved, as deleting takes time."""
        if (path := self.scratch / name).exists():
            path.rename(Path(mkdtemp(dir=self.scratch, prefix="trash-"), path.name))
        return path

    def empty_trash(self) -> None:
        for folder in self.scratch.glob("trash-*"):
            shutil.rmtree(folder)


def sentences_of(corpus: Path) -> list[Sentence]:
    """In the order of the files."""
    files = find_files([corpus], {}, ReadOptions())
    return [sentence for _, file in files for sentence in file.sentences(lambda _: None)]
