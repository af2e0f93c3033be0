"""A whole saved model in memory: its perplexity on a text, and what it says."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from safetensors.torch import load

from encoders.arithmetic import seeded
from encoders.batching import Batcher
from encoders.evaluation.beam import beam_search
from encoders.lstm.decoder import Dropout
from encoders.lstm.folder import WEIGHTS, SavedModel, read_weights
from encoders.lstm.models import EncoderDecoder, Model, mean_loss, new_model
from encoders.lstm.shape import BACKWARD
from encoders.lstm.vocabulary import BOUNDARY_ID
from encoders.text.batches import Batches, TextBatch
from encoders.text.numbered import Padded
from encoders.text.pairs import Pairs
from encoders.text.splits import Split
from encoders.text.streams import Streams
from featstore import progress
from featstore.compute.exactness import exact_inference
from featstore.devices import resolve_device
from featstore.errors import InputError
from featstore.rows import Indices

BATCH_WORDS = 8192
"""Counting each source word once per hypothesis."""

_LEAST_COUNTED_LENGTH = 16
"""A short sentence's hypotheses each take a row as wide as the vocabulary too."""


class LoadedModel:
    def __init__(self, folder: Path, saved: SavedModel, weights: str, device: str) -> None:
        """`weights` is the fingerprint that the file must have."""
        self.device = resolve_device(device, torch.cuda.device_count())
        tensors = load(read_weights(folder, weights, "evaluation"))
        self._saved, self._networks = saved, dict[str, Model]()
        for prefix in saved.shape.prefixes:
            with seeded(0):
                network = new_model(saved.shape, saved.output, saved.decoder_vocabulary, Dropout())
            try:
                network.load_state_dict({n: tensors[prefix + n] for n in network.state_dict()})
            except (KeyError, RuntimeError):
                raise InputError(
                    f"{folder / WEIGHTS} does not match the model's other files. Copy it again."
                ) from None
            self._networks[prefix] = network.to(self.device).eval()
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{folder / WEIGHTS} holds NaN or infinity. Train the model again.")

    def perplexities(self, text: Split) -> dict[str, float]:
        """A bilm's is the geometric mean of its two models', which are given too."""
        losses = []
        for prefix, network in self._networks.items():
            batches: Batches
            if self._saved.objective.decodes:
                batches = Pairs(text)
            else:
                batches = Streams(text.source, backward=prefix == BACKWARD)
            losses.append(mean_loss(network, _tracked(batches)))
        named = {"perplexity": fmean(losses)}
        if len(losses) > 1:
            named |= {"forward_perplexity": losses[0], "backward_perplexity": losses[1]}
        return {name: math.exp(min(loss, 700)) for name, loss in named.items()}

    def decode(self, sentences: Sequence[list[int]], beam: int) -> list[list[str]]:
        network, words = self._networks[""], self._saved.vocabularies.predicted.words
        assert isinstance(network, EncoderDecoder)
        lengths = np.array([len(ids) for ids in sentences])
        stream = np.array([BOUNDARY_ID, *(n for ids in sentences for n in (*ids, BOUNDARY_ID))])
        starts = np.cumsum(lengths + 1) - lengths - 1

        def search(batch: Indices) -> tuple[Indices, list[list[int]]]:
            source = Padded.cut_from(stream, starts[batch], lengths[batch] + 2)
            return batch, beam_search(network, source, beam)

        said: list[list[str]] = [[] for _ in sentences]
        sizes = lengths.clip(_LEAST_COUNTED_LENGTH).tolist()
        with exact_inference(), progress.track("Decoding", len(sentences), "sentences") as bar:
            for batch, found in Batcher(max(BATCH_WORDS // beam, 1)).map(sizes, search):
                for number, ids in zip(batch, found, strict=True):
                    said[number] = [words[n] for n in ids]
                bar.advance(len(batch))
        return said


def _tracked(batches: Batches) -> Iterator[TextBatch]:
    with progress.track("Scoring", batches.words, "words") as bar:
        for batch in batches.in_order():
            yield batch
            bar.advance(batch.words)
