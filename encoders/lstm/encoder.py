"""A saved LSTM as an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.config import ModelConfig
from encoders.lstm.folder import WEIGHTS, read_model
from encoders.producer import Batch
from featstore.corpora.corpus import Corpus
from featstore.corpora.sentence import Sentence
from featstore.errors import InputError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint
from featstore.writing.request import Facts

if TYPE_CHECKING:
    from encoders.lstm.padded import PaddedRunner
    from encoders.lstm.prefix_tree import PrefixTreeRunner

ALGORITHM = "lstm-1"
"""Change it when the same weights and words would give other values."""


class LstmEncoder:
    """Each sentence stands alone: from a zero state, the model reads a boundary and then it."""

    _runner: "PaddedRunner | PrefixTreeRunner"

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        model = read_model(folder)
        config.refuse(("input", "window", "tokenizer", "revision"), "a word-level LSTM")
        self._weights, self._shape, self._config = folder / WEIGHTS, model.shape, config
        self.number_words = model.vocabulary.number
        untrained = {"untrained": True, "seed": config.seed}
        self._training = untrained if config.untrained else model.training
        self._fingerprint: dict[str, object] = {
            "encoder": ALGORITHM,
            "config": asdict(model.shape),
            "vocabulary": fingerprint(model.vocabulary.words),
            "weights": "untrained" if config.untrained else file_fingerprint(self._weights),
            **({"seed": config.seed} if config.untrained else {}),
        }

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        return self._fingerprint

    def facts(self, corpus: Corpus) -> Facts:
        description = {"shape": asdict(self._shape), "training": self._training}
        return Facts([self._shape.width] * (self._shape.depth + 1), description, {})

    def load(self, corpus: Corpus) -> None:
        import torch

        from encoders.lstm.network import load_network, untrained_network
        from encoders.lstm.padded import PaddedRunner
        from encoders.lstm.prefix_tree import PrefixTreeRunner
        from featstore.devices import resolve_device

        device = resolve_device(self._config.device, torch.cuda.device_count())
        if self._config.untrained:
            network = untrained_network(self._shape, self._config.seed)
        else:
            weights = self._weights.read_bytes()
            if bytes_fingerprint(weights) != self._fingerprint["weights"]:
                raise InputError(f"{self._weights} changed during the build. Run the build again.")
            network = load_network(self._shape, weights)
        network.to(device)
        self._runner = PrefixTreeRunner(network) if device == "cpu" else PaddedRunner(network)

    def encode(self, sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        return self._runner.run([self.number_words(each.forms) for each in sentences], layers)
