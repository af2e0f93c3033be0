"""From what a user gives as a model to its name and its adapter."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from encoders.models.folders import holds_transformer, is_hub_name, is_saved
from encoders.models.huggingface.adapter import SavedTransformer
from encoders.models.lstm.adapter import LstmModel
from encoders.models.protocol import Model, ModelOptions
from featstore.paths import last_part


def default_name(model: object) -> str:
    if is_saved(model):
        return last_part(Path(model).expanduser())
    from encoders.models.in_memory import class_name  # It imports torch.

    return class_name(model)


def open_model(model: object, options: ModelOptions) -> AbstractContextManager[Model]:
    """A saved model is not loaded yet. One in memory is as it was when the block ends."""
    if is_saved(model) and not is_hub_name(model):
        folder = Path(model).expanduser()
        if not holds_transformer(folder):
            return nullcontext(LstmModel(folder, options))
    options.refuse("a model that featstore did not train", "context")
    if is_saved(model):
        return nullcontext(SavedTransformer(model, options))
    from encoders.models.in_memory import open_in_memory

    return open_in_memory(model, options)
