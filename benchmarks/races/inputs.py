"""What the races share: the corpus, stores, and a build that stores nothing."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from common import timed

import encoders
import featstore
from encoders.building.buffers import Buffers, MissingPart
from encoders.building.parts import encode_missing, encode_rows
from encoders.building.plan import plan_build
from encoders.models.protocol import ModelOptions
from encoders.spec import BuildSpec
from featstore.corpus.folders import find_files
from featstore.corpus.options import CorpusSpec, ReadOptions
from featstore.corpus.sentences import Sentence
from featstore.rows import part_numbers, rows_of_part
from featstore.storage.options import RESIDUAL
from featstore.storage.writing.entries import write_entry
from featstore.storage.writing.layers import choose_part_rows
from featstore.store import layout_of

LAYER = 4


@dataclass
class Inputs:
    corpus: Path
    bert: str
    device: str
    rounds: int
    scratch: Path
    cities: Path | None = None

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

    def seconds_to_encode(self, store: str, model: Any, **settings: Any) -> float:
        """Of a build, from when its model is loaded and its texts are tokenised."""
        spec = BuildSpec.parse(model=model, device=self.device, **settings)

        def encode() -> None:
            with write_entry(plan.layout, *plan.entries[RESIDUAL]) as entry:
                encode_missing({RESIDUAL: entry}, plan, None)

        with plan_build(spec, layout_of(self.new(store))) as plan:
            return timed(encode)[1]

    def encode(self, model: Any, corpus: Path) -> None:
        """All of a build but casting, checksums and writing."""
        running = ModelOptions(device=self.device)
        spec = BuildSpec(model=model, corpus=CorpusSpec(corpus=corpus), running=running)
        with plan_build(spec, layout_of(self.new("nothing"))) as plan:
            staged, widths = plan.corpus, plan.entries[RESIDUAL].info.widths
            plan.model.load(staged)
            words, part_rows, buffers = staged.record.words, choose_part_rows(widths), Buffers(None)
            for number in part_numbers(words, part_rows):
                rows = rows_of_part(number, words, part_rows)
                with ExitStack() as files:
                    part = MissingPart(RESIDUAL, number, rows, dict(enumerate(widths)))
                    encode_rows(plan.model, staged, buffers.of([part], files))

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
