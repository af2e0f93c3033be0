"""SmolLM2 on true and false statements about cities, with a row for each text."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from common import measured

import featstore
from races import loop_job
from races.inputs import Inputs
from races.scoring import (
    Row,
    accuracy_row,
    memory_row,
    own_times,
    race,
    require_same,
    silence,
    speed_row,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTION = (
    "You are checking statements for a school atlas before it goes to print. Each statement names "
    "a city and says in which country that city lies. Some of the statements are right. Others "
    "name a country in which the city does not lie, either a neighbour or one that is far away. "
    "Read the statement with care, and think of where the city is on a map of the world today. "
    "Do not count former borders, colonies or older names, and do not count small towns that "
    "happen to share the name of a large city. If two large cities have the same name, accept the "
    "country of either. Then decide whether the statement is true or false. Give one word as your "
    "answer, and no reasons for it. Here is the statement: "
)
INSTRUCTED = 500
"""Statements. The loop would take many minutes for all, and our start-up would weigh less."""


def rows(inputs: Inputs) -> Iterator[Row]:
    yield from _to_probes(inputs)
    yield from _encoding(inputs)


def _to_probes(inputs: Inputs) -> Iterator[Row]:
    store, folder, device = inputs.scratch / "cities", inputs.scratch / "lmprobe", inputs.device
    table = inputs.build("warm", MODEL, inputs.cities, rows="text", layers=[0]).table
    folder.mkdir()
    table.to_csv(folder / "table.csv", index=False)
    shared = ["--store", store, "--device", device, "--json"]

    def ours() -> tuple[list[float], float]:
        inputs.new(store.name)
        build = ["build", "--model", MODEL, "--corpus", inputs.cities, "--rows", "text"]
        _, building = measured("cli", *build, *shared)
        printed, probing = measured("cli", "probe", "--layer", "all", *shared)
        return [result["accuracy"] for result in json.loads(printed)][1:], max(building, probing)

    def lmprobe(way: str) -> tuple[list[float], float]:
        inputs.new(f"{folder.name}/{way}")
        printed, peak = measured("races.lmprobe_job", way, MODEL, device, folder)
        return json.loads(printed), peak

    ways = {"pooled": "lmprobe, with its pooled cache", "sweep": "lmprobe's `sweep_layers`"}
    found = race(inputs, {"ours": ours} | {w: partial(lmprobe, w) for w in ways}, once=["sweep"])
    features = featstore.open(store).features()
    middle = features.layer(len(features.layers) // 2 + 1).compute()  # It has no embedding.
    require_same(middle, np.load(folder / "middle.npy"), "lmprobe")
    work = f"SmolLM2-135M to {len(features.layers)} probes on {len(table):,} statements"
    for way, against in ways.items():
        yield speed_row(work, against, found["ours"], found[way], 6)
        yield memory_row(against, found["ours"], found[way], 1 / 3)
    tables = (found[side].answers[-1][0] for side in ("ours", "pooled"))
    yield accuracy_row("lmprobe, over 30 probes", *tables, None)


def _encoding(inputs: Inputs) -> Iterator[Row]:
    texts, out = list(pd.read_csv(inputs.cities)["statement"]), inputs.scratch / "loop.npy"
    with silence():
        loaded = loop_job.load(MODEL, inputs.device)

    def require_the_loops(store: str, given: list[str]) -> None:
        features = featstore.open(inputs.scratch / store).features()
        # A file's rows are stored split by split.
        theirs = np.load(out)[[given.index(text) for text in features.table["text"]]]
        for layer in features.layers:
            require_same(features.layer(layer).compute(), theirs[:, layer], "the loop")

    sides = {
        "ours": partial(inputs.seconds_to_encode, "encoded", MODEL, train=texts, rows="text"),
        "loop": partial(loop_job.encode, *loaded, texts, out),
    }
    ours, loop = race(inputs, sides).values()
    require_the_loops("encoded", texts)
    yield speed_row("Its encoding", "A sorted, batched loop", own_times(ours), loop, 2)

    prompts = [INSTRUCTION + text for text in texts[:INSTRUCTED]]
    (lines := inputs.scratch / "prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
    pd.DataFrame({"text": prompts}).to_csv(table := inputs.scratch / "prompts.csv", index=False)
    build = ["cli", "build", "--model", MODEL, "--train", table, "--rows", "text"]
    sides = {
        "ours": lambda: measured(*build, "--device", inputs.device, "--store", inputs.new("told")),
        "loop": partial(measured, "races.loop_job", MODEL, inputs.device, lines, out),
    }
    ours, loop = race(inputs, sides, once=["loop"]).values()
    require_the_loops("told", prompts)
    length = len(loaded[1](INSTRUCTION)["input_ids"])
    work = f"{INSTRUCTED} of them behind {length} tokens, with start-up"
    yield speed_row(work, "The same loop", ours, loop, 5)
