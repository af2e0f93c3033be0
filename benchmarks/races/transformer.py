"""Builds of BERT on the dev file. Every side but the bare products loads the model and writes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from neurox.data.extraction.transformers_extractor import extract_representations
from transformers import AutoModel, AutoTokenizer

import featstore
import probes
from races.inputs import BERT, Inputs, sentences_of
from races.kernels import fastest
from races.scoring import Row, accuracy_row, race, require_same, silence, speed_row, writing_row


@silence()
def neurox(text: Path, out: Path) -> None:
    extract_representations(BERT, text, str(out), aggregation="average", output_type="hdf5")


@silence()
@torch.inference_mode()
def plain_loop(sentences: list[list[str]], out: Path) -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(BERT), AutoModel.from_pretrained(BERT)
    with h5py.File(out, "w") as file:
        for first in range(0, len(sentences), 32):
            batch = sentences[first : first + 32]
            given = tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt")
            states = torch.stack(model(**given, output_hidden_states=True).hidden_states, dim=1)
            for number, words in enumerate(batch):
                owners = torch.tensor([-1 if n is None else n for n in given.word_ids(number)])
                shares = (torch.arange(len(words))[:, None] == owners).float()
                shares /= shares.sum(dim=1, keepdim=True)
                file[str(first + number)] = (shares @ states[number]).numpy()


def rows(inputs: Inputs) -> Iterator[Row]:
    corpus, scratch = inputs.dev_file, inputs.scratch
    sentences = [sentence.forms for sentence in sentences_of(corpus)]
    for name, chosen in {"words.txt": sentences, "first.txt": sentences[:5]}.items():
        (scratch / name).write_text("".join(" ".join(s) + "\n" for s in chosen), encoding="utf-8")
    # No side pays for the download or for imports.
    inputs.build("warm", BERT, scratch / "first.txt")
    neurox(scratch / "first.txt", scratch / "warm.hdf5")
    with silence():
        blocks = AutoModel.from_pretrained(BERT).encoder
    weights = [m.weight.detach() for m in blocks.modules() if isinstance(m, torch.nn.Linear)]
    distinct = list(map(list, set(map(tuple, sentences))))
    pieces = AutoTokenizer.from_pretrained(BERT)(distinct, is_split_into_words=True)["input_ids"]
    kernel, products = fastest(weights, sum(map(len, pieces)))

    sides = {
        "neurox": lambda: neurox(scratch / "words.txt", inputs.new("neurox.hdf5")),
        "products": products,
        "ours": partial(inputs.build, "float32", BERT, corpus),
        "unstored": partial(inputs.encode, BERT, corpus),
        "bf16": partial(inputs.build, "bf16", BERT, corpus, precision="bf16"),
        "loop": lambda: plain_loop(sentences, inputs.new("loop.hdf5")),
    }
    found = race(inputs, sides)
    ours, coarse = found["ours"].answers[-1], found["bf16"].answers[-1]
    for peer in ("neurox", "loop"):
        store = featstore.open(inputs.new("imported"), create=True)
        theirs = store.import_files(scratch / f"{peer}.hdf5", corpus)
        for layer in ours.layers:
            require_same(ours.layer(layer).compute(), theirs.layer(layer).compute(), peer)

    work = f"Build, bert-base-cased, 13 layers, {len(ours):,} words"
    yield speed_row(work, "NeuroX", found["ours"], found["neurox"], 4)
    yield speed_row(
        "The same", "A loop over unsorted batches of 32", found["ours"], found["loop"], 3
    )
    against, share = f"Its matrix products alone, on {kernel}", "{:.0%}".format
    yield speed_row("The same", against, found["ours"], found["products"], 0.8, form=share)
    yield writing_row(found["ours"], found["unstored"])
    yield speed_row(
        "The same with `--precision bf16`", "float32", found["bf16"], found["ours"], None
    )
    scores = (
        np.array(probes.run(f, task="upos", device="cpu")["accuracy"]) for f in (coarse, ours)
    )
    yield accuracy_row("float32, over 13 linear probes", *scores, None)
