"""A text sampled, tokenised and numbered once, into files that are then memory-mapped."""

import json
import logging
import shutil
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from encoders.models.lstm.folder import Vocabularies, read_vocabularies
from encoders.models.lstm.shape import Objective
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded, Vocabulary
from encoders.spec import TrainSpec
from encoders.training.files import Example, TextFiles, TextSummary
from encoders.training.preprocessing import learn_vocabularies, moses_languages, tokenizer
from featstore import progress
from featstore.errors import InputError
from featstore.paths import WatchedFiles
from featstore.rows import Indices
from featstore.storage.paths import sync

log = logging.getLogger(__name__)

SIDES = ("source", "target")

_NUMBERED_PER_WRITE = 4096
_TOKENIZED_PER_WRITE = 256
_AS_JSON = b"\xff"
"""No UTF-8 has this byte."""

_READY = "ready"
_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 2_000

_RUN_LENGTHS = (2, 32)
_LEAST_RUNS = 100


@dataclass(frozen=True)
class NumberedText:
    """Each use maps the files anew, so pages that were read do not add up in the process."""

    stem: Path

    def write(self, sentences: Iterator[list[str]], vocabulary: Vocabulary) -> None:
        counts, written = np.zeros(len(vocabulary), np.int64), 0
        with self._path("ids").open("wb") as ids, self._path("starts").open("wb") as starts:
            ids.write(array("i", [BOUNDARY_ID]))
            starts.write(array("q", [0]))
            while group := list(islice(sentences, _NUMBERED_PER_WRITE)):
                numbers = array("i")
                for words in group:
                    numbers.extend([*vocabulary.number(words), BOUNDARY_ID])
                ends = written + np.cumsum([len(words) + 1 for words in group], dtype=np.int64)
                ids.write(numbers)
                starts.write(ends.tobytes())
                counts += np.bincount(numbers, minlength=len(counts))
                written += len(numbers)
        self._path("counts").write_bytes(counts.tobytes())  # tofile hides that a disk is full.

    @property
    def ids(self) -> NDArray[np.int32]:
        """The sentences, with one boundary before the first and one after each."""
        return mapped(self._path("ids"), np.int32)

    @property
    def starts(self) -> Indices:
        """The places of the boundaries."""
        return mapped(self._path("starts"), np.int64)

    @cached_property
    def counts(self) -> Indices:
        """How often each id is predicted."""
        return np.fromfile(self._path("counts"), np.int64)

    @property
    def sentences(self) -> int:
        return int(self.counts[BOUNDARY_ID])

    @property
    def words(self) -> int:
        return int(self.counts.sum()) - self.sentences

    def unigram_perplexity(self, other: "NumberedText") -> float:
        """Of `other`, under this text's counts, each raised by one."""
        surprises = np.log(self.counts.sum() + len(self.counts)) - np.log(self.counts + 1)
        return float(np.exp(np.average(surprises, weights=other.counts)))

    def lengths(self, sentences: Indices) -> Indices:
        """In words."""
        starts = self.starts
        return starts[sentences + 1] - starts[sentences] - 1

    def padded(self, sentences: Indices, *, closed: bool = True) -> Padded:
        """Each sentence after a boundary and, if `closed`, before one."""
        lengths = self.lengths(sentences) + 1 + closed
        return Padded.cut_from(self.ids, self.starts[sentences], lengths)

    def _path(self, kind: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{kind}")


def mapped(path: Path, dtype: type[np.generic]) -> NDArray[Any]:
    return np.asarray(np.memmap(path, dtype, mode="r"))


@dataclass(frozen=True)
class NumberedSplit:
    """One split of a text in a working folder: first as tokens, then as ids."""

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
            while group := list(islice(rest, _TOKENIZED_PER_WRITE)):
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
            NumberedText(self._path(side)).write(self.tokens(side, "Numbering words"), vocabulary)
            self._tokens(side).unlink()

    def _tokens(self, side: str) -> Path:
        return self._path(f"{side}.tokens")

    def _path(self, kind: str) -> Path:
        return self.folder / f"{self.name}.{kind}"


def _line(tokens: list[str]) -> bytes:
    """Joined by tabs, in a third of JSON's time, unless a word holds a tab or a line break."""
    line = "\t".join(tokens)
    if "\n" in line or line.count("\t") >= len(tokens):
        return _AS_JSON + json.dumps(tokens).encode() + b"\n"
    return line.encode() + b"\n"


def _tokens_of(line: bytes) -> list[str]:
    return json.loads(line[1:]) if line.startswith(_AS_JSON) else line[:-1].decode().split("\t")


class Dataset(NamedTuple):
    vocabularies: Vocabularies
    train: NumberedSplit
    dev: NumberedSplit | None


class TrainingText:
    """Making one reads the files once, and writes nothing."""

    def __init__(
        self, train: TextFiles, dev: TextFiles | None, spec: TrainSpec, *, dev_was_named: bool
    ) -> None:
        self._spec, self._files = spec, WatchedFiles("training")
        for path in (*train.paths, *(dev.paths if dev else [])):
            self._files.watch(path)
        self.languages = moses_languages(train, spec)
        cuts = spec.cut_lines and not self.languages[0]
        self._train = replace(train, cuts_lines=cuts)
        self._dev = dev and replace(dev, cuts_lines=cuts)
        summary = _summarized(self._train, "")
        self.fingerprints = {"text": summary.fingerprint}
        if (spec.sentences or spec.first) and summary.lines < summary.sentences:
            log.warning(
                "%s lines were cut into sentences, which are what is sampled. To train on the "
                "same lines as a translation model, give --no-cut-lines.",
                f"{summary.lines:,}",
            )
        self._held_out = range(0)
        if self._dev:
            try:
                found = _summarized(self._dev, " for validation")
                self.fingerprints["dev_text"] = found.fingerprint
            except InputError as error:
                if dev_was_named or spec.needs_dev:
                    raise
                log.warning("There is no validation, because: %s", error)
                self._dev = None
        elif spec.needs_dev:
            count = min(max(round(_HELD_OUT_SHARE * summary.sentences), 2), _MOST_HELD_OUT)
            if count >= summary.sentences:
                problem = f"{train} has too few sentences to hold some out."
                raise InputError(f"{problem} Give --dev-source.")
            self._held_out = range(summary.sentences - count, summary.sentences)

    def numbered_in(self, folder: Path) -> Dataset:
        """A resumed training finds it done."""
        objective, ready = self._spec.kind, folder / _READY
        train, dev = (NumberedSplit(folder, name, objective) for name in ("train", "dev"))
        if not ready.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            self._number(train, dev)
            for path in folder.iterdir():
                sync(path)
            ready.touch()
        return Dataset(read_vocabularies(folder, objective), train, dev if dev.exists() else None)

    def _number(self, train: NumberedSplit, dev: NumberedSplit) -> None:
        languages, held_out = self.languages, self._held_out
        runs = self._runs(self._train.summary.sentences - len(held_out))
        train.tokenize(within(self._train.examples("Tokenising"), runs), languages)
        counted = partial(train.tokens, title="Counting words")
        vocabularies = learn_vocabularies(counted, self._spec, languages)
        train.number(vocabularies)
        if held_out:
            log.warning(
                "There is no --dev-source, so the last %s sentences are held out to validate.",
                f"{len(held_out):,}",
            )
        if self._dev or held_out:
            examples = (self._dev or self._train).examples("Tokenising")
            dev.tokenize(within(examples, [held_out or range(1 << 62)]), languages)
            dev.number(vocabularies)
        self._files.check_unchanged()
        for name, content in vocabularies.files().items():
            (train.folder / name).write_bytes(content)

    def _runs(self, usable: int) -> Iterable[range]:
        asked = self._spec.sentences or self._spec.first or usable
        if asked > usable:
            log.warning(
                "%s has only %s sentences to train on, not %s. All are used.",
                *(self._train, f"{usable:,}", f"{asked:,}"),
            )
        if self._spec.sentences and asked < usable:
            return sample_runs(usable, asked, self._spec.seed)
        return [range(min(asked, usable))]


def _summarized(text: TextFiles, purpose: str) -> TextSummary:
    found, kind = text.summary, "parallel lines" if text.target else text.sources[0].description
    log.info("Read %s as %s%s: %s sentences.", text, kind, purpose, f"{found.sentences:,}")
    if found.blank:
        log.warning("Left out %s pairs of %s with a blank side.", f"{found.blank:,}", text)
    return found


def sample_runs(total: int, size: int, seed: int) -> Iterator[range]:
    """`size` of `total` sentences, in their order and in short runs of neighbours.

    Every objective samples so, also those that need no order, so that all read the same text.
    """
    length = int(np.clip(size // _LEAST_RUNS, *_RUN_LENGTHS))
    runs = -(-total // length)
    # One more than needed, as the text's last run may be short.
    drawn = np.random.default_rng(seed).choice(runs, min(size // length + 2, runs), replace=False)
    starts = drawn * length
    ends = np.minimum(np.cumsum(np.minimum(length, total - starts)), size)
    taken = np.diff(ends, prepend=0)
    return (range(starts[n], starts[n] + taken[n]) for n in np.argsort(starts) if taken[n])


def within(examples: Iterable[Example], runs: Iterable[range]) -> Iterator[Example]:
    """The complete examples whose numbers are in the ascending runs. None follows across a gap."""
    numbered, previous = enumerate(each for each in examples if each.complete), None
    for run in runs:
        for number, example in numbered:
            if number >= run.start:
                yield example if previous == number - 1 else example._replace(follows=False)
                previous = number
            if number == run.stop - 1:
                break
