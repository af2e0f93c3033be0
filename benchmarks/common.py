"""What the benchmarks share: their arguments, their model and how they report."""

import argparse
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

import encoders

T = TypeVar("T")


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--corpus", type=Path, required=True, help="a folder of CoNLL-U splits")
    parser.add_argument(
        "--model", type=Path, help="from featstore train (default: an untrained 4 x 500 LSTM)"
    )
    arguments = parser.parse_args()
    print_machine()
    return arguments


def print_machine() -> None:
    print(
        f"{platform.machine()}, {os.cpu_count()} CPUs, {torch.get_num_threads()} torch threads, "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )


def model_folder(arguments: argparse.Namespace, scratch: Path) -> Path:
    model: Path | None = arguments.model
    return model or encoders.train(arguments.corpus, scratch / "untrained", epochs=0).path


def timed(work: Callable[[], T]) -> tuple[T, float]:
    os.sync()  # Or this run would pay for writing out the files of the one before.
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def verdict(figure: str, target: str, met: bool) -> bool:
    print(f"{figure} (target: {target}): {'met' if met else 'MISSED'}", flush=True)
    return met
