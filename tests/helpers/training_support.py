"""Tiny texts for each objective, and ways to look at what a training left."""

import json
import random
from pathlib import Path

import torch

import encoders
from encoders.evaluation.scoring import LoadedModel
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.vocabulary import Padded
from featstore.fingerprints import file_fingerprint
from support import contents

SMALL = {"depth": 2, "width": 16, "device": "cpu"}
LETTERS = "abcdef"


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{line if isinstance(line, str) else ' '.join(line)}\n" for line in lines)
    Path(path).write_text(text, encoding="utf-8")
    return str(path)


def random_sentences(count, seed=0, lengths=(2, 5)):
    draw = random.Random(seed)
    return [draw.choices(LETTERS, k=draw.randint(*lengths)) for _ in range(count)]


def translated(words):
    """Backward and in capitals, so that a model must both reorder and replace."""
    return [word.upper() for word in reversed(words)]


def write_pair(stem, sentences):
    return write_lines(f"{stem}.src", sentences), write_lines(
        f"{stem}.trg", map(translated, sentences)
    )


def tiny_training(objective, **changes):
    """The arguments of a training that takes a fraction of a second."""
    sentences = random_sentences(30)
    source, target = write_pair("tiny", sentences)
    if objective == "word2tag":
        target = write_lines("tiny.tags", ([word.upper() for word in s] for s in sentences))
    shape = {"width": 8} if objective == "skipgram" else {"width": 8, "depth": 2}
    targets = {"target": target} if objective in ("translation", "word2tag") else {}
    usual = {"source": source, "objective": objective, "epochs": 1, "device": "cpu"}
    return usual | shape | targets | changes


def train_tiny(objective, out="model", **changes):
    return encoders.train(out=out, **tiny_training(objective, **changes))


def model_files(folder):
    """All but the log, whose speeds differ from run to run."""
    return {name: data for name, data in contents(Path(folder)).items() if name != "log.jsonl"}


def log_of(folder, *kinds):
    lines = map(json.loads, Path(folder, "log.jsonl").read_text().splitlines())
    return [line for line in lines if not kinds or line["kind"] in kinds]


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def loaded(folder):
    folder = Path(folder)
    weights = file_fingerprint(folder / "model.safetensors")
    return LoadedModel(folder, read_model(folder), weights, "cpu")


def network_of(folder, prefix=""):
    return loaded(folder)._networks[prefix].requires_grad_(False)


def next_word_scores(network, source, said):
    """Log probabilities after each of `said`, from one unpadded pass without a search."""
    ids = torch.tensor([1, *source, 1])[:, None].numpy()
    memory, place = network.read(Padded(ids, torch.tensor([len(ids)]).numpy()))
    outputs, _ = network.decoder(torch.tensor([1, *said])[:, None], place, memory)
    return network.head.log_prob(outputs[:, 0])
