"""The CUDA tests, and then builds and a probe beside their peers. This is `make gpu-check`.

It needs no network: the weights and the words are random. Each row is saved as soon as it is known.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from common import machine
from races import loop_job
from races.inputs import Inputs
from races.scoring import (
    HEADER,
    Row,
    accuracy_row,
    own_times,
    race,
    require_same,
    silence,
    speed_row,
)
from tokenizers import Tokenizer, models, pre_tokenizers

import featstore
import probes

SECONDS_FOR_TESTS = 150
VOCABULARY, BATCH_TOKENS, TAGS = 30_000, 8192, 17


class Shape(NamedTuple):
    name: str
    kind: str
    weights: str
    blocks: int
    width: int
    mlp: int
    texts: int


SHAPES = [
    Shape("BERT", "bert", "float32", 12, 768, 3072, 12_000),
    Shape("A 7B Llama", "llama", "bfloat16", 32, 4096, 11_008, 3000),
]


def saved_model(shape: Shape, folder: Path, device: str) -> tuple[Any, Any]:
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="w0", model_input_names=["input_ids", "attention_mask"]
    )
    config = transformers.AutoConfig.for_model(
        shape.kind,
        vocab_size=VOCABULARY,
        num_hidden_layers=shape.blocks,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_attention_heads=shape.width // 64,
    )
    with torch.device(device), silence():
        model = transformers.AutoModel.from_config(config, dtype=getattr(torch, shape.weights))
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return model.eval(), tokenizer


def random_texts(count: int) -> list[str]:
    random = np.random.default_rng(0)
    lengths = random.integers(20, 100, count)
    return [" ".join(f"w{n}" for n in random.integers(1, VOCABULARY, size)) for size in lengths]


def bare_batches(tokenizer: Any, texts: list[str], device: str) -> list[Any]:
    by_length, batches = sorted(texts, key=lambda text: -text.count(" ")), []
    while by_length:
        size = BATCH_TOKENS // (by_length[0].count(" ") + 1)
        batches.append(tokenizer(by_length[:size], padding=True, return_tensors="pt").to(device))
        by_length = by_length[size:]
    return batches


@torch.inference_mode()
def forward(model: Any, batches: list[Any]) -> None:
    for batch in batches:
        last = model(**batch, use_cache=False).last_hidden_state
    last[0, 0, 0].item()  # It waits for the device.


def builds(inputs: Inputs, shape: Shape) -> Iterator[Row]:
    folder, out = inputs.scratch / shape.kind, inputs.scratch / "loop.npy"
    (model, tokenizer), texts = saved_model(shape, folder, inputs.device), random_texts(shape.texts)
    forward(model, (batches := bare_batches(tokenizer, texts, inputs.device))[:1])
    settings = {"train": texts, "rows": "text", "pooling": "last", "weights": shape.weights}
    sides = {
        "ours": partial(inputs.seconds_to_encode, "store", folder, **settings),
        "bare": partial(forward, model, batches),
        "loop": partial(loop_job.encode, model, tokenizer, texts, out),
    }
    ours, bare, loop = race(inputs, sides, once=["loop"]).values()
    features, theirs = featstore.open(inputs.scratch / "store").features(), np.load(out)
    within = 2e-3 if shape.weights == "float32" else 0.1
    for layer in features.layers:
        require_same(features.layer(layer).compute(), theirs[:, layer], "the loop", within)
    work = f"{shape.name}, {shape.blocks} blocks in {shape.weights}, {len(texts):,} texts"
    yield speed_row(work, "The bare forward pass", own_times(ours), bare, 0.8, form="{:.0%}".format)
    yield speed_row("The same", "A sorted, batched loop", own_times(ours), loop, None)


def probe(inputs: Inputs, words: int, width: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    tags = random.integers(TAGS, size=words)
    means = random.standard_normal((TAGS, width), np.float32) * 3 / width**0.5
    values = means[tags] + random.standard_normal((words, width), np.float32)
    np.save(path := inputs.scratch / "layer.npy", values)
    tagged = [(f"w{n}", f"T{tag}") for n, tag in enumerate(tags)]
    sentences = [tagged[first : first + 20] for first in range(0, words, 20)]
    features = featstore.open(inputs.new("probed"), create=True).import_files(path, sentences)

    def on(device: str) -> float:
        inputs.new("probed/results")
        return float(probes.run(features, 0, device=device)["accuracy"][0])

    on(inputs.device)  # No side pays for imports.
    sides = {"device": partial(on, inputs.device), "cpu": partial(on, "cpu")}
    here, cpu = race(inputs, sides).values()
    yield speed_row(f"Linear probe, {words:,} words", "Itself on the CPU", here, cpu, None)
    yield accuracy_row("The same", here.answers, cpu.answers)


def tests_row() -> Row:
    line = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    try:
        root = Path(__file__).parents[1]
        code = subprocess.run(line, cwd=root, timeout=SECONDS_FOR_TESTS, check=False).returncode
    except subprocess.TimeoutExpired:
        return Row("The CUDA tests", "", f"Stopped after {SECONDS_FOR_TESTS} s", "", "", "", False)
    return Row("The CUDA tests", "", "Failed" if code else "Passed", "", "", "", not code)


def fitted(shape: Shape) -> Shape:
    """With as many blocks as the card holds twice, for the build and for its peers."""
    size = (4 * shape.width + 3 * shape.mlp) * shape.width * getattr(torch, shape.weights).itemsize
    return shape._replace(blocks=min(shape.blocks, torch.cuda.mem_get_info()[1] // 3 // size))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/gpu-check.md"))
    parser.add_argument("--tiny", action="store_true", help="tiny races on the CPU, and no tests")
    given = parser.parse_args()
    if given.tiny:
        shapes = [each._replace(blocks=2, width=64, mlp=64, texts=20) for each in SHAPES]
        device, title, layer = "cpu", "No GPU", (2000, 16)
    elif torch.cuda.is_available():
        shapes = list(map(fitted, SHAPES))
        device, title, layer = "cuda", torch.cuda.get_device_name(), (200_000, 768)
    else:
        parser.error("torch finds no CUDA device. Install a CUDA build of torch, or give --tiny.")
    given.out.parent.mkdir(parents=True, exist_ok=True)
    is_met = True
    with TemporaryDirectory() as folder, given.out.open("w", buffering=1) as saved:
        inputs = Inputs(Path(folder), "", device, 1 if given.tiny else 2, Path(folder))
        steps = [lambda: [tests_row()]] * (not given.tiny)
        steps += [*(partial(builds, inputs, s) for s in shapes), partial(probe, inputs, *layer)]
        print(f"{title}, {machine()}, torch {torch.__version__}.\n\n{HEADER}", file=saved)
        for row in (row for step in steps for row in step()):
            print(row, file=saved)
            print(row, flush=True)
            is_met &= row.is_met is not False
    print(f"Saved in {given.out}.")
    return is_met or given.tiny


if __name__ == "__main__":
    sys.exit(not main())
