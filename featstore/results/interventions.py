"""The row that shows a stored intervention, which `intervene` and a report share."""

from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record

INTERVENTION = "intervention"


def intervention_row(record: Record, model: str, fit_corpus: str) -> Record:
    key = record["key"]
    names = {
        "id": record["id"],
        "model": model,
        "corpus": record["corpus"],
        "fit_corpus": fit_corpus,
    }
    place = {"site": key["site"], "layer": key["layers"][0], "edit": record["edit"]}
    settings = {
        "scale": key["edit"].get("scale"),
        "draws": key["draws"],
        "metric": record["metric"],
    }
    return {**names, **place, **settings, **record["scores"], **record["counts"]}


def fit_key(entry: OpenEntry, layer: int, task: str | None) -> Record:
    """What an edit reads of the entry that it is fitted on."""
    labels = entry.table.label_tables.get(task or "")
    key: Record = {"entry": entry.id, "site": entry.name.site, "layers": [layer]}
    key |= {"values": [entry.layer(layer).checksum], "splits": entry.table.splits_key}
    return key | {"labels": labels and labels.name}


def is_fitted_on(key: Record, entry: OpenEntry) -> bool:
    (layer,), task = key["layers"], key["edit"].get("erase")
    return layer in entry.layers and fit_key(entry, layer, task).items() <= key.items()
