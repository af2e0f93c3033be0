"""Stores of planted features, in which it is known what each layer can tell."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import featstore
from probes.estimators.builtin import ESTIMATORS
from support import tagged_sentences, write_corpus

SIZES = {"train": 150, "dev": 30, "test": 60}
COARSE = {"NOUN": "open", "VERB": "open", "ADJ": "open", "DET": "closed"}


def made_up_splits(seed=0):
    return {name: tagged_sentences(n, seed + k) for k, (name, n) in enumerate(SIZES.items())}


def code(text):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(12)


def plant(model, splits=None, corpus="made-up", noise=(2.5, 1.2), store="store", **settings):
    """Layer 0 tells only the word. Each layer above tells the tag, under the noise given."""
    splits = splits or made_up_splits()
    words = [word for sentences in splits.values() for sentence in sentences for word in sentence]
    forms, tags = (np.array([code(word[side]) for word in words]) for side in (0, 1))
    random = np.random.default_rng(zlib.crc32(model.encode()))
    layers = [forms, *(tags + size * random.standard_normal(tags.shape) for size in noise)]
    return plant_arrays(model, splits, layers, corpus, store, **settings)


def plant_arrays(model, splits, layers, corpus="made-up", store="store", **settings):
    folder = Path(store).absolute().parent
    files = [folder / f"planted-layer{number}.npy" for number in range(len(layers))]
    for file, values in zip(files, layers, strict=True):
        np.save(file, values.astype(np.float32))
    source = write_corpus(folder / f"corpus-{zlib.crc32(corpus.encode())}", splits)
    names = {"model_name": model, "corpus_name": corpus}
    return featstore.open(store, create=True).import_files(files, source, **names, **settings)


def sentences(text):
    """From "a/X b/Y | c/Z"."""
    return [[tuple(word.rsplit("/", 1)) for word in part.split()] for part in text.split("|")]


def one_word_sentences(labels, train, dev):
    """As splits, in which every word is another."""
    every = [[(f"w{number}", f"T{label}")] for number, label in enumerate(labels)]
    return {"train": every[:train], "dev": every[train : train + dev], "test": every[train + dev :]}


def with_predictions(fitted, vectors):
    predicted = ESTIMATORS["linear"].predict(fitted.weights, vectors.astype(np.float32))
    return replace(fitted, predictions=predicted)


def survey(count=200, seed=0, width=8):
    """Texts about 50 towns, and their vectors. Unit 0 tells the label, and 1 and 2 the place."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((count, width)) * np.geomspace(1, 30, width) + 3
    noisy = (x - 3) / np.geomspace(1, 30, width) + 0.6 * random.standard_normal(x.shape)
    words = random.integers(0, 300, (count, 4))
    frame = pd.DataFrame({"text": [" ".join(f"w{n}" for n in own) for own in words]})
    frame["town"] = [f"town {n % 50}" for n in range(count)]
    frame["label"] = np.where(noisy[:, 0] > 0, "yes", "no")
    frame["rare"] = np.where(noisy[:, 0] > 0.8, "yes", "no")
    frame["kind"] = np.array(["a", "b", "c"])[noisy[:, :3].argmax(axis=1)]
    return frame.assign(lat=40 + 10 * noisy[:, 1], lon=-50 * noisy[:, 2]), x


def plant_texts(frame, *layers, corpus="survey", model="m", store="store"):
    """A layer has a vector for each text, which all its words get, or one for each word."""
    folder, lengths = Path(store).absolute().parent, frame["text"].str.split().str.len()
    files = [folder / f"planted-layer{number}.npy" for number in range(len(layers))]
    for file, x in zip(files, layers, strict=True):
        np.save(file, (x.repeat(lengths, axis=0) if len(x) == len(frame) else x).astype("f4"))
    frame.to_csv(source := folder / f"{corpus}.csv", index=False)
    names = {"model_name": model, "corpus_name": corpus, "dtype": "float32"}
    return featstore.open(store, create=True).import_files(files, source, **names)


def with_frame(result, frame):
    """Its predictions, in the order of the frame's texts."""
    return result.predictions().set_index("text").reindex(frame["text"]).reset_index()
