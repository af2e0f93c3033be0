"""Disk and core-hours for both papers' grids, from the rates of one thread at their widths."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from common import parse_arguments, timed

import encoders
import featstore
import probes


class Grid(NamedTuple):
    """As the scripts in studies/ run it, with every encoder counted as the main one."""

    name: str
    shape: dict[str, Any]
    encoders: int
    words: int
    """Of its two labelled corpora together."""
    probes: int
    """On all the training words of one corpus."""


GRIDS = [
    Grid("belinkov2017", {"depth": 4}, 32, 2_300_000, 32 * 5 * 2 * 3),
    Grid("zhang2018", {"depth": 2, "bidirectional": True}, 30, 2_000_000, 30 * 3 * 2 * 3 * 2),
]
TRAIN_WORDS = 950_000


def main() -> None:
    torch.set_num_threads(1)
    corpus = next(parse_arguments(__doc__).corpus.glob("*dev*.conllu*"))
    for grid in GRIDS:
        with TemporaryDirectory() as folder:
            model, store = Path(folder, "model"), featstore.open(Path(folder, "store"), create=True)
            encoders.train(
                corpus, model, objective="autoencoder", width=500, epochs=0, **grid.shape
            )
            encoders.build(store, model, corpus, layers=[0], untrained=True, device="cpu")
            built = encoders.build(store, model, corpus, device="cpu")
            layers = [built.features.layer(number) for number in built.layers]
            settings = {"task": "xpos", "probe": grid.name, "epochs": 1, "device": "cpu"}
            probes.run(built.features, 0, train_words=100, **settings)  # For its imports.
            result, seconds = timed(lambda: probes.run(built.features, 1, **settings))  # noqa: B023
        words, build_rate = grid.encoders * grid.words, built.words / built.seconds
        probe_rate = result["train_words"][0] / seconds
        print(
            f"{grid.name}: {words * 2 * sum(layer.shape[1] for layer in layers) / 1e9:,.0f} GB; "
            f"builds at {build_rate:,.0f} words/s, {words / build_rate / 3600:.1f} core-hours; "
            f"{grid.probes:,} probes at {probe_rate:,.0f} words/s, "
            f"{grid.probes * TRAIN_WORDS / probe_rate / 3600:.0f} core-hours an epoch"
        )


if __name__ == "__main__":
    main()
