"""Builds into store-0, store-1, ..., killing build n at the nth moment that it syncs a file."""

import os
import signal
import sys
from itertools import count

import torch

import encoders
from featstore.storage import geometry


def build(store):
    encoders.build(store, "lm", "tiny", layers=[1, 2], format=sys.argv[1], device="cpu")


def build_until(moment):
    moments, fsync = count(), os.fsync
    os.fsync = lambda file: (
        os.kill(os.getpid(), signal.SIGKILL) if next(moments) == moment else fsync(file)
    )
    build(f"store-{moment}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    geometry.PART_ROWS = (128, 128)
    build("unbroken")  # It loads every module, which each child would otherwise do again.
    for moment in count():
        if not (child := os.fork()):
            build_until(moment)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
