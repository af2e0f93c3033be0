"""What the benchmarks share: their arguments, their model and how they report."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch

import encoders

T = TypeVar("T")

# VmHWM is the program's own. getrusage would count this process too, which it is forked from.
_MEASURING = """
import atexit, pathlib, sys, {0}
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
{0}.main()
"""
_AS_INSTALLED = {"cli": "featstore.__main__"}


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--corpus", type=Path, required=True, help="a folder of CoNLL-U splits")
    parser.add_argument(
        "--model", type=Path, help="from featstore train (default: an untrained 4 x 500 LSTM)"
    )
    arguments = parser.parse_args()
    print_machine()
    return arguments


def machine() -> str:
    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name, family = (re.search(rf"{key}\s*: (.*)", facts) for key in ("model name", "cpu family"))
    processor = f"{name[1]} of family {family[1]}" if name and family else platform.machine()
    return f"{os.cpu_count()} cores of an {processor} ({torch.backends.cpu.get_cpu_capability()})"


def print_machine() -> None:
    print(f"{machine()}, Python {platform.python_version()}, torch {torch.__version__}")


def model_folder(arguments: argparse.Namespace, scratch: Path) -> Path:
    model: Path | None = arguments.model
    return model or encoders.train(arguments.corpus, scratch / "untrained", epochs=0).path


def neurox_probes() -> Any:
    # NeuroX imports imbalanced-learn, but needs none of it here.
    stand_in = sys.modules.setdefault("imblearn.under_sampling", ModuleType(""))
    vars(stand_in)["RandomUnderSampler"] = None
    return import_module("neurox.interpretation.linear_probe")


def measured(module: str, *arguments: object) -> tuple[str, float]:
    """Runs a module's `main` as a program. Returns what it printed, and its peak memory in MB."""
    line = [
        sys.executable,
        "-P",
        "-c",
        _MEASURING.format(_AS_INSTALLED.get(module, module)),
        *map(str, arguments),
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(line, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        sys.exit(done.stderr.rpartition("Name:")[0][-3000:] or f"{module} was killed.")
    return done.stdout, peak_in(done.stderr)


def peak_in(status: str) -> float:
    return int(status.rpartition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def timed(work: Callable[[], T]) -> tuple[T, float]:
    os.sync()  # Or this run would pay for writing out the files of the one before.
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def verdict(figure: str, target: str, met: bool) -> bool:
    print(f"{figure} (target: {target}): {'met' if met else 'MISSED'}", flush=True)
    return met
