"""Stores another tool's activations as an entry, once they match the corpus's sentences."""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featstore import progress
from featstore.corpus.options import CorpusSpec
from featstore.corpus.source import open_source
from featstore.corpus.splits import SPLIT_ORDER, SPLIT_WORDS, split_of
from featstore.errors import InputError, SettingError, listed
from featstore.fingerprints import ID_LENGTH
from featstore.layers import LayerChoice, format_layers, parse_ascending
from featstore.paths import PathLike, WatchedFiles, last_part
from featstore.rows import Indices, Vectors
from featstore.storage.exchange.formats import WordArray, open_activations
from featstore.storage.geometry import choose_part_rows, part_numbers, rows_of_part
from featstore.storage.layout import Layout
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import write_entry
from featstore.storage.writing.options import WriteOptions, require_name
from featstore.storage.writing.requests import EntryRequest, ModelInfo, writable

log = logging.getLogger(__name__)


ALGORITHM = "import-1"

_NOT_THE_MODEL = re.compile(
    rf"\.(hdf5|h5|npy|npz)$|(^|[-_.])({'|'.join(SPLIT_WORDS)}|layer[-_]?[0-9]+)(?=$|[-_.])",
    re.IGNORECASE,
)


_LAYER_IN_NAME = re.compile(r"(?<![a-z0-9])layer[-_]?([0-9]{1,4})(?!-?[0-9])", re.IGNORECASE)


def import_files(
    layout: Layout,
    given: PathLike | Sequence[PathLike],
    spec: CorpusSpec,
    layers: LayerChoice,
    model_name: str | None,
    options: WriteOptions,
) -> tuple[str, str]:
    """Returns the names of the model and the corpus.

    The files are read twice: to check and hash them with the store untouched, then to copy.
    """
    layout, paths = writable(layout, options.format), _paths(given)
    source, numbers = open_source(spec), parse_ascending(layers)
    if model_name is None:  # elmo for elmo-train.hdf5; the folder's name for train.hdf5.
        model_name = _NOT_THE_MODEL.sub("", paths[0].name).strip("-_.")
        model_name = model_name or last_part(paths[0].parent)
    require_name("model", model_name)
    with staged_corpus(layout, source, options) as corpus:
        watched = WatchedFiles("import")
        files = MatchedFiles(list(map(watched.watch, paths)), corpus, numbers)
        widths = [files.widths.get(layer, 0) for layer in range(max(files.widths) + 1)]
        data, zero_words = _inspect(files, corpus, choose_part_rows(widths))
        origin = {"files": [path.name for path in paths], "format": " and ".join(files.kinds)}
        info = ModelInfo(widths, {"import": origin}, {"zero_words": zero_words})
        request = EntryRequest(model_name, options, corpus, {"encoder": ALGORITHM, "data": data})
        with write_entry(layout, request, info) as entry:
            while missing := entry.missing():
                total = sum(len(entry.rows_of(part)) for part in missing)
                with progress.track("Importing", total, "words") as bar:
                    for part, wanted in missing.items():
                        values = files.read(entry.rows_of(part))
                        watched.check_unchanged()
                        entry.write(part, {n: values[n] for n in wanted}, lambda v: v.astype("f2"))
                        bar.advance(len(entry.rows_of(part)))
    return model_name, request.corpus_name


def _paths(files: PathLike | Sequence[PathLike]) -> list[Path]:
    given = [files] if isinstance(files, str | os.PathLike) else files
    if not len(given) or not all(isinstance(file, str | os.PathLike) for file in given):
        raise SettingError("Give the path of a file to import, or a list of paths.")
    paths = [Path(file).expanduser() for file in given]
    if len({path.resolve() for path in paths}) < len(paths):
        raise SettingError("A file to import is named twice. Give each once.")
    return paths


class MatchedFiles:
    """Files whose counts agree with a corpus, read in the corpus's row order."""

    def __init__(self, paths: Sequence[Path], corpus: Corpus, layers: list[int] | None) -> None:
        self._corpus = corpus
        self._files: list[_MatchedFile] = []
        self.widths: dict[int, int] = {}
        for layer, group in _by_layer(paths, layers).items():
            for path, sentences in _by_source_file(group, corpus):
                self._files.append(_MatchedFile(path, corpus, sentences, layer, layers))
            first, *others = self._files[-len(group) :]
            if odd := next((file for file in others if file.widths != first.widths), None):
                raise InputError(
                    f"{first.source.path} and {odd.source.path} differ in their layers or width. "
                    "Import one model's files at a time."
                )
            self.widths |= first.widths
        self.kinds = sorted({file.source.kind for file in self._files})
        spanning = (f.source for f in self._files if len(f.sentences) == corpus.record.sentences)
        flat = [source.path.name for source in spanning if isinstance(source, WordArray)]
        if flat and len(corpus.record.files) > 1:
            log.warning(
                "Only the total of rows can be checked in %s. They are taken in this order: %s.",
                listed(flat, 3),
                listed(corpus.record.files),
            )

    def read(self, rows: range) -> dict[int, Vectors]:
        corpus = self._corpus
        sentences = corpus.sentences_over(rows)
        covered = corpus.rows_of(sentences)
        values = {n: np.empty((len(covered), w), np.float32) for n, w in self.widths.items()}
        for file in self._files:
            inside = (file.sentences >= sentences.start) & (file.sentences < sentences.stop)
            arrays = file.source.read(np.flatnonzero(inside))
            for sentence, array in zip(file.sentences[inside], arrays, strict=True):
                with np.errstate(over="ignore"):
                    vectors = array.astype(np.float32, copy=False)
                if not np.isfinite(vectors).all():
                    raise InputError(
                        f"{file.source.path} has NaN or infinity for "
                        f"{corpus.name_sentence(sentence)}. Extract it again in float32."
                    )
                start, stop = corpus.boundaries[sentence : sentence + 2] - covered.start
                for layer, of_layer in zip(file.widths, vectors, strict=True):
                    values[layer][start:stop] = of_layer
        wanted = slice(rows.start - covered.start, rows.stop - covered.start)
        return {layer: vectors[wanted] for layer, vectors in values.items()}


