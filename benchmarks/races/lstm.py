"""Builds of a 4 x 500 LSTM on the whole corpus. Its weights are random, which changes no time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import torch

import encoders
from encoders.models.lstm.folder import WEIGHTS, read_model
from encoders.models.lstm.network import load_stacks
from encoders.models.lstm.vocabulary import BOUNDARY_ID
from races.inputs import Inputs, sentences_of
from races.scoring import Row, race, require_same, speed_row, writing_row


@torch.inference_mode()
def sentence_loop(inputs: Inputs, model: Path, out: Path) -> None:
    saved = read_model(model)
    (network,) = load_stacks(saved.shape, (model / WEIGHTS).read_bytes())
    network.to(inputs.device)
    with h5py.File(out, "w") as file:
        for number, sentence in enumerate(sentences_of(inputs.corpus)):
            ids = torch.tensor([BOUNDARY_ID, *saved.vocabularies.source.number(sentence.forms)])
            layers, _ = network(network.embedding(ids[:, None].to(inputs.device)))
            file[str(number)] = torch.stack(layers)[:, 1:, 0].cpu().numpy()


def rows(inputs: Inputs) -> Iterator[Row]:
    corpus, out = inputs.corpus, inputs.scratch / "loop.hdf5"
    model = encoders.train(corpus, inputs.new("model"), depth=4, width=500, epochs=0).path
    sides = {
        "unstored": partial(inputs.encode, model, corpus),
        "ours": partial(inputs.build, "lstm", model, corpus),
        "loop": lambda: sentence_loop(inputs, model, inputs.new(out.name)),
    }
    found = race(inputs, sides, once=["loop"])
    ours = found["ours"].answers[-1]
    with h5py.File(out) as file:
        for number in range(0, len(file), 100):
            for layer in ours.layers:
                require_same(ours.sentence(number, layer), file[str(number)][layer], "the loop")
    work = f"Build, 4 x 500 LSTM, {len(ours):,} words"
    yield speed_row(work, "One sentence at a time", found["ours"], found["loop"], 8)
    yield writing_row(found["ours"], found["unstored"])
