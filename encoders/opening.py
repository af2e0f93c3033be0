"""From what a user gives as a model to its name and its producer."""

import json
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TypeGuard

from encoders.config import ModelConfig
from encoders.folders import CONFIG
from encoders.huggingface.hub import is_hub_name
from encoders.huggingface.saved import SavedTransformer
from encoders.lstm.encoder import LstmProducer
from encoders.pieces.producer import PieceProducer
from encoders.producer import Producer
from featstore.paths import PathLike, last_part


def is_saved(model: object) -> TypeGuard[PathLike]:
    return isinstance(model, str | os.PathLike)


def default_name(model: object) -> str:
    if is_saved(model):
        return last_part(Path(model).expanduser())
    from encoders.live.models import live_name

    return live_name(model)


def open_model(model: object, config: ModelConfig) -> AbstractContextManager[Producer]:
    if is_saved(model) and not is_hub_name(model):
        folder = Path(model).expanduser()
        if not holds_transformer(folder):
            return nullcontext(LstmProducer(folder, config))
    config.refuse(("context",), "a model that featstore did not train")
    if not is_saved(model):
        from encoders.live.models import live_producer

        return live_producer(model, config)
    return nullcontext(PieceProducer(SavedTransformer(model, config), config))


def holds_transformer(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "model_type" in json.loads((folder / CONFIG).read_bytes())
    return False
