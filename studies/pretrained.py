"""The two papers' questions, asked of BERT, GPT-2 and T5, and whether GPT-2 uses its POS."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import output
import pandas as pd
from claims import Claim, Gap, TestWords, best, judged, pick
from study import Done, Study

import encoders

MODELS: dict[str, dict[str, Any]] = {
    "BERT": {"model": "google-bert/bert-base-cased"},
    # Only a word's last token has seen all of it, and a start token takes the first word's outlier.
    "GPT-2": {"model": "openai-community/gpt2", "pooling": "last", "bos": True},
    "T5": {"model": "google-t5/t5-small"},
}
CORPORA = {"POS": "pos-less", "SEM": "sem-less"}
FRACTIONS = [0.02, 0.15, 1]
_LABELS, _SETTINGS = ("tags", "family", "kind"), ("task", "layers", "seed")
_SMOKE_LAYERS = [0, 1, 2]


def claims(results: pd.DataFrame) -> Iterator[Claim]:
    """A side is its best layer on dev, with all labels."""
    for family in results["family"].unique():
        rows = pick(results, family=family, tags="SEM")
        layers = sorted(set(rows["layer"]) - {0})
        halves = layers[len(layers) // 2 :], layers[: len(layers) // 2]
        own = Gap(*(best(pick(rows, kind="pretrained", layer=half)) for half in halves))
        twin = Gap(*(pick(rows, kind="untrained", layer=list(side["layer"])) for side in own))
        text = f"{family}, SEM: the upper half beats the lower"
        yield Claim(text, own, {"untrained": twin}, rows)
    for family in results["family"].unique():
        of = partial(pick, results, family=family, tags="POS")
        gaps = [
            Gap(
                *(best(of(kind=kind, train_fraction=share)) for kind in ("pretrained", "untrained"))
            )
            for share in FRACTIONS
        ]
        text = f"{family}, POS: with 2% of the labels, it beats its untrained twin"
        shown = pd.concat(gap.results() for gap in gaps)
        yield Claim(text, gaps[0], {"all labels": gaps[-1]}, shown, "train_fraction")


def work(study: Study, job: tuple[str, int | None]) -> Done:
    """Without a seed it is the published model, and only its probes have seeds."""
    family, seed = job
    settings = MODELS[family] | ({} if seed is None else {"untrained": True, "seed": seed})
    settings |= {"layers": _SMOKE_LAYERS} if study.scale == "smoke" else {"precision": "bf16"}
    results = []
    for tags, corpus in CORPORA.items():
        features = encoders.build(study.store, corpus=study.data / corpus, **settings).features
        kind = "pretrained" if seed is None else "untrained"
        labels = {"tags": tags, "family": family, "kind": kind}
        seeds = study.seeds if seed is None else seed
        results.append(study.probe(features, labels, task="label", seed=seeds))
    return {}, pd.concat(results)


def with_few_labels(study: Study, top: pd.DataFrame) -> Done:
    """The probes of `top` again, on less."""
    results = []
    for row in top.to_dict("records"):
        features = study.store.features(row["model"], row["corpus"])
        labels, same = ({name: row[name] for name in names} for names in (_LABELS, _SETTINGS))
        results.append(study.probe(features, labels, train_fraction=FRACTIONS[:-1], **same))
    return {}, pd.concat(results)


def peaks(results: pd.DataFrame) -> pd.DataFrame:
    groups = pick(results, train_fraction=1).groupby(["family", "tags", "kind"])
    tops = pd.concat(best(rows) for _, rows in groups).groupby(["family", "tags", "kind", "layer"])
    return tops[["accuracy", "baseline"]].mean().reset_index()


def erasures(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """At GPT-2's best layer for POS. The control is a random tag for each different word.

    It takes as many directions as POS does, and like POS it takes some of each word's identity.
    """
    top = best(pick(results, family="GPT-2", tags="POS", kind="pretrained", train_fraction=1))
    (model, corpus, layer), *_ = top[["model", "corpus", "layer"]].itertuples(index=False)
    words = study.store.features(model, corpus).table
    train = words[words["split"] == "train"]
    tags, forms = list(train["label"]), sorted(set(train["form"]))
    drawn = {form: random.Random(form).choice(tags) for form in words["form"].unique()}
    # Rare tags might never be drawn.
    drawn |= zip(random.Random(0).sample(forms, len(set(tags))), sorted(set(tags)), strict=True)
    study.store.add_labels(corpus, {"control": [drawn[form] for form in words["form"]]})
    erase = partial(encoders.intervene, study.store, MODELS["GPT-2"]["model"], study.data / corpus)
    rows = pd.concat(erase(layers=[layer], erase=task, draws=2) for task in ("label", "control"))
    return rows.filter(regex="layer|loss|change|excess|rank|tokens").assign(
        erased=["POS", "control"]
    )


def main() -> None:
    study = Study.from_arguments(__doc__)
    families = ["T5"] if study.scale == "smoke" else list(MODELS)
    _, results = study.each(
        work, [(each, seed) for seed in [None, *study.seeds] for each in families]
    )
    tops = [best(rows) for _, rows in pick(results, tags="POS").groupby(["family", "kind"])]
    results = pd.concat([results, study.each(with_few_labels, tops)[1]], ignore_index=True)
    words, tables = TestWords(study.store), {"peaks": peaks(results)}
    if "GPT-2" in families:
        tables["erasures"] = erasures(study, results)
    print(output.write(study, words, judged(words, claims(results)), results, tables))


if __name__ == "__main__":
    main()
