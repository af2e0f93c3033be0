"""Accuracy on minimal pairs, against minicons. Both times include loading the model."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import print_machine, timed, verdict
from minicons.scorer import IncrementalLMScorer

import encoders

COLUMNS = ["sentence_good", "sentence_bad"]
BATCH_SIZES = (32, 128)
TARGET = 3


def by_minicons(model: str, table: pd.DataFrame, batch_size: int) -> float:
    """Sorted by length, which spares it most padding."""
    scorer, sentences = IncrementalLMScorer(model, "cpu"), table[COLUMNS].to_numpy().ravel()
    order = np.argsort([len(ids) for ids in scorer.tokenizer(list(sentences))["input_ids"]])
    scores = np.empty(len(order))
    for batch in np.split(order, range(batch_size, len(order), batch_size)):
        scores[batch] = scorer.sequence_score(list(sentences[batch]), lambda x: x.sum().item())
    return float(np.mean(scores[::2] > scores[1::2]))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a folder of BLiMP's files")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    given = parser.parse_args()
    print_machine()
    table = pd.concat(pd.read_json(path, lines=True) for path in given.corpus.glob("*.jsonl*"))
    with TemporaryDirectory() as store:
        ours, seconds = timed(
            lambda: encoders.surprisal(
                store, given.model, given.corpus, pairs=COLUMNS, device="cpu"
            )
        )
    races = [timed(lambda n=size: by_minicons(given.model, table, n)) for size in BATCH_SIZES]
    theirs, their_seconds = min(races, key=lambda race: race[1])
    times = f"{seconds:.1f} s against {their_seconds:.1f} s, {their_seconds / seconds:.1f}x"
    is_fast = verdict(times, f"{TARGET}x", their_seconds >= TARGET * seconds)
    accuracies = f"accuracy {ours.accuracy:.2%} against {theirs:.2%}"
    return verdict(accuracies, "within a point", abs(ours.accuracy - theirs) < 0.01) and is_fast


if __name__ == "__main__":
    sys.exit(not main())
