"""Each byte is fetched once, within the cache's limit, whatever happens to its files."""

import errno
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import featstore
import probes
from featstore import StoreError
from featstore.remote import blocks, retrying
from featstore.remote import client as listings
from featstore.remote.cache import Cache, size_of
from service_support import cached_blocks
from support import CHUNK_ROWS, FORMS, PART_ROWS

WORDS = len(FORMS)
BLOCKS = [(start, min(start + PART_ROWS, WORDS)) for start in range(0, WORDS, PART_ROWS)]


@pytest.fixture
def format():
    return "hdf5"


@pytest.fixture
def remote(service):
    return featstore.open(service.url).features()


def cached_bytes():
    return sum(map(size_of, Path("cache").glob("*/*/*/")))


def test_a_slice_fetches_only_its_blocks_and_nothing_twice(service, remote, features):
    remote.select(upos="NOUN").layer(1), remote.words
    assert service.rows_asked == []
    remote.layer(1)[[PART_ROWS + 1, PART_ROWS + 9]].compute()
    assert service.rows_asked == [(1, *BLOCKS[1])]
    with ThreadPoolExecutor(6) as pool:
        scans = list(pool.map(lambda _: remote.layer(1).compute(), range(6)))
    np.testing.assert_array_equal(scans, [features.layer(1).compute()] * 6)
    assert service.rows_asked == [(1, *block) for block in BLOCKS]
    tables = [each for each in service.asked if "/tables/" in each]
    assert len(tables) == len(set(tables)) > 3


def test_a_scan_fetches_ahead(service, remote):
    def held_for_the_others(answer):
        answer.is_held = lambda: len(service.rows_asked) < blocks.AT_ONCE

    service.faults = [held_for_the_others]
    remote.layer(1).compute(scheduler="synchronous")
    assert service.waited_in_vain == 0
    assert service.rows_asked == [(1, *block) for block in BLOCKS]


def test_blocks_are_hdf5_files(remote):
    expected = remote.layer(2)[:PART_ROWS].compute()
    with h5py.File(*cached_blocks()) as file:
        np.testing.assert_array_equal(file["activations"][:], expected)


@pytest.mark.parametrize("damage", ["flip", "zero", "cut", "empty", "grow", "swap"])
def test_damaged_files_are_fetched_again(service, remote, features, damage):
    probes.run(features, layers=0)
    remote.layer(1).compute(), probes.results(service.url), probes.run(remote, layers=0)
    files = sorted(path for path in Path("cache").glob("*/*/**/*.*") if path.suffix != ".lock")
    held = [path.read_bytes() for path in files]
    for path, data, other in zip(files, held, held[-1:] + held, strict=False):
        at = len(data) - 80
        changed = {
            "flip": data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :],
            "zero": bytes(len(data)),
            "cut": data[:-7],
            "empty": b"",
            "grow": data + bytes(4),
            "swap": other,
        }
        path.write_bytes(changed[damage])
    listings.listing.cache_clear()  # As in a new process.
    again = featstore.open(service.url).features()
    np.testing.assert_array_equal(again.layer(1), features.layer(1))
    assert again.words.equals(features.words)
    assert probes.run(again, layers=0)["cached"].all()
    assert len(service.rows_asked) == 2 * len(BLOCKS)


def test_the_least_recently_used_blocks_make_room(service, remote, monkeypatch):
    def read(block):
        remote.layer(1)[block * PART_ROWS].compute()

    for block in (0, 1, 2):
        read(block)
        os.utime(
            cached_blocks()[0].with_name(f"{block * PART_ROWS}-{PART_ROWS}.h5"), (block, block)
        )
    limit = cached_bytes()
    monkeypatch.setenv("FEATSTORE_CACHE_SIZE", str(limit))
    read(0), read(3)
    kept = {int(path.name.split("-")[0]) // PART_ROWS for path in cached_blocks()}
    assert {0, 3} <= kept <= {0, 2, 3}
    for table in Path("cache").glob("*/*/files/*/words-*"):
        os.utime(table, (0, 0))
    for layer in range(3):
        remote.layer(layer).compute()
        assert cached_bytes() <= limit


def test_a_layer_larger_than_the_cache_is_not_fetched_many_times_over(
    service, remote, features, monkeypatch, caplog
):
    monkeypatch.setenv("FEATSTORE_CACHE_SIZE", "1kB")
    rows = np.arange(3, WORDS, PART_ROWS)
    np.testing.assert_array_equal(remote.layer(1)[rows], features.layer(1)[rows])
    assert sum(stop - start for _, start, stop in service.rows_asked) <= 2 * CHUNK_ROWS * len(rows)
    assert "larger than the cache" in caplog.text
    np.testing.assert_array_equal(remote.layer(1), features.layer(1))
    assert remote.words.equals(features.words)


def test_a_full_disk_stops_no_reading(service, remote, features, monkeypatch, caplog, command):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Cache, "_reserve", full)
    np.testing.assert_array_equal(remote.layer(1), features.layer(1))
    assert remote.words.equals(features.words)
    assert "is not cached" in caplog.text
    assert "cannot be kept" in command(f"cache fill --store {service.url}", code=1).stderr


