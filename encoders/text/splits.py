"""One split of a text in a working folder: first as tokens, then as ids."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from encoders.lstm.folder import Vocabularies
from encoders.objectives import Objective
from encoders.text.moses import tokenizer
from encoders.text.numbered import NumberedText, mapped
from encoders.text.reading import Example
from featstore import progress

SIDES = ("source", "target")

_SENTENCES_PER_WRITE = 256
_AS_JSON = b"\xff"
"""No UTF-8 has this byte."""


@dataclass(frozen=True)
class Split:
    folder: Path
    name: str
    objective: Objective

    @cached_property
    def source(self) -> NumberedText:
        return NumberedText(self._path("source"))

    @cached_property
    def target(self) -> NumberedText:
        return NumberedText(self._path("target")) if self.objective.parallel else self.source

    @property
    def follows(self) -> NDArray[np.bool_]:
        return mapped(self._path("follows"), np.bool_)

    @property
    def sides(self) -> Sequence[str]:
        return SIDES[: 1 + self.objective.parallel]

    def exists(self) -> bool:
        return self._path("follows").exists()

    def tokenize(self, examples: Iterable[Example], languages: Sequence[str | None]) -> None:
        """The tokens are kept in files, since Moses is too slow to run for each pass."""
        tokenizers = [tokenizer(language) for language in languages]
        with ExitStack() as stack:
            follows = stack.enter_context(self._path("follows").open("wb"))
            files = [stack.enter_context(self._tokens(side).open("wb")) for side in self.sides]
            rest = iter(examples)
            while group := list(islice(rest, _SENTENCES_PER_WRITE)):
                follows.write(bytes(example.follows for example in group))
                sides = (e.source for e in group), (e.target or [] for e in group)
                for file, tokenize, side in zip(files, tokenizers, sides, strict=False):
                    file.writelines(_line(tokenize(words)) for words in side)

    def tokens(self, side: str, title: str) -> Iterator[list[str]]:
        path = self._tokens(side)
        with path.open("rb") as file, progress.track(title, path.stat().st_size, "bytes") as bar:
            while lines := file.readlines(1 << 18):
                yield from map(_tokens_of, lines)
                bar.advance(sum(map(len, lines)))

    def number(self, vocabularies: Vocabularies) -> None:
        both = (vocabularies.source, vocabularies.predicted)
        for side, vocabulary in zip(self.sides, both, strict=False):
            NumberedText.write(self._path(side), self.tokens(side, "Numbering words"), vocabulary)
            self._tokens(side).unlink()

    def _tokens(self, side: str) -> Path:
        return self._path(f"{side}.tokens")

    def _path(self, kind: str) -> Path:
        return self.folder / f"{self.name}.{kind}"


def _line(tokens: list[str]) -> bytes:
    """Joined by tabs, which is quick, unless a word holds a tab or a line break itself."""
    line = "\t".join(tokens)
    if "\n" in line or line.count("\t") >= len(tokens):
        return _AS_JSON + json.dumps(tokens).encode() + b"\n"
    return line.encode() + b"\n"


def _tokens_of(line: bytes) -> list[str]:
    return json.loads(line[1:]) if line.startswith(_AS_JSON) else line[:-1].decode().split("\t")
