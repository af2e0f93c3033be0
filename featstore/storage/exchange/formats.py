"""Other tools' files of activations: NeuroX's and ELMo's HDF5, NumPy's, and safetensors.

They are recognised by their content, and written a block of words at a time.
"""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from featstore.errors import FeatstoreError, InputError, NotFoundError, listed
from featstore.layers import parse_layers
from featstore.rows import Indices, Vectors

NameSentence = Callable[[int], str]

_NUMBERED = re.compile(r"(?:arr_)?([0-9]+)")
_SAME_CORPUS = "Give the corpus that it was made from, with the same words in the same order."

NEUROX_INDEX = "sentence_to_index"
LAYERS_ATTRIBUTE = "featstore_layers"

_FLOAT32 = np.dtype("<f4")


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


class ExportBlock(NamedTuple):
    sentences: list[list[str]]
    layers: dict[int, Vectors]


@dataclass(frozen=True)
class Export:
    words: int
    widths: dict[int, int]
    metadata: dict[str, str]
    blocks: Iterator[ExportBlock]


def write_neurox(path: Path, content: Export) -> None:
    index: dict[str, str] = {}
    seen = Counter[str]()
    with h5py.File(path, "w") as file:
        for sentences, layers in content.blocks:
            start = 0
            for forms in sentences:
                key, stop = str(len(index)), start + len(forms)
                file[key] = np.stack([vectors[start:stop] for vectors in layers.values()])
                # NeuroX loads what this index lists, so a repeated text needs a key of its own.
                name = text = " ".join(forms)
                while name in index:
                    seen[text] += 1
                    name = f"{text} (Occurrence {seen[text] + 1})"
                index[name], start = key, stop
        file.create_dataset(NEUROX_INDEX, data=[json.dumps(index)], dtype=h5py.string_dtype())
        file.attrs.update(content.metadata)


def write_npy(path: Path, content: Export) -> None:
    count, (width,) = len(content.widths), set(content.widths.values())
    shape = (content.words, width) if count == 1 else (count, content.words, width)
    with path.open("wb") as file:
        header = {"descr": _FLOAT32.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        _write_layers(file, content)


def write_safetensors(path: Path, content: Export) -> None:
    """By hand, since the library writes only tensors that are whole in memory."""
    offsets = _offsets(content)
    header: dict[str, object] = {"__metadata__": content.metadata}
    for place, (layer, width) in enumerate(content.widths.items()):
        header[f"layer_{layer}"] = {
            "dtype": "F32",
            "shape": [content.words, width],
            "data_offsets": offsets[place : place + 2],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        _write_layers(file, content)


WRITERS: Mapping[str, Callable[[Path, Export], None]] = {
    ".hdf5": write_neurox,
    ".h5": write_neurox,
    ".npy": write_npy,
    ".safetensors": write_safetensors,
}


def _offsets(content: Export) -> list[int]:
    sizes = (content.words * width * _FLOAT32.itemsize for width in content.widths.values())
    return list(accumulate(sizes, initial=0))


def _write_layers(file: BinaryIO, content: Export) -> None:
    """One whole layer after another, from where the file stands."""
    places = [file.tell() + offset for offset in _offsets(content)]
    for block in content.blocks:
        for number, vectors in enumerate(block.layers.values()):
            file.seek(places[number])
            places[number] += file.write(vectors.astype(_FLOAT32, copy=False).data)
