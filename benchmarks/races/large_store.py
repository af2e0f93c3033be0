"""Commands on a store of 1,000 entries and 10,000 results, against one of a hundredth of that."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import cli
import encoders
import featstore
from featstore.fingerprints import fingerprint
from featstore.storage.results import FILES, load_file, results_of, save_result_files
from featstore.store import layout_of
from races.inputs import Inputs
from races.scoring import Row, cost_row, race, silence

SIZES, RESULTS_EACH = {"small": 10, "large": 1000}, 10
WORDS = {
    split: [[(f"{split}{n}", "AB"[n % 2])] for n in range(20)] for split in ("train", "dev", "test")
}


def run(store: Path, *words: object) -> None:
    with silence():
        cli.main([*map(str, words), "--store", str(store)], standalone_mode=False)


def fill(store: Path, entries: int, corpus: Path) -> None:
    opened, random = featstore.open(store, create=True), np.random.default_rng(0)
    layout, values = layout_of(opened), store.with_suffix(".npy")
    for number in range(entries):
        np.save(values, random.standard_normal((60, 8), np.float32))
        opened.import_files(values, corpus, model_name=f"m{number}")
        entry = opened.info(f"m{number}", corpus.name)["id"]
        if not number:
            run(store, "probe", "--layer", 0)
            (record,) = results_of(layout, entry).values()
            files = {name: load_file(layout, record["id"], name) for name in FILES}
        for seed in range(not number, RESULTS_EACH):
            key = record["key"] | {"entry": entry, "seed": seed}
            save_result_files(layout, record | {"id": fingerprint(key), "key": key}, files)


def rows(inputs: Inputs) -> Iterator[Row]:
    (corpus := inputs.scratch / "tagged").mkdir()
    for split, sentences in WORDS.items():
        (corpus / f"{split}.tsv").write_text("".join(f"{w}\t{t}\n\n" for [(w, t)] in sentences))
    model = encoders.train(corpus, inputs.new("tiny"), depth=1, width=8, epochs=0).path
    for name, entries in SIZES.items():
        with silence():
            fill(inputs.scratch / name, entries, corpus)
    named = ["--corpus", corpus.name, "--model"]
    commands = {
        "`build`": ["build", "--model", model, "--corpus", corpus],
        "`rm`": ["rm", *named, model.name, "--yes"],
        "A cached `probe`": ["probe", "--layer", 0, *named, "m0"],
        "`ls`": ["ls"],
    }
    sides = {
        f"{work} {size}": partial(run, inputs.scratch / size, *words)
        for size in SIZES
        for work, words in commands.items()
    }
    found = race(inputs, sides, 5, turns=False)
    for work in commands:
        title, against = f"{work} at 1,000 entries and 10,000 results", "At 10 and 100"
        most = None if work == "`ls`" else 1.5
        yield cost_row(title, against, found[f"{work} large"], found[f"{work} small"], most)
