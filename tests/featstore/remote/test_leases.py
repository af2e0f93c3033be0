"""Two writers in one bucket."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import featstore
from featstore import ConflictError, StoreError
from featstore.remote import leases
from featstore.remote.leases import Lease
from featstore.store import layout_of
from support import FORMS, PART_ROWS


@pytest.fixture
def format():
    return None


@pytest.fixture
def root(bucket):
    return layout_of(bucket).root


def take_over(path):
    path.bucket.put(path.key, b"another", path.bucket.head(path.key).etag)


def test_of_many_that_try_at_once_one_gets_it(root):
    ready = threading.Barrier(3)

    def attempt(lease):
        ready.wait()
        return lease if lease.acquire(blocking=False) else None

    with ThreadPoolExecutor(3) as pool:
        for _ in ("new", "released"):
            (holder,) = filter(None, pool.map(attempt, [Lease(root / "lock") for _ in range(3)]))
            holder.release()


def test_builds_at_the_same_time_encode_once_and_lose_no_layer(build, bucket, encoder_calls):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda layers: build(store=bucket, layers=layers), [[0, 1], [1, 2]]))
    assert featstore.open(bucket).features().layers == [0, 1, 2]
    assert sum(layers.count(1) for layers in encoder_calls.layers) == -(-len(FORMS) // PART_ROWS)
    assert featstore.open(bucket).verify().empty


def test_a_living_holder_keeps_it_and_a_dead_one_does_not(root, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 2)
    living = Lease(root / "living")
    assert living.acquire()
    (root / "dead").write_bytes(b"never renewed")
    assert not Lease(root / "dead").acquire(blocking=False)
    heir = Lease(root / "dead")
    assert heir.acquire()
    heir.release()
    time.sleep(1)
    assert not Lease(root / "living").acquire(blocking=False)
    living.release()


def test_a_holder_that_was_taken_for_dead_changes_nothing_more(root, monkeypatch):
    (root / "name").write_bytes(b"the heir's")
    lease = Lease(root / "lock")
    assert lease.acquire()
    take_over(root / "lock")
    lease._renewed -= leases.SECONDS  # As after a sleep.
    for change in (lambda: (root / "name").write_bytes(b"stale"), (root / "name").unlink):
        with pytest.raises(ConflictError, match=r"took .*lock over"):
            change()
    lease.release()
    assert [(root / n).read_bytes() for n in ("name", "lock")] == [b"the heir's", b"another"]


def test_a_write_that_stalls_after_its_check_is_refused(root, monkeypatch):
    (root / "name").write_bytes(b"old")
    monkeypatch.setattr(leases, "require_held", lambda _: take_over(root / "name"))
    with pytest.raises(ConflictError, match="has just written"):
        (root / "name").write_bytes(b"stale")
    assert (root / "name").read_bytes() == b"another"


def test_a_server_that_ignores_conditions_is_not_written_to(build, bucket, relay, monkeypatch):
    def accept(exchange):
        if exchange.status == 412:
            exchange.status, exchange.body, exchange.headers["ETag"] = 200, b"", '"0"'

    relay.fault = accept
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    with pytest.raises(StoreError, match="ignores conditional writes"):
        build(store=bucket)
    assert relay.count("PUT", "/") == relay.count("PUT", "/locks/")
