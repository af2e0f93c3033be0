"""A saved LSTM as an encoder."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from encoders.lstm.folder import WEIGHTS, read_model
from encoders.protocol import Batch
from featstore.errors import InputError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint, fingerprint

if TYPE_CHECKING:
    from encoders.lstm.padded import PaddedRunner
    from encoders.lstm.prefix_tree import PrefixTreeRunner

ALGORITHM = "lstm-1"
"""Change it when the same weights and words would give other values."""


class LstmEncoder:
    """Each sentence stands alone: from a zero state, the model reads a boundary and then it."""

    _runner: "PaddedRunner | PrefixTreeRunner"

    def __init__(self, folder: Path) -> None:
        model = read_model(folder)
        self._weights, self._shape = folder / WEIGHTS, model.shape
        self.widths = [model.shape.width] * (model.shape.depth + 1)
        self.number_words = model.vocabulary.number
        self.description = {"shape": asdict(model.shape), "training": model.training}
        self.fingerprint = {
            "encoder": ALGORITHM,
            "config": asdict(model.shape),
            "vocabulary": fingerprint(model.vocabulary.words),
            "weights": file_fingerprint(self._weights),
        }

    def load(self, device: str) -> None:
        import torch

        from encoders.lstm.network import load_network
        from encoders.lstm.padded import PaddedRunner
        from encoders.lstm.prefix_tree import PrefixTreeRunner
        from featstore.devices import resolve_device

        device = resolve_device(device, torch.cuda.device_count())
        weights = self._weights.read_bytes()
        if bytes_fingerprint(weights) != self.fingerprint["weights"]:
            raise InputError(f"{self._weights} changed during the build. Run the build again.")
        network = load_network(self._shape, weights).to(device)
        self._runner = PrefixTreeRunner(network) if device == "cpu" else PaddedRunner(network)

    def encode(self, sentences: Sequence[Sequence[str]], layers: Sequence[int]) -> Iterator[Batch]:
        return self._runner.run([self.number_words(words) for words in sentences], layers)
