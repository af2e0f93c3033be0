"""Small corpora and models, and the plain computations that the fast paths must match."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "sample"
SCRIPT = Path(sys.executable).with_name("featstore")

PART_ROWS, CHUNK_ROWS, DEPTH, WIDTH = 64, 8, 2, 16

LEXICON = {
    "DET": ["the", "a", "this"],
    "ADJ": ["old", "green", "light"],
    "NOUN": ["dog", "bank", "light", "walk", "river"],
    "VERB": ["sees", "walk", "bank", "likes"],
}


def real_corpus(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public corpus {name} in ../shared/data")
    return path


def tagged_sentences(count, seed):
    """Lists of (form, upos). Only the word before tells what bank, light and walk are."""
    draw = random.Random(seed)

    def phrase():
        return ["DET", *["ADJ"] * draw.randrange(2), "NOUN"]

    patterns = ([*phrase(), "VERB", *phrase() * draw.randrange(2)] for _ in range(count))
    return [[(draw.choice(LEXICON[tag]), tag) for tag in tags] for tags in patterns]


def conllu(sentences):
    """Nouns alone have a Number, so that this task has unlabelled words."""
    lines = []
    for number, words in enumerate(sentences):
        lines.append(f"# sent_id = s{number}")
        for position, (form, tag) in enumerate(words, 1):
            features = f"Number={'Sing' if len(form) > 4 else 'Plur'}" if tag == "NOUN" else "_"
            lines.append(f"{position}\t{form}\t_\t{tag}\t{tag[0]}{form[0]}\t{features}\t_\t_\t_\t_")
        lines.append("")
    return "\n".join(lines) + "\n"


def write_corpus(folder, splits):
    folder.mkdir(parents=True, exist_ok=True)
    for split, sentences in splits.items():
        (folder / f"{split}.conllu").write_text(conllu(sentences), encoding="utf-8")
    return folder


SPLITS = {
    "train": tagged_sentences(30, 0),
    "dev": tagged_sentences(8, 1),
    "test": tagged_sentences(8, 2),
}
SENTENCES = [[form for form, _ in words] for split in SPLITS.values() for words in split]
FORMS = np.array([form for sentence in SENTENCES for form in sentence])
TAGS = np.array([tag for split in SPLITS.values() for words in split for _, tag in words])


def plain_layers(model, sentences):
    """Each layer's rows, from torch's own LSTM on one sentence at a time."""
    tensors = {k: torch.from_numpy(v) for k, v in load_file(model / "model.safetensors").items()}
    ids = {word: n for n, word in enumerate(vocabulary(model)) if n > 1}
    embedding = tensors["encoder.embedding.weight"]
    inputs = [embedding[[1, *(ids.get(word, 0) for word in words)]] for words in sentences]
    layers = [inputs]
    for block in range(json.loads((model / "config.json").read_text())["shape"]["depth"]):
        lstm = torch.nn.LSTM(embedding.shape[1], embedding.shape[1]).requires_grad_(False)
        lstm.load_state_dict({k: tensors[f"encoder.blocks.{block}.{k}"] for k in lstm.state_dict()})
        layers.append([lstm(sentence)[0] for sentence in layers[-1]])
    return [torch.cat([sentence[1:] for sentence in layer]).numpy() for layer in layers]


def vocabulary(model):
    return json.loads((model / "vocabulary.json").read_text(encoding="utf-8"))


def change_embedding(model, change):
    """`change` edits the array in place."""
    tensors = load_file(model / "model.safetensors")
    change(tensors["encoder.embedding.weight"])
    save_file(tensors, model / "model.safetensors")


def contents(folder):
    """A store's files with their bytes. Locks and the index hold nothing of their own."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    files = (path for path in files if path.parent.parent.name != "index")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def part_files(store, layer, model=None):
    """The data files of a layer, in row order, whatever the format."""
    entry = store.features(model)._entry
    parts = entry.reader(layer)
    return [parts.backend.part_path(part) for part in parts.generation.parts]


def imports_of(*arguments):
    """The modules that a real run of the command loads."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", SCRIPT, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    timed = (line for line in done.stderr.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip() for line in timed}


def needs(*programs):
    found = next(filter(None, map(shutil.which, programs)), None)
    return found or pytest.skip(f"needs {programs[0]}")
