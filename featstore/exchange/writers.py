"""Files for other tools, written a block of words at a time."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from featstore.rows import Vectors

NEUROX_INDEX = "sentence_to_index"
LAYERS_ATTRIBUTE = "featstore_layers"

_FLOAT32 = np.dtype("<f4")


class Block(NamedTuple):
    sentences: list[list[str]]
    layers: dict[int, Vectors]


@dataclass(frozen=True)
class Content:
    words: int
    widths: dict[int, int]
    metadata: dict[str, str]
    blocks: Iterator[Block]


def write_neurox(path: Path, content: Content) -> None:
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


def write_npy(path: Path, content: Content) -> None:
    count, (width,) = len(content.widths), set(content.widths.values())
    shape = (content.words, width) if count == 1 else (count, content.words, width)
    with path.open("wb") as file:
        header = {"descr": _FLOAT32.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        _write_layers(file, content)


def write_safetensors(path: Path, content: Content) -> None:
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


WRITERS: Mapping[str, Callable[[Path, Content], None]] = {
    ".hdf5": write_neurox,
    ".h5": write_neurox,
    ".npy": write_npy,
    ".safetensors": write_safetensors,
}


def _offsets(content: Content) -> list[int]:
    sizes = (content.words * width * _FLOAT32.itemsize for width in content.widths.values())
    return list(accumulate(sizes, initial=0))


def _write_layers(file: BinaryIO, content: Content) -> None:
    """One whole layer after another, from where the file stands."""
    places = [file.tell() + offset for offset in _offsets(content)]
    for block in content.blocks:
        for number, vectors in enumerate(block.layers.values()):
            file.seek(places[number])
            places[number] += file.write(vectors.astype(_FLOAT32, copy=False).data)
