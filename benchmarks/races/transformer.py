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
from featstore.compute.products import has_bf16
from races.inputs import Inputs, sentences_of
from races.kernels import fastest
from races.scoring import Row, accuracy_row, race, require_same, silence, speed_row, writing_row


@silence()
def neurox(inputs: Inputs, text: Path, out: Path) -> None:
    settings = {"device": inputs.device, "aggregation": "average", "output_type": "hdf5"}
    extract_representations(inputs.bert, text, str(out), **settings)


@silence()
@torch.inference_mode()
def plain_loop(inputs: Inputs, sentences: list[list[str]], out: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(inputs.bert)
    model = AutoModel.from_pretrained(inputs.bert).to(inputs.device)
    with h5py.File(out, "w") as file:
        for first in range(0, len(sentences), 32):
            batch = sentences[first : first + 32]
            given = tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt")
            output = model(**given.to(inputs.device), output_hidden_states=True)
            states = torch.stack(output.hidden_states, dim=1)
            for number, words in enumerate(batch):
                owners = torch.tensor([-1 if n is None else n for n in given.word_ids(number)])
                shares = (torch.arange(len(words))[:, None] == owners).float()
                shares /= shares.sum(dim=1, keepdim=True)
                file[str(first + number)] = (shares.to(states) @ states[number]).cpu().numpy()


def rows(inputs: Inputs) -> Iterator[Row]:
    bert, corpus, scratch = inputs.bert, inputs.dev_file, inputs.scratch
    sentences = [sentence.forms for sentence in sentences_of(corpus)]
    for name, chosen in {"words.txt": sentences, "first.txt": sentences[:5]}.items():
        (scratch / name).write_text("".join(" ".join(s) + "\n" for s in chosen), encoding="utf-8")
    # No side pays for the download or for imports.
    inputs.build("warm", bert, scratch / "first.txt")
    neurox(inputs, scratch / "first.txt", scratch / "warm.hdf5")
    with silence():
        blocks = AutoModel.from_pretrained(bert).encoder.to(inputs.device)
    weights = [m.weight.detach() for m in blocks.modules() if isinstance(m, torch.nn.Linear)]
    distinct = list(map(list, set(map(tuple, sentences))))
    pieces = AutoTokenizer.from_pretrained(bert)(distinct, is_split_into_words=True)["input_ids"]
    kernel, products = fastest(weights, sum(map(len, pieces)))

    sides = {
        "products": products,
        "ours": partial(inputs.build, "float32", bert, corpus),
        "unstored": partial(inputs.encode, bert, corpus),
        "bf16": partial(inputs.build, "bf16", bert, corpus, precision="bf16"),
        "neurox": lambda: neurox(inputs, scratch / "words.txt", inputs.new("neurox.hdf5")),
        "loop": lambda: plain_loop(inputs, sentences, inputs.new("loop.hdf5")),
    }
    peers = ["neurox", "loop"]
    found = race(inputs, sides, once=peers)
    ours, coarse = found["ours"].answers[-1], found["bf16"].answers[-1]
    for peer in peers:
        store = featstore.open(inputs.new("imported"), create=True)
        theirs = store.import_files(scratch / f"{peer}.hdf5", corpus)
        for layer in ours.layers:
            require_same(ours.layer(layer).compute(), theirs.layer(layer).compute(), peer)

    work = f"Build, {Path(bert).name}, {len(ours.layers)} layers, {len(ours):,} words"
    yield speed_row(work, "NeuroX", found["ours"], found["neurox"], 4)
    against = "A loop over unsorted batches of 32"
    yield speed_row("The same", against, found["ours"], found["loop"], 3)
    against, share = f"Its matrix products alone, on {kernel}", "{:.0%}".format
    yield speed_row("The same", against, found["ours"], found["products"], 0.85, form=share)
    yield writing_row(found["ours"], found["unstored"])
    work = "The same with `--precision bf16`"
    target = 10 if has_bf16(torch.device(inputs.device)) else None
    yield speed_row(work, "NeuroX", found["bf16"], found["neurox"], target)
    tables = (probes.run(each, task="upos", device=inputs.device) for each in (coarse, ours))
    scores = (np.array(table["accuracy"]) for table in tables)
    yield accuracy_row("float32, over 13 linear probes", *scores, None)