def test_a_suspended_process_holds_no_other_up_for_ever(remote, features, monkeypatch):
    monkeypatch.setenv("FEATSTORE_TIMEOUT", "1")
    reader, cache = remote._entry.reader(1), Cache.here()
    with cache.claim(reader.block_path(cache, 0)), ThreadPoolExecutor() as pool:
        values = pool.submit(reader.read, range(3)).result()
    np.testing.assert_array_equal(values, features.layer(1)[:3])
    assert len(cached_blocks()) == 1


def test_a_service_that_is_back_is_asked_at_once(service, remote, build):
    service.stop()
    featstore.open(service.url).features()
    new = build(untrained=True, model_name="lm", overwrite=True).features
    service.start()
    np.testing.assert_array_equal(featstore.open(service.url).features().layer(1), new.layer(1))


def test_offline_work_does_not_wait_for_the_services_results(
    service, remote, store, features, monkeypatch, command
):
    probes.run(features, layers=[0, 1], control=True)
    store.add_labels("tiny", {"mark": ["x"] * WORDS})
    remote.layer(1).compute(), probes.results(service.url)
    (remote := featstore.open(service.url).features()).layer(1).compute()
    service.stop()
    monkeypatch.setattr(retrying, "_wait", (waits := []).append)
    assert not probes.run(remote, layers=1, control=True, seed=[0, 1])["cached"].any()
    assert len(waits) <= retrying.RETRIES
    assert set(remote.words["mark"]) == {"x"}
    assert "are left out (2)" in command(f"report --store {service.url}").stderr


SCANNING = """
import sys, numpy as np, featstore
local, remote = featstore.open().features(), featstore.open(sys.argv[1]).features()
print(flush=True)
for turn in range(int(sys.argv[2])):
    assert np.array_equal(remote.numpy(turn % 3)[0], local.numpy(turn % 3)[0])
"""


def scanner(url, turns):
    return subprocess.Popen(
        [sys.executable, "-c", SCANNING, url, str(turns)], stdout=subprocess.PIPE
    )


def test_processes_share_the_cache(service):
    for process in [scanner(service.url, 3) for _ in range(3)]:
        process.communicate()
        assert process.returncode == 0
    assert service.rows_asked == [(layer, *block) for layer in range(3) for block in BLOCKS]


def test_kills_eviction_and_clearing_give_no_wrong_value(service, command, monkeypatch):
    monkeypatch.setenv("FEATSTORE_CACHE_SIZE", "40kB")
    steady, moments = scanner(service.url, 10**6), random.Random(0)
    with steady:
        try:
            for _ in range(3):
                with scanner(service.url, 10**6) as victim:
                    victim.stdout.readline()
                    for _ in range(5):
                        with pytest.raises(subprocess.TimeoutExpired):
                            victim.wait(moments.random() / 5)
                        command("cache clear")
                    victim.kill()
            assert steady.poll() is None
        finally:
            steady.kill()
    with scanner(service.url, 3) as last:
        assert last.wait() == 0
    assert cached_bytes() <= 40_000


def test_with_the_service_down_what_is_cached_opens_and_probes(service, remote, features, command):
    remote.layer(1).compute()
    service.stop()
    listings.listing.cache_clear()
    offline = command(f"probe --layer 1 --json --store {service.url}")
    assert offline.stderr.count("Going on with the cache") == 1
    assert (
        json.loads(offline.stdout)[0]["accuracy"] == probes.run(features, layers=1)["accuracy"][0]
    )
    command(f"report --store {service.url}")
    with pytest.raises(StoreError, match="Layer 2 of lm on tiny is not wholly in the cache"):
        remote.layer(2).compute()
    assert "while" in command(f"cache fill --store {service.url}", code=1).stderr


def test_the_command_fills_shows_and_clears(service, features, command, monkeypatch):
    def cached(line="cache"):
        shown = json.loads(command(f"{line} --json").stdout)
        return [(row["layer"], row["cached_blocks"], row["blocks"]) for row in shown["layers"]]

    assert cached() == []
    probes.run(features, layers=0)
    fill, count = f"cache fill --store {service.url}", len(BLOCKS)
    assert cached(f"{fill} --layers 1-2") == [(1, count, count), (2, count, count)]
    assert f"{count} of {count}" in command(f"{fill} --layers 2").stdout
    assert len(service.rows_asked) == 2 * count
    assert "has no layer 7" in command(f"{fill} --layers 7", code=1).stderr
    assert "Only services" in command("cache fill", code=2).stderr
    with monkeypatch.context() as patch:
        patch.setenv("FEATSTORE_CACHE_SIZE", "1kB")
        assert "Choose fewer" in command(fill, code=1).stderr
    service.stop()
    command(f"probe --layer 2 --store {service.url}")
    command(f"compare --layer 2 --against layer=0 --store {service.url}")
    command("cache clear --model lm --layers 2")
    assert cached() == [(1, count, count)]
    Path("cache/mine.txt").write_text("Not featstore's.")
    assert json.loads(command("cache clear --json").stdout)["bytes"] == 0
    assert Path("cache/mine.txt").exists()
    assert len(list(Path("cache/results").glob("*/result.json"))) == 1
