"""What the default recipe reaches on Tatoeba English-German, and in what time."""

import argparse
import sys
from pathlib import Path
from typing import Any

from common import print_machine, verdict

import encoders

MOST_MINUTES = 35
MOST_PADDING = 0.1


def bleu_of(name: str, data: Path, out: Path, met: list[bool], **settings: Any) -> float:
    translates = settings["objective"] == "translation"
    train, test = (data / f"{split}.de.gz" if translates else None for split in ("train", "test"))
    trained = encoders.train(data / "train.en.gz", out / name, target=train, **settings)
    scored = encoders.evaluate(trained.path, data / "test.en.gz", test)
    assert scored.bleu is not None
    print(f"{name}: perplexity {scored.perplexity:.2f}, BLEU {scored.bleu:.1f} {scored.signature}")
    if trained.padding is None:
        print("  It was trained before, so it is not timed.")
    else:
        minutes = trained.seconds / 60
        figure = f"  {minutes:.1f} minutes at {trained.words_per_second:,.0f} words/s"
        met.append(verdict(figure, f"under {MOST_MINUTES}", minutes < MOST_MINUTES))
        figure = f"  {trained.padding:.1%} padding"
        met.append(verdict(figure, f"under {MOST_PADDING:.0%}", trained.padding < MOST_PADDING))
    return scored.bleu


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has train.en.gz and so on")
    parser.add_argument("--out", type=Path, required=True, help="keeps the models")
    arguments = parser.parse_args()
    print_machine()
    met: list[bool] = []
    shared = (arguments.data, arguments.out, met)
    attending = bleu_of("de", *shared, objective="translation")
    plain = bleu_of("de-no-attention", *shared, objective="translation", attention=False)
    copying = bleu_of("autoencoder", *shared, objective="autoencoder", epochs=1)
    met.append(verdict(f"Translation: BLEU {attending:.1f}", "20", attending >= 20))
    met.append(verdict(f"Attention: {attending - plain:+.1f} BLEU", "above 0", attending > plain))
    met.append(verdict(f"Autoencoder: BLEU {copying:.1f}", "above 80", copying > 80))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
