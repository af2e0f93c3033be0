"""Runs a network on windows of pieces, and pools the pieces of each word."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from encoders.arithmetic import note_precision
from encoders.batching import Batcher
from encoders.config import ModelConfig
from encoders.pieces.alignment import Pieces
from encoders.pieces.dense import speed_up
from encoders.pieces.lanes import Lanes
from encoders.pieces.network import TRIAL_PIECES, Network, check_batch, run_padded, try_out
from encoders.pieces.splitter import Splitter
from encoders.pieces.windows import Window, cut_windows
from encoders.producer import Batch
from featstore.compute.exactness import exact_inference
from featstore.compute.transfers import download, upload
from featstore.errors import SettingError
from featstore.rows import Indices, spread

BATCH_PIECES = {"packed": 384, "cpu": 768, "other": 8192}
"""On a CPU, larger batches lose more to padding than their products gain. Unless the weights are
packed beforehand, each product packs them anew, which takes more rows to pay for."""
USUAL_WINDOW = 4096
"""For a model and a tokenizer that state no limit."""


class PieceRunner:
    def __init__(
        self,
        network: Network,
        splitter: Splitter,
        sample: Sequence[int],
        config: ModelConfig,
        *,
        distrust: bool,
    ) -> None:
        """`distrust` is for code that is not transformers': one lane, and real batches checked."""
        self._config, self._distrust, self._largest_checked = config, distrust, 1
        self._before, self._after = splitter.before, splitter.after
        special = len(self._before) + len(self._after)
        stated = [limit for limit in (network.limit, splitter.limit) if limit]
        self.window = config.window or min(stated, default=USUAL_WINDOW)
        if self.window <= special:
            raise SettingError(f"--window must be above {special}: special pieces take that many.")
        if network.limit and self.window > network.limit:
            raise SettingError(f"--window must be at most {network.limit}, the model's positions.")
        self.room = self.window - special
        trial = np.resize(
            sample, np.clip((network.limit or self.window) - special, 2, TRIAL_PIECES)
        )
        with exact_inference():
            self.behaviour = try_out(network, self._before, trial.tolist(), self._after)
        kind = "cpu" if network.device.type == "cpu" else "other"
        # After the trial, which needs float32 to tell what padding does.
        if config.is_bf16 or not distrust:
            note_precision(config, network.device)
            kind = "packed" if speed_up(network.model, bf16=config.is_bf16) else kind
        self._lanes = Lanes(network, copyable=not distrust)
        self._batcher = Batcher(BATCH_PIECES[kind], pads=self.behaviour.pads)

    def run(self, sentences: Sequence[Pieces], layers: Sequence[int]) -> Iterator[Batch]:
        # Equal windows, as of repeated sentences, are encoded once.
        uses: dict[tuple[int, ...], list[Window]] = defaultdict(list)
        first_word = 0
        for pieces in sentences:
            for window in cut_windows(pieces, self.room, self.behaviour.causal):
                sequence = (*self._before, *window.ids, *self._after)
                uses[sequence].append(window._replace(words=window.words + first_word))
            first_word += len(pieces.starts)
        sequences = list(uses)

        def encode(batch: Indices) -> Batch:
            chosen = [sequences[number] for number in batch]
            return self._encode(chosen, [uses[sequence] for sequence in chosen], layers)

        return self._batcher.map(list(map(len, sequences)), encode, self._lanes.map)

    def _encode(
        self, sequences: list[tuple[int, ...]], uses: list[list[Window]], layers: Sequence[int]
    ) -> Batch:
        network, longest = self._lanes.network, max(map(len, sequences))
        placed = [
            (window, number * longest + len(self._before))
            for number, windows in enumerate(uses)
            for window in windows
        ]
        starts = np.concatenate([window.starts + offset for window, offset in placed])
        stops = np.concatenate([window.stops + offset for window, offset in placed])
        if self._config.pooling == "first":
            stops = starts + 1
        elif self._config.pooling == "last":
            starts = stops - 1
        places, bags = (
            upload(array, network.device)
            for array in (spread(starts, stops), np.cumsum(stops - starts) - (stops - starts))
        )
        vectors = {}
        states = run_padded(network, sequences, layers)
        if self._distrust and len(sequences) >= 2 * self._largest_checked:
            check_batch(network, sequences, states, bf16=self._config.is_bf16)
            self._largest_checked = len(sequences)
        for layer, state in states.items():
            rows = state.flatten(0, 1).to(places.device, torch.float32)
            vectors[layer] = embedding_bag(places, rows, bags, mode="mean")
        return Batch(np.concatenate([window.words for window, _ in placed]), download(vectors))
