"""Who may ask, and what a client believes."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import urllib3

import featstore
from featstore import SettingError, StoreError
from featstore.storage.records import crc32c
from service_support import served_by_command
from support import SCRIPT

TOKEN = "a-token-for-these-tests-only"


@pytest.fixture
def format():
    return "hdf5"


def test_loopback_answers_only_under_its_own_names(service):
    hosts = {"localhost:1": 200, "127.0.0.1": 200, "[::1]:8750": 200, "example.org": 400}
    hosts |= {"localhost.example.org": 400, "127.0.0.1.example.org": 400, "a@localhost": 400}
    assert {h: service.get("/v1/catalog", headers={"Host": h}).status for h in hosts} == hosts


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "''", "lab.example.org"])
def test_any_other_host_needs_a_token(store, command, host):
    assert "needs a token" in command(f"serve --host {host}", code=2).stderr


def test_a_token_guards_every_route_but_health(store, serve):
    service = serve(token=TOKEN, on_loopback=False)
    routes = ["/", "/page.js", "/v1/catalog", "/v1/names", "/v1/openapi.json", "/nothing"]
    for given in ("", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN, "Basic ?", "Bearer é"):
        assert {service.get(r, headers={"Authorization": given}).status for r in routes} == {401}
    assert service.get("/v1/health").status == 200
    for headers in (
        {"Authorization": f"Bearer {TOKEN}"},
        urllib3.make_headers(basic_auth=f":{TOKEN}"),
    ):
        assert service.get("/v1/catalog", headers=headers | {"Host": "lab"}).status == 200


def test_the_command_takes_a_token_and_shows_it_nowhere(store, command, monkeypatch):
    Path("token").write_text(f"{TOKEN}\r\n", "utf-16")
    flags = ("--port", 0, "--token-file", "token")
    with served_by_command(*flags, stderr=subprocess.PIPE) as (process, url):
        monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
        said = command(f"ls --store {url}", code=1).output
        monkeypatch.setenv("FEATSTORE_TOKEN", f"{TOKEN}!")
        said += command(f"ls --store {url}", code=1).output
        assert "needs a token" in said
        assert "refuses this token" in said
        monkeypatch.delenv("FEATSTORE_TOKEN")
        monkeypatch.setenv("FEATSTORE_TOKEN_FILE", "token")
        said += command(f"probe --layer 1 --store {url}").output
        said += command(f"serve --port {url.rpartition(':')[2]}", code=1).output
        assert "Choose another --host or --port" in said
        said += command(f"ls --store {url.replace('//', f'//me:{TOKEN}@')}", code=2).output
        process.send_signal(signal.SIGINT)
        said += "".join(process.communicate())
        assert process.returncode == 0
    assert TOKEN not in said
    assert not any(TOKEN.encode() in f.read_bytes() for f in Path("cache").rglob("*.json"))


def test_by_default_only_the_owner_can_read(store, command, monkeypatch):
    line = [SCRIPT, "serve", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, page, file = (process.stdout.readline().split()[-1] for _ in range(3))
            assert urllib3.request("GET", f"{url}/v1/catalog").status == 401
            assert urllib3.request("GET", f"{url}/?token=wrong").status == 401
            assert urllib3.request("GET", f"{url}/page/{'0' * 32}/").status == 401
            assert "tiny" in urllib3.request("GET", page).data.decode()
            assert {Path(each).stat().st_mode & 0o077 for each in (file, Path(file).parent)} == {0}
            command(f"ls --store {url}")
            command(f"ls --store {url.replace('127.0.0.1', 'localhost')}")
            monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
            assert "needs a token" in command(f"ls --store {url}", code=1).output
            monkeypatch.setenv("FEATSTORE_TOKEN", f"http://127.0.0.1:1/?token=other {page}")
            command(f"ls --store {url}")
        finally:
            process.send_signal(signal.SIGINT)
    assert not Path(file).exists()


@pytest.mark.parametrize("bound_by", ["nothing", "its address", "the usual store"])
def test_another_service_learns_nothing_that_opens_ours(store, serve, monkeypatch, bound_by):
    ours, other = serve(token=TOKEN), serve(token="the-token-of-another-lab")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
    written = f"{ours.url}/?token={TOKEN}" if bound_by == "its address" else TOKEN
    monkeypatch.setenv("FEATSTORE_TOKEN", written)
    monkeypatch.setenv("FEATSTORE_STORE", ours.url if bound_by == "the usual store" else "store")
    assert len(featstore.open(ours.url).catalog()) == 3
    with pytest.raises(StoreError, match=r"/\?token=TOKEN"):
        featstore.open(other.url)
    (seen,) = other.authorizations
    assert TOKEN not in seen
    for host in (ours.url, other.url):
        headers = {"Authorization": seen, "Host": host.removeprefix("http://")}
        assert ours.get("/v1/catalog", headers=headers).status == 401
    forged = seen.replace(str(other.port), str(ours.port), 1)
    assert ours.get("/v1/catalog", headers={"Authorization": forged}).status == 401


def test_a_redirect_is_not_followed(service):
    def redirect(answer):
        answer.status, answer.headers["location"] = 302, f"{service.url}/elsewhere"

    service.faults, service.faulty = [redirect], "/names"
    with pytest.raises(StoreError, match="redirects to"):
        featstore.open(service.url)
    assert len(service.asked) == 1


def listing_with(change):
    def fault(answer):
        listing = json.loads(answer.body)
        change(listing)
        answer.replace_body(json.dumps(listing).encode())
        answer.headers["x-checksum-crc32c"] = f"{crc32c(answer.body):08x}"

    return fault


@pytest.mark.parametrize(
    ("kind", "keys", "value"),
    [
        ("entries", "entry id", "../../outside"),
        ("entries", "entry layers 1 checksum", "/../../../../../outside"),
        ("entries", "entry layers 1 generation id", "../../../../outside"),
        ("entries", "entry layers 1 generation dtype", "object"),
        ("entries", "entry layers 1 generation width", 2**40),
        ("entries", "entry layers 1 generation chunk_rows", 0),
        ("entries", "entry layers 1 generation rows", 5),
        ("entries", "model", None),
        ("corpora", "labels upos", "../../../../outside"),
        ("corpora", "splits", [1]),
        ("features", "vocabulary_table", "../outside"),
    ],
)
def test_names_from_a_service_are_not_trusted(service, kind, keys, value):
    def change(listing):
        (record,) = (each for path, each in listing["records"].items() if f"{kind}/" in path)
        *above, last = keys.split()
        for key in above:
            record = record[key]
        record[last] = value

    service.faults, service.faulty = [listing_with(change)], "/names"
    before = set(os.listdir())  # noqa: PTH208
    with pytest.raises(StoreError, match="is damaged"):
        featstore.open(service.url).features().column("vocabulary_id")
    assert set(os.listdir()) - before == {"cache"}  # noqa: PTH208
    assert not list(Path().rglob("outside*"))


def test_a_path_from_a_service_never_becomes_a_file(service, features):
    paths = {"../../outside.json": {}, "results/../../outside/result.json": {}, "results/": None}
    service.faults = [listing_with(lambda listing: listing["records"].update(paths))] * 2
    service.faulty = "/v1/"
    assert featstore.open(service.url).info()["words"] == len(features)
    assert not list(Path().rglob("outside*"))


def test_a_newer_service_or_another_program_is_named(service):
    service.faults, service.faulty = [listing_with(lambda each: each.update(version=99))], "/names"
    with pytest.raises(StoreError, match="Upgrade featstore"):
        featstore.open(service.url)
    with pytest.raises(StoreError, match="is not featstore serve"):
        featstore.open(f"{service.url}/other")
    with pytest.raises(SettingError, match="http://host:8750"):
        featstore.open("http://:80")
