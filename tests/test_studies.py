"""The two studies at their smallest scale, and the rules by which they judge a finding."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from support import ROOT, real_corpus


@pytest.fixture
def findings(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "studies")
    return __import__("findings")


@pytest.mark.parametrize(
    ("study", "table", "claim", "figures"),
    [
        ("belinkov2017", "findings", "SEM: Layer 4 beats layer 1 (main)", "88.2 : 87.8"),
        (
            "zhang2018",
            "findings-on-raw-features",
            "CCG: The BiLM beats the forward LM",
            "92.6 : 84.0",
        ),
    ],
)
def test_a_study_ends_with_its_report(study, table, claim, figures):
    line = [sys.executable, ROOT / "studies" / f"{study}.py", "--scale", "smoke", "--jobs", "1"]
    line += ["--data", real_corpus("bible").parent, "--out", "out"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Accuracy by layer" in Path("out/report/index.html").read_text()
    found = pd.read_csv(f"out/tables/{table}.csv", index_col="finding")
    assert found.loc[claim, "paper"] == figures
    assert not found["ours"].str.contains("no figures|nan").any()
    assert set(found["verdict"]) == {"undecided"}, "One probe seed decides nothing."


@pytest.mark.parametrize(
    ("expect", "by_seed", "interval", "p", "verdict"),
    [
        ("above", [1, 2, 1], (0.8, 2), 0.01, "holds"),
        ("above", [1, 2, -1], (0.2, 2), 0.01, "undecided"),
        ("above", [1, 2, 1], (0.1, 2), 0.06, "undecided"),
        ("above", [-1, -2, -1], (-2, -1), 0.01, "fails"),
        ("below", [-1, -2, -1], (-2, -1), 0.01, "holds"),
        ("alike", [0.1, -0.1, 0], (-0.3, 0.3), 1, "holds"),
        ("alike", [0.1, -0.1, 0], (-0.9, 0.9), 1, "undecided"),
        ("alike", [-1, -1, -1], (-1.4, -0.6), 0.01, "fails"),
        ("no better", [-1, -1, -1], (-1.4, -0.6), 0.01, "holds"),
        ("no better", [0.3, 0.3, 0.3], (0.2, 0.4), 0.01, "undecided"),
        ("no better", [1, 1, 1], (0.6, 1.4), 0.01, "fails"),
    ],
)
def test_verdicts(expect, by_seed, interval, p, verdict, findings):
    finding = findings.Finding("", None, None, expect)
    assert findings.verdict(finding, by_seed, *interval, p) == verdict


def test_a_gap_between_gaps_weighs_each_side_alike(findings):
    a, b, c, d = (pd.DataFrame({"accuracy": x}) for x in ([0.9, 0.8], [0.5], [0.7], [0.6] * 3))
    assert findings.Finding.of_gaps("", [a, b], [c, d]).figures() == "+25.0"
