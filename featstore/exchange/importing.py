"""Stores another tool's activations as an entry."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featstore import progress
from featstore.corpora.corpus import Corpus
from featstore.corpora.finding.split_names import SPLIT_WORDS
from featstore.corpora.source import SentenceFile, Source
from featstore.errors import SettingError
from featstore.exchange.matching import MatchedFiles
from featstore.fingerprints import ID_LENGTH
from featstore.layers import LayerChoice, parse_ascending
from featstore.paths import PathLike, WatchedFiles, last_part
from featstore.rows import Vectors
from featstore.storage.geometry import choose_part_rows, part_numbers, rows_of_part
from featstore.storage.layout import Layout
from featstore.writing.corpus_writer import staged_corpus
from featstore.writing.entry_writer import write_entry
from featstore.writing.request import EntryRequest, ModelInfo, WriteOptions

log = logging.getLogger(__name__)

ALGORITHM = "import-1"

_NOT_THE_MODEL = re.compile(
    rf"\.(hdf5|h5|npy|npz)$|(^|[-_.])({'|'.join(SPLIT_WORDS)}|layer[-_]?[0-9]+)(?=$|[-_.])",
    re.IGNORECASE,
)


def given_paths(files: PathLike | Sequence[PathLike]) -> list[Path]:
    given = [files] if isinstance(files, str | os.PathLike) else files
    if not len(given) or not all(isinstance(file, str | os.PathLike) for file in given):
        raise SettingError("Give the path of a file to import, or a list of paths.")
    paths = [Path(file).expanduser() for file in given]
    if len({path.resolve() for path in paths}) < len(paths):
        raise SettingError("A file to import is named twice. Give each once.")
    return paths


def default_name(path: Path) -> str:
    """elmo for elmo-train.hdf5; the folder's name for train.hdf5."""
    return _NOT_THE_MODEL.sub("", path.name).strip("-_.") or last_part(path.parent)


def import_files(
    layout: Layout,
    paths: list[Path],
    source: Source[SentenceFile],
    storing: WriteOptions,
    layers: LayerChoice,
) -> None:
    """Reads the files twice: to check and hash them with the store untouched, then to copy."""
    numbers = parse_ascending(layers)
    layout.usual_format(storing.format)
    layout.exists()  # Refuses a folder that is not a store before the corpus is read.
    with staged_corpus(layout, source, storing.corpus_name, reuse=not storing.overwrite) as corpus:
        watched = WatchedFiles("import")
        files = MatchedFiles(list(map(watched.watch, paths)), corpus, numbers)
        widths = [files.widths.get(layer, 0) for layer in range(max(files.widths) + 1)]
        data, zero_words = _inspect(files, corpus, choose_part_rows(widths))
        origin = {"files": [path.name for path in paths], "format": " and ".join(files.kinds)}
        facts = ModelInfo(widths, {"import": origin}, {"zero_words": zero_words})
        request = EntryRequest(storing, corpus, {"encoder": ALGORITHM, "data": data})
        with write_entry(layout, request, facts) as entry:
            while missing := entry.missing():
                total = sum(len(entry.rows_of(part)) for part in missing)
                with progress.track("Importing", total, "words") as bar:
                    for part, wanted in missing.items():
                        values = files.read(entry.rows_of(part))
                        watched.check_unchanged()
                        entry.write(part, {n: values[n] for n in wanted}, _to_float16)
                        bar.advance(len(entry.rows_of(part)))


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


def _to_float16(values: Vectors) -> NDArray[np.float16]:
    return values.astype(np.float16)
