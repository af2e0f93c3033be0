"""From a model's name to a table, as whole programs, on a part of each split."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import measured

import featstore
from races.inputs import Inputs, sentences_of
from races.scoring import Row, accuracy_row, memory_row, race, speed_row

TASKS = ["upos", "xpos"]
SHARE = 0.4
"""NeuroX would take an hour and over 20 GB for the whole treebank."""


def write_part(corpus: Path, folder: Path) -> Path:
    folder.mkdir()
    for split in ("train", "dev", "test"):
        sentences = sentences_of(next(corpus.glob(f"*{split}.conllu*")))
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as file:
            for each in sentences[: int(SHARE * len(sentences))]:
                labels = {task: each.labels[task] for task in TASKS}
                print(json.dumps({"words": each.forms, **labels}), file=file)
    return folder


def write_for_neurox(features: featstore.Features, folder: Path) -> None:
    words, random = features.words, np.random.default_rng(0)
    columns = {"words.txt": words["form"]}
    forms, types = np.unique(words["form"], return_inverse=True)
    for task in TASKS:
        control = random.choice(words[task].to_numpy(), len(forms))[types]
        columns |= {f"{task}.labels": words[task], f"{task}-control.labels": control}
    folder.mkdir(exist_ok=True)
    for name, values in columns.items():
        lines = words.assign(value=values).groupby("sentence")["value"].agg(" ".join)
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    np.save(folder / "splits.npy", words["split"].to_numpy(str))


def rows(inputs: Inputs) -> Iterator[Row]:
    bert, device, scratch = inputs.bert, inputs.device, inputs.scratch
    corpus, store = write_part(inputs.corpus, scratch / "part"), scratch / "table"
    words = inputs.build("words", bert, corpus, layers=[0])
    write_for_neurox(words, folder := scratch / "neurox")
    shared = ["--store", store, "--device", device, "--json"]
    build = ["cli", "build", "--model", bert, "--corpus", corpus, *shared]
    probe = ["cli", "probe", "--layer", "all", "--task", ",".join(TASKS), "--control", *shared]

    def ours() -> tuple[list[float], float]:
        inputs.new(store.name)
        (_, building), (printed, probing) = measured(*build), measured(*probe)
        results = sorted(json.loads(printed), key=lambda result: (result["task"], result["layer"]))
        return [result["accuracy"] for result in results], max(building, probing)

    def neurox() -> tuple[list[float], float]:
        printed, peak = measured("races.neurox_job", bert, device, folder)
        return [accuracy for task in TASKS for accuracy in json.loads(printed)[task]], peak

    found = race(inputs, {"ours": ours, "neurox": neurox}, once=["neurox"])
    work = f"Model to table: {len(words):,} words, 13 layers, upos, xpos, controls"
    yield speed_row(work, "NeuroX", found["ours"], found["neurox"], 10)
    yield memory_row("NeuroX", found["ours"], found["neurox"], 0.25)
    tables = (side.answers[-1][0] for side in found.values())
    yield accuracy_row("NeuroX, over 26 probes", *tables, None)

    def run(*words: Any) -> None:
        subprocess.run(list(map(str, words)), capture_output=True, check=True)

    commands = {"build": build, "probe": probe}
    program = Path(sys.executable).with_name("featstore")
    sides = {name: partial(run, program, *words[1:]) for name, words in commands.items()}
    sides["torch"] = partial(run, sys.executable, "-c", "import torch")
    found = race(inputs, sides, 3)
    for name in commands:
        yield speed_row(f"That {name} again", "Importing torch", found[name], found["torch"], 1)
