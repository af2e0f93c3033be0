"""`make gpu-check` seldom has a GPU, so its races run here at a tiny size."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "gpu_check.py"


def test_its_sides_agree_and_its_figures_are_saved(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "--tiny"])
    monkeypatch.setattr("os.sync", lambda: None)  # It would wait for the other tests' files.
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(str(SCRIPT), run_name="__main__")
    assert not ended.value.code
    saved = Path("out/gpu-check.md").read_text()
    for peer, rows in {"bare forward pass": 2, "batched loop": 2, "Itself on the CPU": 1}.items():
        assert saved.count(peer) == rows
