"""Each objective's learners: one, or the two of a bilm."""

import logging

import torch

from encoders.lstm.folder import SavedModel
from encoders.lstm.shape import BACKWARD
from encoders.text.batches import Batches
from encoders.text.pairs import Pairs
from encoders.text.streams import Streams
from encoders.training.data import Data
from encoders.training.learner import Learner, LstmLearner, starting_model
from encoders.training.settings import TrainConfig
from featstore.errors import InputError

log = logging.getLogger(__name__)


def make_learners(
    model: SavedModel, data: Data, config: TrainConfig, device: str
) -> dict[str, Learner]:
    """By the prefix of their tensors' names."""
    if config.kind.embeddings_only:
        from encoders.training.skipgram import SkipgramLearner

        return {"": SkipgramLearner(data.train.source, config)}
    learners: dict[str, Learner] = {}
    counts = torch.from_numpy(data.train.target.counts)
    for number, prefix in enumerate(model.shape.prefixes):
        train: Batches
        dev: Batches | None
        if config.kind.decodes:
            train, dev = _training_pairs(data, config), Pairs(data.dev) if data.dev else None
        else:
            backward = prefix == BACKWARD
            train = Streams(data.train.source, config.batch_size, backward=backward)
            dev = Streams(data.dev.source, backward=backward) if data.dev else None
        network = starting_model(model, config, counts, config.seed ^ (number << 31))
        learners[prefix] = LstmLearner(network, train, dev, config, device)
    return learners


def _training_pairs(data: Data, config: TrainConfig) -> Pairs:
    pairs = Pairs(data.train, config.batch_size, config.max_length)
    too_long = f"{pairs.too_long:,} of {pairs.too_long + pairs.pairs:,} pairs"
    if not pairs.pairs:
        raise InputError(
            f"All pairs have a sentence of more than {config.max_length} words. Give a sentence a "
            "line, or raise --max-length."
        )
    if pairs.too_long:
        log.warning("Left out %s, for more than %s words.", too_long, config.max_length)
    return pairs
