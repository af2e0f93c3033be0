"""Adds a saved LoRA adapter to a model that may lack its head, and its last blocks."""

from typing import Any

import peft
from torch import nn

from encoders.models.folders import Folder
from featstore.errors import InputError, listed

_SAVED_PREFIX = "base_model.model."


def add_adapter(model: Any, folder: Folder) -> None:
    """peft alone would pass over weights whose names fit nothing, and leave the model as it was."""
    settings: Any = peft.PeftConfig.from_pretrained(str(folder.path))
    settings.task_type, settings.inference_mode = None, True
    saved = peft.load_peft_weights(str(folder.path), device="cpu")
    tensors = {name.removeprefix(_SAVED_PREFIX): each for name, each in saved.items()}
    root, prefix = model, model.base_model_prefix
    if not any(name.startswith(f"{prefix}.") for name in tensors):
        root = model.base_model
    elif model.base_model is model:
        root = nn.ModuleDict({prefix: model})  # As it lay within the model that was trained.
        root.config = model.config
    modules = dict(root.named_modules())

    def holder(name: str) -> str:
        """The innermost module that a weight's name leads to."""
        while name not in modules:
            name = name.rpartition(".")[0]
        return name

    heads = {name for name in tensors if not holder(name)}
    deeper = {name for name in tensors if isinstance(modules[holder(name)], nn.ModuleList)}
    own = {name: each for name, each in tensors.items() if name not in heads | deeper}
    wrong = [] if own or deeper else list(tensors)
    if own:
        peft.inject_adapter_in_model(settings, root)
        report: Any = peft.set_peft_model_state_dict(root, own)
        wrong = [*report.unexpected_keys, *(n for n in report.missing_keys if "lora_" in n)]
    if wrong:
        raise InputError(
            f"The adapter {folder.label} does not fit its base model: {listed(wrong, 3)}. "
            "Check base_model_name_or_path in its adapter_config.json."
        )
