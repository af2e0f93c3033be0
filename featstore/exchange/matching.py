"""Which file holds which layers and which sentences of a corpus."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featstore.corpora.corpus import Corpus
from featstore.corpora.finding.split_names import SPLIT_ORDER, split_of
from featstore.errors import InputError, SettingError, listed
from featstore.exchange.readers import WordArray, open_activations
from featstore.layers import format_layers
from featstore.rows import Indices, Vectors

log = logging.getLogger(__name__)

_LAYER_IN_NAME = re.compile(r"(?<![a-z0-9])layer[-_]?([0-9]{1,4})(?!-?[0-9])", re.IGNORECASE)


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
