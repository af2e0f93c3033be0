"""What Belinkov et al. (2017) found. A side is the mean over the target languages that it names."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from findings import Finding, best, pick

LANGUAGES = ["ar", "es", "fr", "ru", "zh"]
LSTMS = [1, 2, 3, 4]
TOPS = {"main": 4, "bidirectional": 4, "residual": 4, "depth3": 3, "depth2": 2}


def findings(results: pd.DataFrame, variant_languages: list[str]) -> Iterator[Finding]:
    for tags in ("POS", "SEM"):
        for finding in _of_tags(pick(results, tags=tags), tags, variant_languages):
            yield finding.within(tags)
    coarse = partial(pick, results, tags="coarse SEM", variant="main", target=LANGUAGES)
    yield Finding("Coarse SEM: Layer 1 beats layer 0", coarse(layer=1), coarse(layer=0))
    yield Finding("Coarse SEM: Layer 4 beats layer 1", coarse(layer=4), coarse(layer=1))


def _of_tags(results: pd.DataFrame, tags: str, variant_languages: list[str]) -> Iterator[Finding]:
    of = partial(pick, results)
    main = partial(of, variant="main", target=LANGUAGES)
    tenth = partial(of, variant="tenth", target=LANGUAGES, layer=4)
    first, top, autoencoder = main(layer=1), main(layer=4), partial(main, target="en")

    yield Finding("Layer 0 beats skip-gram", main(layer=0), of(variant="skipgram"))
    yield Finding("Layer 0 is below the most frequent tag", main(layer=0), "form", "below")
    yield Finding("Layer 1 beats layer 0", first, main(layer=0))
    if tags == "POS":
        yield Finding("Layer 1 is on a par with the most frequent tag", first, "form", "alike")
    else:
        yield Finding("Layer 1 beats the most frequent tag", first, "form")
    yield Finding("Layer 1 beats layer 2", first, main(layer=2))
    yield Finding("Layer 4 is below Word2Tag", top, of(variant="word2tag"), "below")
    for variant, depth in TOPS.items():
        models = main if variant == "main" else partial(of, variant=variant)
        sides = models(layer=depth), models(layer=1)
        if tags == "POS":
            yield Finding(
                f"Layer {depth} gains nothing on layer 1 ({variant})", *sides, "no better"
            )
        else:
            yield Finding(f"Layer {depth} beats layer 1 ({variant})", *sides)

    yield Finding("Translation beats the autoencoder in layer 4", top, autoencoder(layer=4))
    yield Finding(
        "The autoencoder's layer 1 beats its 4", autoencoder(layer=1), autoencoder(layer=4)
    )
    four, four_on_a_tenth = main(layer=4, target=LANGUAGES[:4]), tenth(target=LANGUAGES[:4])
    yield Finding("ar, es, fr and ru lie within a point", *_extremes(four), "alike", margin=1)
    yield Finding("Those four beat Chinese", four, main(layer=4, target="zh"))
    yield Finding("All the text beats a tenth", top, tenth())
    yield Finding.of_gaps(
        "The four differ more on a tenth", _extremes(four_on_a_tenth), _extremes(four)
    )
    yield Finding("On a tenth too, translation beats the autoencoder", tenth(), tenth(target="en"))

    # The paper gives its variants only as means over all five languages.
    has_targets = of(variant="residual")["target"].notna().all()
    plain = main(layer=LSTMS, target=variant_languages if has_targets else LANGUAGES)
    for variant in ("bidirectional", "residual"):
        yield Finding(
            f"A {variant} encoder beats a plain one", of(variant=variant, layer=LSTMS), plain
        )


def _extremes(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return best(results, "target"), best(results, "target", worst=True)
