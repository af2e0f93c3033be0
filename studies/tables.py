"""The tables that both studies end with."""

import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from study import Study

import encoders
from featstore.wording import as_text_cell

log = logging.getLogger("study")


def encoder_table(study: Study) -> pd.DataFrame:
    notes = study.notes()
    compared = notes[["dev_perplexity", "unigram_perplexity"]].dropna()
    notes["beats unigram"] = compared["dev_perplexity"] < compared["unigram_perplexity"]
    for model in notes.loc[notes["beats unigram"].eq(False), "model"]:
        log.warning("%s is no better than a unigram model. Distrust its findings.", model)
    unknown = notes.filter(like="unknown in").mul(100).add_prefix("% ")
    table = pd.concat([notes.filter(regex="^(?!unknown)"), unknown], axis=1)
    return table.rename(columns=lambda name: name.replace("_", " ")).round(1)


def time_saved(study: Study, results: pd.DataFrame, typical: str) -> pd.DataFrame:
    """Times the model `typical` anew, now that nothing else runs, and counts every build as that.

    Without a store, a probe would run its encoder once, as far as its layer, on just its words.
    """
    rows = []
    for corpus, probed in results.dropna(subset="layer").groupby("corpus"):
        with TemporaryDirectory(dir=study.out) as scratch:
            build = partial(encoders.build, scratch, study.model(typical), study.data / str(corpus))
            build(layers=[0], untrained=True)  # So that reading the corpus is not timed.
            built = build()
        shares = probed[["train_words", "dev_words", "words"]].sum(axis=1) / built.words
        builds = probed["model"].nunique()
        passes = (shares * probed["layer"]).sum() / built.layers[-1]
        minutes = [round(count * built.seconds / 60, 1) for count in (builds, passes)]
        rows.append([corpus, round(built.seconds, 1), builds, len(probed), *minutes])
    columns = ["seconds a build", "builds", "probes", "minutes with the store", "minutes without"]
    return pd.DataFrame(rows, columns=["corpus", *columns])


def write_tables(study: Study, tables: dict[str, pd.DataFrame]) -> Path:
    """Each as CSV, and all in one page of Markdown."""
    (folder := study.out / "tables").mkdir(exist_ok=True)
    page = []
    for title, table in tables.items():
        table.map(as_text_cell).to_csv(
            folder / f"{title.lower().replace(' ', '-')}.csv", index=False
        )
        cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
        lines = [list(table.columns), ["---"] * table.shape[1], *cells]
        page += [f"## {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), ""]
    (path := study.out / "findings.md").write_text("\n".join(page), encoding="utf-8")
    return path
