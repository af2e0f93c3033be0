"""A service or a network that fails."""

import json
import threading
from email.utils import formatdate
from time import time

import numpy as np
import pytest

import featstore
import probes
from featstore import StoreError
from featstore.remote import client, http, retrying
from service_support import cached_blocks, served_by_command


@pytest.fixture
def format():
    return "hdf5"


def dropped(answer):
    answer.body, answer.is_cut = answer.body[:9], True


def altered(answer):
    answer.body = answer.body[:20] + bytes([answer.body[20] ^ 1]) + answer.body[21:]


def shortened(answer):
    answer.replace_body(answer.body[:-32])


def lengthened(answer):
    answer.replace_body(answer.body * 2)


def mixed_up(answer):
    answer.headers["etag"] = '"of-something-else"'


def status(code, retry_after=None):
    def refused(answer):
        answer.status = code
        answer.replace_body(b"<html>")
        answer.headers |= {"retry-after": retry_after} if retry_after else {}

    return refused


FAULTS = [dropped, altered, shortened, lengthened, mixed_up, status(500), status(503), status(429)]


@pytest.mark.parametrize("faulty", ["/rows", "/tables"])
def test_faults_are_outlasted(service, features, faulty):
    service.faults, service.faulty = list(FAULTS), faulty
    remote = featstore.open(service.url).features()
    assert remote.column("form").equals(features.column("form"))
    np.testing.assert_array_equal(remote.layer(1)[:5], features.layer(1)[:5])
    assert service.faults == []


def test_a_stalled_answer_is_asked_for_again(service, features, monkeypatch):
    remote = featstore.open(service.url).features()
    monkeypatch.setenv("FEATSTORE_TIMEOUT", "0.5")

    def stalled(answer):
        answer.is_held = lambda: len(service.rows_asked) < 2

    service.faults = [stalled]
    np.testing.assert_array_equal(remote.layer(1)[:5], features.layer(1)[:5])
    assert len(service.rows_asked) > 1
    assert service.waited_in_vain == 0


@pytest.mark.parametrize("fault", FAULTS[:6])
def test_retries_are_bounded_and_a_bad_body_is_never_cached(service, fault, monkeypatch):
    monkeypatch.setenv("FEATSTORE_RETRIES", "3")
    service.faults = [fault] * 9
    with pytest.raises(StoreError, match="does not answer properly"):
        featstore.open(service.url)["lm", 1, "tiny"][:5].compute()
    assert (len(service.rows_asked), cached_blocks()) == (4, [])


def test_waits_grow_and_follow_retry_after(service, monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_WAIT", 1)
    monkeypatch.setattr(retrying, "_wait", (waits := []).append)
    asked_for = [None, None, None, "20", formatdate(time() + 40, usegmt=True), "86400", "soon"]
    service.faults = [status(429, each) for each in asked_for]
    featstore.open(service.url)["lm", 1, "tiny"][:5].compute()
    assert waits == pytest.approx([1, 2, 4, 20, 39, 60, 15], rel=0.2)


def test_a_wrong_address_fails_soon(service, monkeypatch, command):
    monkeypatch.setattr(retrying, "_wait", (waits := []).append)
    service.stop()
    said = command(f"ls --store {service.url}", code=1).stderr
    assert ("connection refused" in said, "Check the address" in said, len(waits)) == (
        True,
        True,
        2,
    )


def test_a_probe_outlasts_a_killed_and_restarted_service(store, features, command, monkeypatch):
    monkeypatch.setenv("FEATSTORE_RETRIES", "12")
    fetch, killed, done = client._fetch_rows, threading.Event(), threading.Event()

    def restart():
        killed.wait()
        with served_by_command("--port", url.rpartition(":")[2]):
            done.wait()

    def fetch_then_kill(*given):
        values = fetch(*given)
        process.kill(), process.wait(), killed.set()
        return values

    monkeypatch.setattr(client, "_fetch_rows", fetch_then_kill)
    with served_by_command("--port", 0) as (process, url):
        (restarter := threading.Thread(target=restart)).start()
        try:
            rows = json.loads(command(f"probe --layer all --json --store {url}").stdout)
        finally:
            killed.set(), done.set(), restarter.join()
    expected = probes.run(features, layers="all")
    assert [(r["id"], r["accuracy"]) for r in rows] == [
        *expected[["id", "accuracy"]].itertuples(False)
    ]


def test_a_frozen_service_is_given_up_at_once_and_a_slow_one_is_not(
    service, features, build, monkeypatch, caplog
):
    monkeypatch.setattr(http, "_SECONDS_BEFORE_DOUBT", 0.2)
    monkeypatch.setattr(http, "_SECONDS_FOR_HEALTH", 1)
    values = featstore.open(service.url).features().layer(1).compute()
    build(model_name="new")

    def slow(answer):
        answer.is_held = lambda: "/v1/health?" not in service.asked

    service.faults, service.faulty = [slow], "/names"
    assert "new" in set(featstore.open(service.url).catalog()["model"])
    assert "Going on with the cache" not in caplog.text

    def frozen(answer):
        answer.is_held = lambda: "Going on with the cache" not in caplog.text

    service.faults, service.faulty, service.asked = [frozen] * 9, "/", []
    np.testing.assert_array_equal(featstore.open(service.url).features("lm").layer(1), values)
    assert service.asked == ["/v1/names?", "/v1/health?"]
    assert "timed out" in caplog.text
