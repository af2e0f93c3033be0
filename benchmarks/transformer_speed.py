"""A transformer's build against NeuroX's extraction: words per second, and bytes on disk."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_machine, timed, verdict
from neurox.data.extraction.transformers_extractor import extract_representations

import encoders
import featstore
from featstore.corpora.files import inspect_file
from featstore.corpora.options import ReadOptions

SPEED_TARGET = 3.5
SIZE_TARGET = 0.52


def run_neurox(model: str, text: Path, out: Path) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        extract_representations(model, text, str(out), aggregation="average", output_type="hdf5")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="one CoNLL-U file")
    parser.add_argument("--model", default="google-bert/bert-base-cased")
    arguments = parser.parse_args()
    model, corpus = arguments.model, arguments.corpus
    print_machine()
    print(f"transformers {version('transformers')}, NeuroX {version('neurox')}")
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        lines = [
            " ".join(each.forms) + "\n"
            for each in inspect_file(corpus, ReadOptions()).sentences(lambda _: None)
        ]
        for name, chosen in {"words.txt": lines, "first.txt": lines[:5]}.items():
            (scratch / name).write_text("".join(chosen), encoding="utf-8")
        # Neither side pays for the download or for imports. Both pay for loading the model.
        encoders.build(scratch / "warm", model, scratch / "first.txt", device="cpu")
        run_neurox(model, scratch / "first.txt", scratch / "warm.hdf5")

        build = partial(encoders.build, model=model, corpus=corpus, device="cpu")
        peer = scratch / "neurox.hdf5"
        # A build on either side of the long run, since a machine's speed drifts.
        built, before = timed(partial(build, scratch / "before"))
        _, theirs = timed(partial(run_neurox, model, scratch / "words.txt", peer))
        _, after = timed(partial(build, scratch / "after"))

        # A ratio means something only if both sides computed the same.
        imported = featstore.open(scratch / "peer", create=True).import_files(peer, corpus)
        for layer in built.layers:
            found, expected = (f.layer(layer).compute() for f in (built.features, imported))
            errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(found, axis=1)
            if errors.max() > 2e-3:
                sys.exit(f"{(errors > 2e-3).sum()} words differ from NeuroX's in layer {layer}.")

        ours, peer_size = (before + after) / 2, peer.stat().st_size
        size = sum(p.stat().st_size for p in (scratch / "before").rglob("*") if p.is_file())
    print(f"NeuroX: {theirs:.1f} s, {built.words / theirs:,.0f} words/s, {peer_size / 1e6:,.0f} MB")
    speed = f"featstore: {before:.1f} and {after:.1f} s, {built.words / ours:,.0f} words/s"
    ratio, share = theirs / ours, size / peer_size
    fast = verdict(f"{speed}, {ratio:.2f}x", f"{SPEED_TARGET}x", ratio >= SPEED_TARGET)
    figure = f"featstore: {size / 1e6:,.0f} MB, {share:.1%}"
    return verdict(figure, f"{SIZE_TARGET:.0%}", share <= SIZE_TARGET) and fast


if __name__ == "__main__":
    sys.exit(not main())
