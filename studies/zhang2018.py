"""Zhang and Bowman (2018): which training objective teaches an LSTM the most syntax."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import output
import pandas as pd
from claims import Claim, Gap, TestWords, best, judged, pick, published
from study import DECODER, TRAINING, Done, Study

import encoders

LICENSED = [
    *(f"wmt/{split}.{each}" for split in ("train", "valid", "test") for each in ("en", "de")),
    *(f"{corpus}/{split}" for corpus in ("ptb", "ccgbank") for split in ("train", "dev", "test")),
]
TRAINED = ["translation", "bilm", "autoencoder"]
FRACTIONS = [0.01, 0.1, 1]
LSTMS = [1, 2]
NEIGHBOUR = "Word before"
_TARGET_COUNTS = {"smoke": "3-1000", "small": "20-1000", "paper": "100-1000"}


def claims(results: pd.DataFrame) -> Iterator[Claim]:
    """A side is its best LSTM layer on dev."""

    def beats(text: str, tags: str, first: str | list[str], other: str | list[str]) -> Claim:
        """The control is the same gap between embeddings, which have no context."""
        rows = pick(results, tags=tags, train_fraction=1)
        sides = [best(pick(rows, kind=kind, layer=LSTMS)) for kind in (first, other)]
        words = Gap(*(pick(rows, kind=list(side["kind"]), layer=0) for side in sides))
        shown = pd.concat(pick(rows, kind=kind) for kind in (first, other))
        return Claim(f"{tags}: {text}", Gap(*sides), {"layer 0": words}, shown)

    for tags in ("CCG", "POS"):
        yield beats("the BiLM beats translation", tags, "bilm", "translation")
    yield beats("translation beats the autoencoder", "CCG", "translation", "autoencoder")

    rows = pick(results, tags="CCG", kind="untrained", train_fraction=1)
    lstm, words = (Gap(best(pick(rows, layer=each)), "vocabulary_id") for each in (LSTMS, 0))
    yield Claim("CCG: untrained LSTMs beat the most frequent tag", lstm, {"layer 0": words}, rows)

    for tags in ("CCG", "POS"):
        of = partial(pick, results, tags=tags, layer=LSTMS)
        gaps = [
            Gap(*(best(of(kind=kind, train_fraction=share)) for kind in ("bilm", "untrained")))
            for share in FRACTIONS
        ]
        text = f"{tags}: with 1% of the labels, the BiLM beats untrained LSTMs"
        shown = pd.concat(gap.results() for gap in gaps)
        yield Claim(text, gaps[0], {"all labels": gaps[-1]}, shown, "train_fraction")
    yield beats("untrained LSTMs beat the best trained one", NEIGHBOUR, "untrained", TRAINED)


def settings_of(scale: str, kind: str) -> dict[str, Any]:
    """Every objective gets the same text, and has as many units in a layer."""
    settings: dict[str, Any] = {"recipe": "zhang2018"} if scale == "paper" else TRAINING[scale]
    settings = settings | {"depth": 2, "objective": kind}
    if kind == "untrained":
        settings |= {"objective": "autoencoder", "epochs": 0}
    return settings if kind == "bilm" else settings | DECODER[scale] | {"bidirectional": True}


def work(study: Study, job: tuple[str, int]) -> Done:
    (kind, seed), is_paper = job, study.scale == "paper"
    text, language = "wmt" if is_paper else "text", "de" if kind == "translation" else None
    settings = settings_of(study.scale, kind)
    model, facts = study.train(f"{kind}-{seed}", text, language, seed=seed, **settings)
    tagged = {"POS": ("pos", "label"), "CCG": ("ccg", "label")}
    if is_paper:
        tagged = {"POS": ("ptb", "pos"), "CCG": ("ccgbank", "ccg")}
    results = []
    for tags, (corpus, task) in tagged.items():
        features = encoders.build(study.store, model, study.data / corpus).features
        probe = partial(study.probe, features, probe="zhang2018" if is_paper else "mlp", seed=seed)
        labels = {"tags": tags, "kind": kind, "converged": facts["converged"]}
        results.append(probe(labels, task=task))
        if kind in ("bilm", "untrained"):
            results.append(probe(labels, task=task, layers=LSTMS, train_fraction=FRACTIONS[:-1]))
        if tags == "POS":
            counts = _TARGET_COUNTS[study.scale]
            results.append(
                probe(labels | {"tags": NEIGHBOUR}, task="word@-1", target_counts=counts)
            )
    return facts, pd.concat(results)


def main() -> None:
    study = Study.from_arguments(__doc__, LICENSED)
    jobs = [(kind, seed) for kind in [*TRAINED, "untrained"] for seed in study.seeds]
    trained, results = study.each(work, jobs)
    words = TestWords(study.store)
    verdicts = judged(words, claims(results), claims(published("zhang2018")))
    print(output.write(study, words, verdicts, results, {"encoders": trained}))


if __name__ == "__main__":
    main()