class _MatchedFile:
    def __init__(
        self,
        path: Path,
        corpus: Corpus,
        sentences: Indices,
        layer_in_name: int | None,
        layers: list[int] | None,
    ) -> None:
        self.source, self.sentences = open_activations(path), sentences
        lengths = np.diff(corpus.boundaries)[sentences]
        self.source.match(lengths, lambda place: corpus.name_sentence(sentences[place]))
        count = self.source.layers
        usual = list(range(count)) if layer_in_name is None else [layer_in_name]
        numbers = layers or self.source.numbers or usual
        if len(numbers) != count:
            origin = "--layers" if layers else "its name"
            raise InputError(
                f"{path} has {count} layers, but {origin} says {format_layers(numbers)}. "
                "With --layers, give the number of each layer that it holds."
            )
        self.widths = dict.fromkeys(numbers, self.source.width)


def _by_layer(paths: Sequence[Path], layers: list[int] | None) -> dict[int | None, list[Path]]:
    groups: dict[int | None, list[Path]] = defaultdict(list)
    for path in paths:
        match = _LAYER_IN_NAME.search(path.name)
        groups[int(match[1]) if match else None].append(path)
    if len(groups) > 1 and None in groups:
        raise SettingError(
            f"{groups[None][0]} has no layer in its name, and other files have. "
            "Name all of them as in dev-layer4.npy, or none."
        )
    if len(groups) > 1 and layers:
        raise SettingError("These files have their layers in their names. Leave out --layers.")
    return groups


def _by_source_file(paths: list[Path], corpus: Corpus) -> list[tuple[Path, Indices]]:
    """Each path with the sentences that it must hold, in its order."""
    order, files = corpus.source_order(), corpus.record.files
    if len(paths) == 1:
        return [(paths[0], order)]
    if len(paths) != len(files):
        raise InputError(
            f"{len(paths)} files ({listed(paths, 6)}) cannot be matched to the corpus's "
            f"{len(files)} ({listed(files)}). Give one for each, or one for all. "
            "Files of single layers need names such as dev-layer4.npy."
        )
    every = range(corpus.record.sentences)
    file_of = corpus.sentence_table.column("file", every).to_numpy()[order]
    shares = [order[file_of == number] for number in range(len(files))]
    splits = [corpus.sentence_table.column("split", share[:1])[0].as_py() for share in shares]
    if all(map(split_of, paths)):
        paths = sorted(paths, key=lambda path: SPLIT_ORDER.index(str(split_of(path))))
    for path, split, name in zip(paths, splits, files, strict=True):
        if split_of(path) not in (None, split):
            raise InputError(
                f"By its name, {path} is not for {name}, the {split} split. Put its split in "
                f"each file's name, or give the files in this order: {listed(files)}."
            )
    return list(zip(paths, shares, strict=True))


def _inspect(files: MatchedFiles, corpus: Corpus, step: int) -> tuple[dict[str, str], int]:
    """A hash of each layer's values, and how many words are all zeros in every layer."""
    hashes = {layer: hashlib.sha256() for layer in files.widths}
    words, zero_rows = corpus.record.words, []
    with progress.track("Checking", words, "words") as bar:
        for part in part_numbers(words, step):
            rows = rows_of_part(part, words, step)
            values = files.read(rows)
            for layer, vectors in values.items():
                hashes[layer].update(vectors.astype("<f4", copy=False).data)
            filled = np.any([vectors.any(axis=1) for vectors in values.values()], axis=0)
            zero_rows.append(np.flatnonzero(~filled) + rows.start)
            bar.advance(len(rows))
    if len(zeros := np.concatenate(zero_rows)):
        log.warning(
            "%s words have only zeros, as NeuroX writes for a word without pieces. "
            "The first is in %s.",
            f"{len(zeros):,}",
            corpus.name_sentence(corpus.sentence_numbers(zeros[:1])[0]),
        )
    return {str(n): each.hexdigest()[:ID_LENGTH] for n, each in hashes.items()}, len(zeros)
