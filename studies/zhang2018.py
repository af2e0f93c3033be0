"""Zhang and Bowman (2018): which training objective teaches an LSTM the most syntax."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from findings import judged, pick, published
from study import Study
from tables import encoder_table, time_saved, write_tables
from zhang2018_findings import KINDS, SHIFTS, findings

import probes

FRACTIONS = [0.01, 0.1, 1.0]
UNTRAINED_SEEDS = [0, 1]
MONOLINGUAL = [kind for kind in KINDS if "translation" not in kind]
ON_LESS_TEXT = ["translation", "skipthought", "autoencoder", "bilm"]


@dataclass(frozen=True)
class Scale:
    text: str
    target: str
    pos: tuple[str, str]
    """A corpus and its column."""
    ccg: tuple[str, str]
    width: int
    """Of one direction. The forward LM has twice that."""
    amounts: dict[str, dict[str, Any]]
    """What differs for each. All the `parallel` text is the main comparison."""
    training: dict[str, Any]
    probe: dict[str, Any] = field(default_factory=lambda: {"seed": [0, 1, 2]})
    identity: dict[str, Any] = field(default_factory=dict)
    """What differs in the probes of word identity."""


PAPER = Scale(
    *("wmt", "de", ("ptb", "pos"), ("ccgbank", "ccg"), 500),
    amounts={
        "parallel": {},
        "least": {"sentences": 1_000_000},
        "15M": {"source": "all.en", "kinds": MONOLINGUAL, "sentences": 15_000_000},
        "63M": {"source": "all.en", "kinds": MONOLINGUAL},
    },
    training={"recipe": "zhang2018"},
)
SMALL = Scale(
    *("bible", "fr", ("ud-ewt", "xpos"), ("pmb", "ccg"), 48),
    amounts={
        "parallel": {},
        "least": {"sentences": 5_600, "epochs": 9, "kinds": ON_LESS_TEXT},
        "half": {"sentences": 14_000, "kinds": ["translation", "bilm"]},
    },
    training={"epochs": 6, "vocab_size": 10_000, "keep": "best", "max_length": 200},
    probe={"seed": [0, 1, 2], "hidden": 128, "batch_size": 128, "epochs": 6},
    identity={"target_counts": "20-1000", "train_words": 30_000, "batch_size": 64, "epochs": 4},
)
SMOKE = replace(
    SMALL,
    width=4,
    amounts={"parallel": {"first": 100}, "least": {"first": 50, "kinds": ON_LESS_TEXT[1:]}},
    training={"epochs": 1, "vocab_size": 100, "tokenize": "none"},
    probe={"seed": 0, "hidden": 8, "batch_size": 512, "epochs": 1},
    identity={"target_counts": "3-1000"},
)
SCALES = {"smoke": SMOKE, "small": SMALL, "paper": PAPER}


def train(study: Study, name: str, kind: str, amount: str, **other: Any) -> None:
    """Every objective reads the same lines, with the same vocabulary and as many units a layer."""
    scale, objective = SCALES[study.scale], kind.removesuffix("-plain")
    settings = {"depth": 2, "embedding_width": scale.width, "objective": objective}
    settings |= scale.training | scale.amounts[amount] | other
    settings["width"] = scale.width * (2 if objective == "lm" else 1)
    source = study.text(scale.text, settings.pop("source", "train.en"))
    settings.pop("kinds", None)
    if objective not in ("lm", "bilm"):
        settings |= {"bidirectional": True, "attention": kind == objective}
    if objective == "translation":
        settings["target"] = study.text(scale.text, f"train.{scale.target}")
    else:
        settings |= {"cut_lines": False, "dev_source": study.text(scale.text, "valid.en")}
    study.train(name, source, **settings)


def work(study: Study, job: tuple[str, str | int]) -> list[str]:
    (kind, amount), scale = job, SCALES[study.scale]
    name, ids = f"{kind}-{amount}", list[str]()
    if isinstance(amount, int):
        # Layers 1 and 2 of four are an untrained encoder of two.
        train(study, name, "autoencoder", "parallel", epochs=0, depth=4, seed=amount)
        amount = "parallel"
    else:
        train(study, name, kind, amount)
        target = study.text(scale.text, f"test.{scale.target}") if "translation" in kind else None
        study.evaluate(name, study.text(scale.text, "test.en"), target, beam=5 if target else 1)
    is_main = amount == "parallel" and "plain" not in kind
    layers, fractions = ([0, 1, 2], FRACTIONS) if is_main or study.scale == "paper" else ([1, 2], 1)
    for corpus, task in (scale.pos, scale.ccg):
        features = study.build(name, corpus, meta={"kind": kind})
        for standardize in (None, True):
            settings = {"probe": "zhang2018", "standardize": standardize, **scale.probe}
            tags = probes.run(features, layers, task, train_fraction=fractions, **settings)
            ids.extend(tags["id"])
            if is_main and (corpus, task) == scale.pos:
                shifts, settings = [f"word@{shift}" for shift in SHIFTS], settings | scale.identity
                ids.extend(probes.run(features, features.layers[1:], shifts, **settings)["id"])
    return ids


def perplexities(study: Study) -> pd.DataFrame:
    """The paper's Table 1, on the test text."""
    notes = study.notes().dropna(subset="perplexity")
    bleu = notes["bleu"].map(" (BLEU {:.1f})".format).where(notes["model"].str.match("transl"), "")
    kinds = notes["model"].str.rpartition("-").set_axis(["objective", "", "amount"], axis=1)
    cells = kinds.assign(cell=notes["perplexity"].map("{:.1f}".format) + bleu)
    return cells.pivot(index="objective", columns="amount", values="cell").reset_index()


def main() -> None:
    needs = {name: (each.text, each.pos[0], each.ccg[0]) for name, each in SCALES.items()}
    study = Study.from_arguments(__doc__, needs)
    scale = SCALES[study.scale]
    jobs: list[tuple[str, str | int]] = [
        (kind, amount)
        for amount, settings in scale.amounts.items()
        for kind in settings.get("kinds", KINDS)
    ]
    jobs[len(KINDS) : len(KINDS)] = [("untrained", seed) for seed in UNTRAINED_SEEDS]
    results, store, tables = study.each(work, jobs), study.store, {}

    amounts = results["model"].str.rpartition("-")[2]
    results["amount"] = amounts.mask(results["kind"] == "untrained", "parallel")
    results["tags"] = results["task"].replace({scale.pos[1]: "POS", scale.ccg[1]: "CCG"})
    results["standardised"] = results["probe_options"].str.contains("standardize", na=False)
    for title, standardised in (("raw", False), ("standardised", True)):
        chosen = pick(results, standardised=standardised)
        tables[f"Findings on {title} features"] = judged(
            store, findings, chosen, published("zhang2018")
        )
    tables["Perplexity"], tables["Encoders"] = perplexities(study), encoder_table(study)
    tables["Time saved"] = time_saved(study, results, "bilm-parallel")
    print(write_tables(study, tables))
    probe: dict[str, Any] = {"probe": "zhang2018", "baseline": "vocabulary"}
    models = list(pick(results, amount="parallel")["model"])
    print(study.report("report", scale.ccg[0], model=models, **probe))
    varied = results.loc[results["amount"] != "parallel", "kind"].unique().tolist()
    amounted = {"meta": {"kind": varied}, "task": [scale.pos[1], scale.ccg[1]], "train_fraction": 1}
    print(probes.report(store, study.out / "report-amounts", **amounted, **probe))


if __name__ == "__main__":
    main()
