"""The tables that both studies end with."""

import logging
from pathlib import Path

import pandas as pd
from study import Study

log = logging.getLogger("study")


def encoder_table(study: Study) -> pd.DataFrame:
    notes = study.notes()
    for row in notes[notes["dev_perplexity"] >= notes["unigram_perplexity"]].itertuples():
        log.warning("%s is no better than a unigram model. Distrust its findings.", row.model)
    unknown = notes.filter(like="unknown in").mul(100).add_prefix("% ")
    table = pd.concat([notes.filter(regex="^(?!unknown|seconds)"), unknown], axis=1)
    return table.rename(columns=lambda name: name.replace("_", " ")).round(1)


def time_saved(study: Study, results: pd.DataFrame) -> pd.DataFrame:
    """Encoding for one probe counts as its entry's measured build, by its share of the depth."""
    notes = study.notes().set_index("model")
    depths = study.store.catalog().groupby(["model", "corpus"])["layer"].max()
    rows = []
    for (model, corpus), probed in results.dropna(subset="layer").groupby(["model", "corpus"]):
        minutes = notes.loc[model].get(f"seconds on {corpus}", float("nan")) / 60
        passes = probed["layer"].sum() / max(depths[model, corpus], 1)
        rows.append([len(probed), minutes, minutes * passes])
    table = pd.DataFrame(rows, columns=["probes", "minutes of builds", "minutes without a store"])
    # A build that was resumed has no whole time, so its probes are left out.
    return table.dropna().sum().round(1).to_frame().T.astype({"probes": int})


def write_tables(study: Study, tables: dict[str, pd.DataFrame]) -> Path:
    """Each as CSV, and all in one page of Markdown."""
    (folder := study.out / "tables").mkdir(exist_ok=True)
    page = []
    for title, table in tables.items():
        table.to_csv(folder / f"{title.lower().replace(' ', '-')}.csv", index=False)
        cells = table.astype(object).where(table.notna(), "").to_numpy().tolist()
        lines = [list(table.columns), ["---"] * table.shape[1], *cells]
        page += [f"## {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), ""]
    (path := study.out / "findings.md").write_text("\n".join(page), encoding="utf-8")
    return path
