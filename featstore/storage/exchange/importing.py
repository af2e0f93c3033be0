"""Stores NeuroX's, ELMo's or NumPy's activations as an entry, once they match the corpus.

A file's format is recognised by its content.
"""

import hashlib
import logging
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.corpus.options import CorpusSpec
from featstore.corpus.source import open_source
from featstore.corpus.splits import SPLIT_ORDER, SPLIT_WORDS, split_of
from featstore.errors import FeatstoreError, InputError, NotFoundError, SettingError, listed
from featstore.fingerprints import ID_LENGTH
from featstore.paths import PathLike, WatchedFiles, last_part
from featstore.rows import Indices, Vectors, part_numbers, rows_of_part
from featstore.storage.exchange.exporting import LAYERS_ATTRIBUTE, NEUROX_INDEX
from featstore.storage.layout import Layout
from featstore.storage.options import WriteOptions, require_name
from featstore.storage.row_table import Corpus
from featstore.storage.writing.corpora import staged_corpus
from featstore.storage.writing.entries import write_entry
from featstore.storage.writing.layers import choose_part_rows
from featstore.storage.writing.requests import EntryRequest, ModelInfo, writable
from featstore.wording import LayerChoice, format_layers, parse_ascending, parse_layers

log = logging.getLogger(__name__)


ALGORITHM = "import-1"

_NOT_THE_MODEL = re.compile(
    rf"\.(hdf5|h5|npy|npz)$|(^|[-_.])({'|'.join(SPLIT_WORDS)}|layer[-_]?[0-9]+)(?=$|[-_.])",
    re.IGNORECASE,
)
_LAYER_IN_NAME = re.compile(r"(?<![a-z0-9])layer[-_]?([0-9]{1,4})(?!-?[0-9])", re.IGNORECASE)
_NUMBERED = re.compile(r"(?:arr_)?([0-9]+)")
_SAME_CORPUS = "Give the corpus that it was made from, with the same words in the same order."

NameSentence = Callable[[int], str]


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
        self._files: list[tuple[SentenceArrays | WordArray, Indices, list[int]]] = []
        """Each with its sentences and the numbers of its layers."""
        self.widths: dict[int, int] = {}
        for layer, group in _by_layer(paths, layers).items():
            shares = _by_source_file(group, corpus)
            (first, widths), *others = [(p, self._add(p, own, layer, layers)) for p, own in shares]
            if odd := next((path for path, found in others if found != widths), None):
                raise InputError(
                    f"{first} and {odd} differ in their layers or width. "
                    "Import one model's files at a time."
                )
            self.widths |= widths
        self.kinds = sorted({file.kind for file, *_ in self._files})
        spanning = (file for file, own, _ in self._files if len(own) == corpus.sentence_count)
        flat = [file.path.name for file in spanning if isinstance(file, WordArray)]
        if flat and len(corpus.record.files) > 1:
            log.warning(
                "Only the total of rows can be checked in %s. They are taken in this order: %s.",
                listed(flat, 3),
                listed(corpus.record.files),
            )

    def _add(
        self, path: Path, sentences: Indices, layer_in_name: int | None, layers: list[int] | None
    ) -> dict[int, int]:
        """Returns the width of each layer that it holds."""
        file, corpus = open_activations(path), self._corpus
        lengths = np.diff(corpus.boundaries)[sentences]
        file.match(lengths, lambda place: corpus.name_sentence(sentences[place]))
        usual = list(range(file.layers)) if layer_in_name is None else [layer_in_name]
        numbers = layers or file.numbers or usual
        if len(numbers) != file.layers:
            origin = "--layers" if layers else "its name"
            raise InputError(
                f"{path} has {file.layers} layers, but {origin} says {format_layers(numbers)}. "
                "With --layers, give the number of each layer that it holds."
            )
        self._files.append((file, sentences, numbers))
        return dict.fromkeys(numbers, file.width)

    def read(self, rows: range) -> dict[int, Vectors]:
        corpus = self._corpus
        sentences = corpus.sentences_over(rows)
        covered = corpus.rows_of(sentences)
        values = {n: np.empty((len(covered), w), np.float32) for n, w in self.widths.items()}
        for file, own, numbers in self._files:
            inside = np.flatnonzero((own >= sentences.start) & (own < sentences.stop))
            for sentence, array in zip(own[inside], file.read(inside), strict=True):
                with np.errstate(over="ignore"):
                    vectors = array.astype(np.float32, copy=False)
                if not np.isfinite(vectors).all():
                    raise InputError(
                        f"{file.path} has NaN or infinity for "
                        f"{corpus.name_sentence(sentence)}. Extract it again in float32."
                    )
                start, stop = corpus.boundaries[sentence : sentence + 2] - covered.start
                for layer, of_layer in zip(numbers, vectors, strict=True):
                    values[layer][start:stop] = of_layer
        wanted = slice(rows.start - covered.start, rows.stop - covered.start)
        return {layer: vectors[wanted] for layer, vectors in values.items()}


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
            "%s words have only zeros, as NeuroX writes for a word without tokens. "
            "The first is in %s.",
            f"{len(zeros):,}",
            corpus.name_sentence(corpus.sentence_numbers(zeros[:1])[0]),
        )
    return {str(n): each.hexdigest()[:ID_LENGTH] for n, each in hashes.items()}, len(zeros)


