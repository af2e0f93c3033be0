"""The commands that the harness breaks, and what must hold after each break."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from forking import run

import featstore
from featstore.store import layout_of

SAMPLE = Path(__file__).resolve().parents[2] / "examples" / "sample"

_TRAIN = f"train --objective lm --source {SAMPLE} --depth 2 --width 32 --device cpu"
MODELS = [f"{_TRAIN} --epochs 0 --seed {seed} --out {name}" for seed, name in enumerate("ab")]


@dataclass(frozen=True)
class Scenario:
    name: str
    line: str
    before: tuple[str, ...]
    """Commands that make what it starts from."""
    unit: str
    """The function that is called once for each piece of work."""
    in_flight: int
    """How many such pieces a break may cost."""


def scenarios(models):
    def build(model, format):
        return (
            f"build --model {models / model} --model-name lm --corpus {SAMPLE} --format {format} "
            "--device cpu"
        )

    # One part is written while the next is encoded.
    parts = "encoders.models.saved:LstmModel.run", 2
    for format in ("hdf5", "zarr"):
        first, probed = build("a", format), "probe --layer 1 --epochs 1 --device cpu"
        yield Scenario(f"build {format}", first, (), *parts)
        replace = f"{build('b', format)} --overwrite"
        yield Scenario(f"overwrite {format}", replace, (first, probed), *parts)
    probe = "probe --layer all --task upos,xpos --seed 0,1 --epochs 3 --device cpu"
    yield Scenario("probe", probe, (build("a", "hdf5"),), "probes.estimators.fitting:train", 1)
    train = f"{_TRAIN} --epochs 2 --keep-checkpoints --out lm"
    yield Scenario("train", train, (), "encoders.training.trainer:Trainer._seed", 1)


def stored_layers():
    """A hash of each layer that counts as finished. No other may be probed."""
    if not layout_of("store").exists():
        return {}
    run("verify")
    layers, rows = {}, json.loads(run("ls --json").stdout)
    if rows or any(Path().glob("store/features/*/*/*/part-*")):
        assert {row["layer"] for row in rows} == {0, 1, 2}, "A layer that has begun is not shown."
    for row in rows:
        if row["finished"]:
            values = featstore.open()["lm", row["layer"], "sample"].compute()
            layers[row["layer"]] = sha256(values).hexdigest()
        elif row["layer"] not in layers:
            assert "unfinished" in run(f"probe --layer {row['layer']}", code=1).stderr
    return layers


def outcome():
    """The layers, and every path with a hash of what must not differ between runs."""
    found = {}
    for path in Path().rglob("*"):
        is_empty_frame = path.is_dir() and len(path.parts) == 2 and path.parts[0] == "store"
        if not (is_empty_frame or path.parts[:2] in (("store", "locks"), ("store", "index"))):
            found.setdefault(_without_random_ids(path), []).append(_content(path))
    return stored_layers(), found


def _without_random_ids(path):
    return re.sub(r"(?<=/\d/)[0-9a-f]{24}|[0-9a-f]{8}(?=\.h5)", "*", str(path))


def _content(path):
    if path.name == "result.json":
        return json.loads(path.read_text())["scores"]
    if path.name == "log.jsonl":
        return [line.get("loss") for line in map(json.loads, path.read_text().splitlines())]
    if path.suffix in (".parquet", ".safetensors") or (path.parts[0] == "lm" and path.is_file()):
        return sha256(path.read_bytes()).hexdigest()
    return None
