"""What a researcher would write for prompts: sorted batches, and each text's last token."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 64


def load(name: str, device: str) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return AutoModel.from_pretrained(name, dtype=torch.float32).to(device), tokenizer


@torch.inference_mode()
def encode(model: Any, tokenizer: Any, texts: list[str], out: Path) -> None:
    """Saves (texts, layers, width)."""
    order, found = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]]), []
    for first in range(0, len(texts), BATCH):
        batch = [texts[number] for number in order[first : first + BATCH]]
        given = tokenizer(batch, padding=True, return_tensors="pt").to(model.device)
        states = model(**given, output_hidden_states=True, use_cache=False).hidden_states
        places = range(len(batch)), given["attention_mask"].sum(dim=1) - 1
        found.append(torch.stack([each[places] for each in states], dim=1).float().cpu())
    np.save(out, torch.cat(found).numpy()[np.argsort(order)])


def main() -> None:
    name, device, texts, out = sys.argv[1:]
    encode(*load(name, device), Path(texts).read_text(encoding="utf-8").splitlines(), Path(out))
