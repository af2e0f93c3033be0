"""Peak memory with a random model of 1.4 billion weights, saved in bfloat16. Linux only."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from common import measured, print_machine, verdict

import encoders

SHAPE = {"hidden_size": 2048, "num_hidden_layers": 24, "intermediate_size": 6144}
HEADS = {"num_attention_heads": 16, "num_key_value_heads": 16}
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARE, BESIDE_MB = 1.25, 1500


def save_random(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **SHAPE, **HEADS)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="two thousand words are enough")
    parser.add_argument("--keep", type=Path, help="a folder for the model, to reuse it")
    given, met = parser.parse_args(), []
    print_machine()
    with TemporaryDirectory() as scratch:
        if not (model := given.keep or Path(scratch, "model")).exists():
            save_random(model)
        for weights in ("float32", "bfloat16"):
            for layers in ("0-4", "0-24"):
                store = Path(scratch, f"{weights}-{layers}")
                settings = {"weights": weights, "layers": layers, "device": "cpu"}
                in_use = (
                    encoders.preview(store, model, given.corpus, **settings).weight_bytes or 0
                ) / 1e6
                line = [f"--{name}={value}" for name, value in settings.items()]
                line += ["--model", str(model), "--corpus", given.corpus, "--store", str(store)]
                peak, most = measured("cli", "build", *line)[1], SHARE * in_use + BESIDE_MB
                figure = (
                    f"{weights}, layers {layers}: {peak:,.0f} MB for {in_use:,.0f} MB of weights"
                )
                met.append(verdict(figure, f"{most:,.0f} MB at most", peak <= most))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
