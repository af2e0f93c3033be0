"""A build against a loop that encodes one sentence at a time and writes a dataset for each."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import torch
from common import model_folder, parse_arguments, timed, verdict

import encoders
from encoders.lstm.folder import WEIGHTS, read_model
from encoders.lstm.network import load_stacks
from encoders.lstm.vocabulary import BOUNDARY_ID
from featstore.corpora.options import ReadOptions
from featstore.corpora.source import find_source

TARGET = 5


@torch.inference_mode()
def sentence_loop(model: Path, corpus: Path, out: Path) -> None:
    saved = read_model(model)
    (network,) = load_stacks(saved.shape, (model / WEIGHTS).read_bytes())
    files = find_source([corpus], {}, ReadOptions()).files
    sentences = (s.forms for _, file in files for s in file.sentences(lambda _: None))
    with h5py.File(out, "w") as file:
        for number, forms in enumerate(sentences):
            ids = torch.tensor([BOUNDARY_ID, *saved.vocabularies.source.number(forms)])
            layers, _ = network(network.embedding(ids[:, None]))
            file.create_dataset(str(number), data=torch.stack(layers)[:, 1:, 0].numpy())


def main() -> bool:
    arguments = parse_arguments(__doc__)
    with TemporaryDirectory() as folder:
        scratch, corpus = Path(folder), arguments.corpus
        model = model_folder(arguments, scratch)
        _, loop = timed(lambda: sentence_loop(model, corpus, scratch / "loop.h5"))
        print(f"sentence loop: {loop:.1f} s")
        met = []
        for format in ("hdf5", "zarr"):
            build = partial(encoders.build, scratch / format, model, corpus, format=format)
            built, seconds = timed(partial(build, device="cpu"))
            # A ratio means something only if both sides computed the same.
            top = built.layers[-1]
            with h5py.File(scratch / "loop.h5") as file:
                for number in range(0, built.sentences, 100):
                    stored = built.features.sentence(number, top)
                    np.testing.assert_allclose(stored, file[str(number)][top], atol=1e-3)
            ratio = loop / seconds
            speed = f"{seconds:.1f} s, {built.words / seconds:,.0f} words/s"
            met.append(verdict(f"{format}: {speed}, {ratio:.1f}x", f"{TARGET}x", ratio >= TARGET))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
