"""Preloaded into a test's workers. It counts what they do, and can stall or blind them."""

import threading
from functools import wraps
from pathlib import Path
from types import SimpleNamespace

from encoders.building import parts as building_parts
from encoders.models.lstm.saved import LstmModel
from featstore.compute import workers
from featstore.storage import parts

state = SimpleNamespace()
_go_on = threading.Event()


def watched(action=None, stall=None, after=0, fault=None, dask_worker=None):
    if action == "go on":
        state.stall = None
        _go_on.set()
    if action == "reset":
        _go_on.clear()
        _reset(stall, after, fault)
    return {"name": dask_worker.name, **vars(state)}


def _reset(stall=None, after=0, fault=None):
    vars(state).update(loads=0, parts=0, layers=0, returned=[], stalled=False)
    vars(state).update(stall=stall, after=after, fault=fault)


def _around(owner, name):
    def install(spy):
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *given: spy(original, *given)))

    return install


def _stall_at(place):
    if state.stall == place and state.parts > state.after:
        state.stalled = True
        _go_on.wait()


def dask_setup(_):
    from probes.running import training

    _reset()

    @_around(LstmModel, "load")
    def _(load, *given):
        state.loads += 1
        return load(*given)

    @_around(building_parts, "encode_rows")
    def _(encode, *given):
        state.parts += 1
        _stall_at("encode")
        return encode(*given)

    @_around(parts, "write_record")
    def _(write, path, record):
        if path.name.startswith("part-"):
            _stall_at("record")
        return write(path, record)

    @_around(training, "train_jobs")
    def _(train, *given):
        state.layers += 1
        return train(*given)

    @_around(workers, "_run")
    def _(run, *given):
        state.returned.append(len((answer := run(*given))[0]))
        return answer

    @_around(workers, "_our_version")
    def _(version):
        return "0.0.1" if state.fault == "other version" else version()

    @_around(building_parts, "open_saved")
    def _(open_saved, model, *more):
        return open_saved(model + "-unmounted" * (state.fault == "no model"), *more)

    @_around(LstmModel, "fingerprint")
    def _(fingerprint, *given):
        return fingerprint(*given) | ({"weights": "older"} if state.fault == "other model" else {})

    @_around(Path, "read_bytes")
    def _(read, path):
        if state.fault == "no store" and "store" in path.parts:
            raise FileNotFoundError(path)
        return read(path)
