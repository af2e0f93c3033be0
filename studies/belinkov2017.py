"""Belinkov et al. (2017): what the layers of translation encoders know of POS and semantic tags."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any

import pandas as pd
from belinkov2017_findings import LANGUAGES, findings
from findings import judged, pick, published
from study import Study
from tables import encoder_table, time_saved, write_tables

import encoders
import probes

CLASSES = "semtag-classes.tsv"
VARIANTS: dict[str, dict[str, Any]] = {
    "bidirectional": {"bidirectional": True},
    "residual": {"residual": True},
    "depth2": {"depth": 2},
    "depth3": {"depth": 3},
}


@dataclass(frozen=True)
class Scale:
    text: str
    pos: tuple[str, str]
    """A corpus and its column."""
    sem: tuple[str, str]
    sentences: int
    training: dict[str, Any]
    tenth: dict[str, Any] = field(default_factory=dict)
    """What differs on a tenth of the text."""
    bidirectional: dict[str, Any] = field(default_factory=dict)
    """What differs where there are two directions."""
    probe: dict[str, Any] = field(default_factory=lambda: {"seed": [0, 1, 2]})
    variant_languages: list[str] = field(default_factory=lambda: LANGUAGES)


PAPER = Scale("un", ("ptb", "pos"), ("semtags", "label"), 2_000_000, {"recipe": "belinkov2017"})
SMALL = Scale(
    *("bible", ("ud-ewt", "xpos"), ("pmb-semtags", "label"), 28_187),
    training={"width": 96, "epochs": 6, "vocab_size": 10_000, "keep": "best"},
    # A sample, since the Bible's first tenth is a domain of its own.
    tenth={"epochs": 12, "first": None, "sentences": 2_819},
    # Layers as wide as the others, or the probe would gain from width alone.
    bidirectional={"width": 48, "embedding_width": 96},
    probe={"seed": [0, 1, 2], "batch_size": 512, "learning_rate": 0.004, "epochs": 10}
    | {"train_words": 200_000},
    variant_languages=["es"],
)
SMOKE = replace(
    SMALL,
    sentences=100,
    training={"width": 8, "epochs": 1, "vocab_size": 100, "tokenize": "none"},
    tenth={},
    bidirectional={},
    probe={"seed": 0, "batch_size": 512, "epochs": 1},
)
SCALES = {"smoke": SMOKE, "small": SMALL, "paper": PAPER}


def translate(study: Study, job: tuple[str, str]) -> list[str]:
    """Trains, scores, builds and probes one encoder. A target of en is the autoencoder."""
    (variant, target), scale = job, SCALES[study.scale]
    name, text = f"{variant}-{target}", partial(study.text, scale.text)
    settings = {"depth": 4, "first": scale.sentences, **scale.training, **VARIANTS.get(variant, {})}
    if variant == "tenth":
        settings |= {"first": scale.sentences // 10, **scale.tenth}
    if variant == "bidirectional":
        settings |= scale.bidirectional
    if target == "en":
        study.train(name, text("train.en"), objective="autoencoder", cut_lines=False, **settings)
    else:
        settings |= {"objective": "translation", "target": text(f"train.{target}")}
        study.train(name, text("train.en"), **settings)
    study.evaluate(name, text("test.en"), None if target == "en" else text(f"test.{target}"))
    return probe_model(study, name, variant, target)


def probe_model(study: Study, name: str, variant: str, target: str) -> list[str]:
    scale, layers = SCALES[study.scale], [4] if variant == "tenth" else None
    ids: list[str] = []
    for corpus, task in (scale.pos, scale.sem):
        features = study.build(
            name, corpus, layers=layers, meta={"variant": variant, "target": target}
        )
        is_coarse_too = variant == "main" and (corpus, task) == scale.sem
        for label_map in [None, study.data / CLASSES][: 1 + is_coarse_too]:
            settings = {"task": task, "label_map": label_map, **scale.probe}
            ids.extend(probes.run(features, probe="belinkov2017", **settings)["id"])
    return ids


def baseline(study: Study, name: str) -> list[str]:
    scale = SCALES[study.scale]
    if name == "skipgram":
        shared = {k: v for k, v in scale.training.items() if k not in ("epochs", "keep")}
        text = study.text(scale.text, "train.en")
        study.train(
            name, text, objective="skipgram", first=scale.sentences, cut_lines=False, **shared
        )
        return probe_model(study, name, "skipgram", "none")
    corpus, task = getattr(scale, name.removeprefix("word2tag-"))
    settings = {"objective": "word2tag", "task": task, "bidirectional": True, **scale.training}
    settings |= scale.bidirectional
    settings.pop("tokenize", None)
    model = study.train(name, study.data / corpus, **settings)
    result = encoders.evaluate(model, study.data / corpus, store=study.store).result
    assert result is not None
    return [result["id"]]


def work(study: Study, job: tuple[str, str] | str) -> list[str]:
    return baseline(study, job) if isinstance(job, str) else translate(study, job)


def between_languages(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    top = pick(results, tags=["POS", "SEM"], variant=["main", "tenth"], layer=4)
    pairs = [
        (pick(group, target=a), pick(group, target=b))
        for _, group in top.groupby(["variant", "corpus"])
        for a, b in combinations(LANGUAGES, 2)
    ]
    tests = probes.compare(study.store, pairs=pairs, examples=0)
    points = tests[["difference", "difference_low", "difference_high"]].mul(100).round(2)
    return tests[["corpus", "model", "other_model"]].join(points).join(tests["p_holm"].round(5))


def by_class(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """The paper's Figure 3: layer 4 less layer 1, in points, over the five languages."""
    main = partial(pick, results, tags="SEM", variant="main", target=LANGUAGES)
    pairs, classes = [(main(layer=4), main(layer=1))], study.data / CLASSES
    (rows,) = probes.compare(study.store, pairs=pairs, classes=classes, examples=0)["classes"]
    table = pd.DataFrame(rows).set_index(["class", "words"]).filter(like="difference")
    return table.mul(100).round(1).reset_index()


def main() -> None:
    needs = {name: (s.text, s.pos[0], s.sem[0], CLASSES) for name, s in SCALES.items()}
    study = Study.from_arguments(__doc__, needs)
    scale, targets = SCALES[study.scale], [*LANGUAGES, "en"]
    variants = [(variant, target) for variant in VARIANTS for target in scale.variant_languages]
    baselines = ["skipgram", "word2tag-pos", "word2tag-sem"]
    results = study.each(
        work,
        [*(("main", t) for t in targets), *baselines, *variants, *(("tenth", t) for t in targets)],
    )

    store, classes = study.store, study.data / CLASSES
    results["tags"] = results["corpus"].map({scale.pos[0]: "POS", scale.sem[0]: "SEM"})
    results.loc[results["label_map"].notna(), "tags"] = "coarse SEM"
    results.loc[results["probe"] == "word2tag", "variant"] = "word2tag"
    claims = partial(findings, variant_languages=scale.variant_languages)
    tables = {
        "Findings": judged(store, claims, results, published("belinkov2017")),
        "Encoders": encoder_table(study),
        "Languages in layer 4": between_languages(study, results),
        "F1 by class": by_class(study, results),
        "Time saved": time_saved(study, results, "main-es"),
    }
    print(write_tables(study, tables))
    print(study.report("report", scale.sem[0], meta={"variant": "main"}, classes=classes))
    means = {
        "meta": {"target": scale.variant_languages},
        "group_by": "variant",
        "label_map": "none",
    }
    print(study.report("report-variants", scale.pos[0], **means))


if __name__ == "__main__":
    main()
