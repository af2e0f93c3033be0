"""Belinkov et al. (2017): what the layers of translation encoders know of POS and semantic tags."""

from collections.abc import Callable, Iterator
from functools import partial

import output
import pandas as pd
from claims import Claim, Gap, TestWords, judged, pick, published
from study import DECODER, TRAINING, Done, Study

import encoders

LANGUAGES = ["ar", "es", "fr", "ru", "zh"]
LICENSED = [
    *(f"un/{split}.{each}" for split in ("train", "valid", "test") for each in ["en", *LANGUAGES]),
    *(f"ptb/{split}" for split in ("train", "dev", "test")),
    *(f"semtags/{split}.tsv" for split in ("train", "dev", "test")),
]
CONTROLS = ["autoencoder", "untrained"]


def claims(results: pd.DataFrame) -> Iterator[Claim]:
    def of_layers(text: str, tags: str, gap: Callable[..., Gap]) -> Claim:
        """The controls are the same gap in the autoencoder, and in the untrained encoder."""
        rows = pick(results, tags=tags)
        own, *others = (gap(partial(pick, rows, kind=kind)) for kind in ["translation", *CONTROLS])
        return Claim(f"{tags}: {text}", own, dict(zip(CONTROLS, others, strict=True)), rows)

    def above(first: int, other: int) -> Callable[..., Gap]:
        return lambda of: Gap(of(layer=first), of(layer=other))

    yield of_layers("layer 4 beats layer 1", "SEM", above(4, 1))
    yield of_layers("layer 1 beats layer 4", "POS", above(1, 4))
    for tags in ("SEM", "POS"):
        yield of_layers("layer 1 beats layer 0", tags, above(1, 0))
    yield of_layers(
        "layer 1 beats the most frequent tag", "SEM", lambda of: Gap(of(layer=1), "form")
    )
    for tags in ("SEM", "POS"):
        rows = pick(results, tags=tags)
        top, words = (
            Gap(*(pick(rows, kind=kind, layer=layer) for kind in ("translation", "autoencoder")))
            for layer in (4, 0)
        )
        text = f"{tags}: translation beats the autoencoder in layer 4"
        yield Claim(text, top, {"layer 0": words}, rows)


def work(study: Study, job: tuple[str, str | None, int]) -> Done:
    (kind, language, seed), is_paper = job, study.scale == "paper"
    settings = {"recipe": "belinkov2017", "first": 2_000_000} if is_paper else TRAINING[study.scale]
    settings = settings | DECODER[study.scale] | {"depth": 4, "seed": seed}
    settings |= (
        {"objective": "autoencoder", "epochs": 0} if kind == "untrained" else {"objective": kind}
    )
    name = f"{kind}4-{language}-{seed}" if is_paper and language else f"{kind}4-{seed}"
    model, facts = study.train(name, "un" if is_paper else "text", language, **settings)
    tagged = {"POS": ("pos", "label"), "SEM": ("sem", "label")}
    if is_paper:
        tagged = {"POS": ("ptb", "pos"), "SEM": ("semtags", "label")}
    results = []
    for tags, (corpus, task) in tagged.items():
        features = encoders.build(study.store, model, study.data / corpus).features
        labels = {"tags": tags, "kind": kind, "converged": facts["converged"]}
        probe = "belinkov2017" if is_paper else "mlp"
        results.append(study.probe(features, labels, task=task, probe=probe, seed=seed))
    return facts, pd.concat(results)


def main() -> None:
    study = Study.from_arguments(__doc__, LICENSED)
    languages = LANGUAGES if study.scale == "paper" else ["de"]
    kinds = [*(("translation", each) for each in languages), *((each, None) for each in CONTROLS)]
    trained, results = study.each(work, [(*kind, seed) for kind in kinds for seed in study.seeds])
    words = TestWords(study.store)
    verdicts = judged(words, claims(results), claims(published("belinkov2017")))
    print(output.write(study, words, verdicts, results, {"encoders": trained}))


if __name__ == "__main__":
    main()