def open_activations(path: Path) -> "SentenceArrays | WordArray":
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise NotFoundError(f"{path} {problem}. Name an HDF5, .npy or .npz file.")
    with _reading(path):
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                return WordArray(path)
        if h5py.is_hdf5(path):
            return SentenceArrays(path, "HDF5", lambda: h5py.File(path, "r"))
        if zipfile.is_zipfile(path):
            return SentenceArrays(path, "NumPy archive", lambda: np.load(path))
    raise InputError(
        f"{path} is not an HDF5, .npy or .npz file. In NeuroX, extract with output_type='hdf5'."
    )


class SentenceArrays:
    """An array for each sentence, named by its position, as NeuroX and ELMo write them.

    `sentence_to_index` is not used: NeuroX alters its texts, and ELMo drops repeated ones.
    """

    def __init__(self, path: Path, kind: str, open_file: Callable[[], Any]) -> None:
        self.path, self.kind, self._open = path, kind, open_file
        with self._open() as file:
            self._keys = self._numbered_keys(file)
            self.layers, _, self.width = _checked_shape(path, file[self._keys[0]])
            recorded = getattr(file, "attrs", {}).get(LAYERS_ATTRIBUTE)
        self.numbers = None if recorded is None else parse_layers(recorded)
        """Those of its layers, which a file from `featstore export` records."""

    def match(self, lengths: Indices, name: NameSentence) -> None:
        with _reading(self.path), self._open() as file:
            for number, (key, length) in enumerate(zip(self._keys, lengths, strict=False)):
                layers, rows, width = _checked_shape(self.path, file[key])
                if rows != length:
                    raise InputError(
                        f"{self.path} has {rows} rows in array {key!r} for the {length} words of "
                        f"{name(number)}. {_SAME_CORPUS} NeuroX and ELMo split a word that holds "
                        "a space, and NeuroX cuts long sentences."
                    )
                if (layers, width) != (self.layers, self.width):
                    raise InputError(
                        f"{self.path} has {layers} layers of width {width} for {name(number)}, but "
                        f"{self.layers} of width {self.width} before. Extract it again."
                    )
        if (found := len(self._keys)) != len(lengths):
            place = f"it goes on after {name(len(lengths) - 1)}"
            if found < len(lengths):
                place = f"it ends before {name(found)}"
            raise InputError(
                f"{self.path} has {found:,} sentences, and the corpus has {len(lengths):,} for "
                f"it: {place}. {_SAME_CORPUS}"
            )

    def read(self, sentences: Indices) -> Iterator[NDArray[Any]]:
        with _reading(self.path), self._open() as file:
            for number in sentences:
                yield np.reshape(file[self._keys[number]][()], (self.layers, -1, self.width))

    def _numbered_keys(self, file: Mapping[str, Any]) -> list[str]:
        matches = {key: _NUMBERED.fullmatch(key) for key in file if key != NEUROX_INDEX}
        keys = {int(match[1]): key for key, match in matches.items() if match}
        if not keys or len(keys) < len(matches):
            others = listed((repr(key) for key in matches if key not in keys.values()), 5)
            raise InputError(
                f"{self.path} must hold an array for each sentence, named 0, 1, 2 and so on. "
                f"Other names in it: {others}. In ELMo, leave out --use-sentence-keys."
            )
        if absent := [number for number in range(len(keys)) if number not in keys]:
            raise InputError(
                f"{self.path} has no array for its sentence {absent[0]}. They must be numbered "
                "from 0, without gaps. Extract it again."
            )
        return [keys[number] for number in range(len(keys))]


class WordArray:
    """One array with a row for each word."""

    kind = "NumPy array"
    numbers = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.layers, self._rows, self.width = _checked_shape(path, self._map())

    def match(self, lengths: Indices, name: NameSentence) -> None:
        self._edges = np.append(0, np.cumsum(lengths))
        if self._rows != (words := self._edges[-1]):
            place = f"it goes on after {name(len(lengths) - 1)}"
            if self._rows < words:
                last = np.searchsorted(self._edges, self._rows, side="right") - 1
                place = f"its rows run out in {name(int(last))}"
            raise InputError(
                f"{self.path}, of shape {self._map().shape}, has {self._rows:,} rows, and the "
                f"corpus has {words:,} words for it: {place}. The shape must be (words, width) or "
                f"(layers, words, width), without padding. {_SAME_CORPUS}"
            )

    def read(self, sentences: Indices) -> Iterator[NDArray[Any]]:
        # Mapped anew for each call, which lets go of the pages that were read.
        with _reading(self.path):
            array = self._map()
            layers = array if array.ndim == 3 else array[None]
            for number in sentences:
                yield layers[:, self._edges[number] : self._edges[number + 1]]

    def _map(self) -> NDArray[Any]:
        return np.asarray(np.load(self.path, mmap_mode="r"))


def _checked_shape(path: Path, array: Any) -> tuple[int, int, int]:
    """Layers, rows and width."""
    shape, dtype = getattr(array, "shape", ()), getattr(array, "dtype", np.dtype(object))
    layers, rows, width = (1, *shape)[-3:] if len(shape) in (2, 3) else (0, 0, 0)
    if not layers or not width or dtype.kind not in "fiu":
        raise InputError(
            f"{path} holds {dtype} of shape {shape}, where numbers of shape (words, width) or "
            "(layers, words, width) are needed. Check that it is the right file."
        )
    return layers, rows, width


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FeatstoreError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Damage makes h5py and NumPy raise errors of many kinds.
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is whole, that no program is still "
            "writing it, and that it holds plain arrays: pickled objects are never loaded."
        ) from error
