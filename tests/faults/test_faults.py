"""The short form of the harness."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HARNESS = [sys.executable, Path(__file__).with_name("harness.py")]
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def passed(*line):
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.count("faults passed")


def test_a_killed_command_resumes_to_the_same_outcome():
    assert passed(*HARNESS, "kill", "--builds", "3", "--others", "1") == 6


def test_a_command_that_fills_the_disk_stops_cleanly_and_resumes():
    mount = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", "."]
    if not shutil.which("unshare") or subprocess.run(mount, check=False).returncode:
        pytest.skip("needs unshare, to mount a small disk")
    assert passed(*PRIVATE_MOUNTS, *HARNESS, "full-disk", "--builds", "2", "--others", "1") == 6
