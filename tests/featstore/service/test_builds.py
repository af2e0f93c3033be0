"""Builds on request: who may ask, what is sent, and what a request can never do."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import urllib3

import encoders
import featstore
from bucket_support import free_ports
from cluster_support import Processes
from encoders.building import build, requested
from encoders.building.plan import with_source
from encoders.building.requests import AllowedBuilds, settings_of
from encoders.spec import BuildSpec
from featstore import ConflictError, InputError, SettingError, StoreError
from featstore.corpus.upload import read_header, write_upload
from featstore.fingerprints import file_fingerprint
from featstore.service.limits import Limits
from featstore.store import layout_of
from service_support import served_by_command
from support import SCRIPT, SPLITS, contents, needs, write_corpus
from text_support import TEMPLATE, jsonl, save_reader, statements

READS, WRITES = "a-token-that-only-reads", "a-token-that-also-writes"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /featstore/ {{ proxy_pass {behind}/; client_max_body_size 0; }}
        location /small/ {{ proxy_pass {behind}/; client_max_body_size 1k; }}
    }}
}}
"""


def allowing(model, **limits):
    store = str(featstore.open(create=True).path)
    return AllowedBuilds.of(store, [str(model)], Limits(**{"min_free": 0} | limits))


def upload(corpus, path="upload", raw=(), **settings):
    spec, source = with_source(BuildSpec.parse(corpus=corpus, **{"model": "lm"} | settings))
    with (path := Path(path)).open("wb") as file:
        write_upload(source, settings_of(spec) | dict(raw), file, lambda *_: None)
    return path


def put(service, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    route = f"/v1/builds/{file_fingerprint(path)}"
    return service.get(route, "PUT", headers, body=path.read_bytes())


def run_here(builds, path):
    """As the service's program does, but without a process and workers."""
    return requested.build_upload(builds, path, None)


def until(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("It never came about.")


def assert_same(found, expected):
    assert found._entry.id == expected._entry.id
    pd.testing.assert_frame_equal(found.table, expected.table)
    for layer in expected.layers:
        np.testing.assert_array_equal(found.layer(layer), expected.layer(layer))


@contextmanager
def nginx(behind):
    (port,), folder = free_ports(1), Path.cwd()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, behind=behind))
    line = [needs("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with subprocess.Popen(line) as process:
        try:
            url, retries = f"http://127.0.0.1:{port}", urllib3.Retry(50, backoff_factor=0.01)
            with urllib3.PoolManager() as pool:
                pool.request("GET", url, retries=retries)
            yield url
        finally:
            process.kill()


def test_a_client_behind_a_proxy_gets_what_a_local_build_gives(
    model, corpus, serve, command, monkeypatch
):
    service = serve(builds=allowing(model), token=READS, write_token=WRITES)
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
    with nginx(service.url) as proxy:
        url, small = f"{proxy}/featstore", f"{proxy}/small"
        line = "build --model lm --corpus tiny --layers 1-2 --meta step=3 --store"
        monkeypatch.setenv("FEATSTORE_TOKEN", f"{url}/?token={READS} {small}/?token={WRITES}")
        assert "may only read" in command(f"{line} {url}", code=1).stderr
        assert "client_max_body_size" in command(f"{line} {small}", code=1).stderr
        monkeypatch.setenv("FEATSTORE_TOKEN", f"{url}/?token={WRITES}")
        put(service, upload("tiny", layers="1-2", meta={"step": 3}, model_name="lm"), WRITES)
        there = command(f"{line} {url} --json")
        again = encoders.build(url, "lm", "tiny", layers="1-2", meta={"step": 3}, model_name="lm")
        assert_same(again.features, encoders.build("local", model, corpus, layers="1-2").features)
        assert [
            job["state"] for job in json.loads(command(f"jobs --json --store {url}").stdout)
        ] == [
            "done"  # All three were one job.
        ]
    here = command(f"{line} fresh --json")
    assert json.loads(there.stdout) | {"seconds": 0} == json.loads(here.stdout) | {"seconds": 0}
    assert there.stderr == here.stderr
    assert again.encoded_sentences == 0


def test_a_build_outlasts_its_client_a_cancel_and_its_service(model, tmp_path, command):
    Path("long.txt").write_text("".join(f"the dog {n} walks by a bank\n" for n in range(10_000)))
    local = encoders.build("local", model, "long.txt", layers=1)
    (port,), layout = free_ports(1), layout_of("store")
    flags = ["--port", port, "--allow-model", model, "--min-free", 0, "--scheduler"]
    url = f"http://127.0.0.1:{port}"
    line = [SCRIPT, "build", "--model", "lm", "--corpus", "long.txt", "--layers", "1"]
    ask = partial(subprocess.Popen, [*line, "--store", url, "--json"], stdout=subprocess.PIPE)

    def job():
        return next(iter(json.loads(command(f"jobs --json --store {url}").stdout)), {})

    with Processes(tmp_path) as dask:
        dask.start().add_worker()
        last_part = layout.part_lock(local.features._entry.id, 2)
        with served_by_command(*flags, dask.file) as (process, _), last_part:
            with ask() as client:
                until(lambda: len(list(Path("store").rglob("part-*.json"))) == 2)
                client.kill()
            assert until(lambda: job()["progress"])["total"] == 70_000
            assert "Encoding" in command(f"jobs --store {url}").stdout
            command(f"jobs --store {url} --cancel {job()['id'][:6]}")
            assert job()["state"] == "cancelled"
            client = ask()
            until(lambda: job()["state"] == "running")
            process.send_signal(signal.SIGKILL)
            until(lambda: not list(Path("store").rglob("run")))
        with served_by_command(*flags, dask.file), client:
            said = json.loads(client.communicate()[0])
    assert 0 < said["encoded_sentences"] < 1000
    assert_same(featstore.open().features(), local.features)


@pytest.mark.parametrize(
    "given",
    [
        {"corpus": "tiny", "input": "text"},
        {"corpus": "pets.csv", "template": "So {statement}", "span": "animal"},
        {"corpus": "pets.csv", "text_column": "statement,animal", "rows": "token"},
        {"corpus": "chats.jsonl", "chat": True, "system": "Be kind.", "role": "assistant"},
        {"corpus": statements(), "site": "mlp,heads", "rows": "text", "dtype": "float32"},
        {"corpus": [f"text {n}" for n in range(20)]},
    ],
    ids=["treebank", "spans", "pairs", "chats", "frame", "strings"],
)
def test_any_corpus_arrives_as_it_was_read(given, corpus):
    statements().to_csv("pets.csv", index=False)
    turns = [[("user", f"is {n} a dog?"), ("assistant", "no")] for n in range(20)]
    chats = [{"messages": [{"role": r, "content": c} for r, c in each]} for each in turns]
    jsonl("chats.jsonl", chats)
    model = save_reader("lm", "gpt2", TEMPLATE)
    found, local = (
        run_here(allowing(model), upload(**given)),
        encoders.build("local", model, **given),
    )
    assert_same(found.features, local.features)
    records = [vars(each.features._entry.corpus.record) for each in (found, local)]
    assert records[0] | {"source_id": ""} == records[1] | {"source_id": ""}


def test_it_is_off_without_a_model_and_reading_is_no_right_to_ask(model, corpus, serve, command):
    builds, sent = allowing(model), upload("tiny")
    assert put(serve(), sent).status == 405
    service = serve(builds=builds, token=READS)
    page = service.get(f"/?token={READS}", redirect=False).headers["location"]
    route = f"v1/builds/{file_fingerprint(sent)}"
    for token in (READS, page.split("/")[1]):
        headers = {"Authorization": f"Bearer {token}"}
        assert {service.get(f"/{route}", m, headers).status for m in ("GET", "PUT", "DELETE")} == {
            403
        }
    assert service.get(f"/{page}{route}", "PUT", {"Authorization": ""}).status in (403, 405)
    assert put(service, sent, "wrong").status == 401
    assert service.get("/v1/builds").json()["jobs"] == []
    Path("token").write_text(READS)
    same = "serve --token-file token --write-token-file token"
    assert "need --allow-model" in command(same, code=2).stderr
    assert "another token" in command(f"{same} --allow-model lm", code=2).stderr


@pytest.mark.parametrize(
    "setting",
    [
        *(
            {name: "lm"}
            for name in ("tokenizer", "revision", "source", "train", "corpus", "labels")
        ),
        *({"model": name} for name in ("./lm", "../lm", "gpt2", ["lm"], None)),
        *({"trust_remote_code": True}, {"overwrite": True}, {"device": "cpu"}, {"meta": [1]}),
    ],
    ids=str,
)
def test_a_request_names_no_path_model_revision_or_code(model, corpus, serve, setting):
    service = serve(builds=allowing(model))
    assert put(service, upload("tiny", raw=setting)).status == 422
    assert service.get("/v1/builds").json()["jobs"] == []


def test_the_client_says_so_before_it_sends_anything(model, corpus, serve):
    service = serve(builds=allowing(model, max_words=50))
    with pytest.raises(featstore.NotFoundError, match="Choose --model from: lm"):
        encoders.build(service.url, str(model), corpus)
    with pytest.raises(SettingError, match="cannot replace an entry"):
        encoders.build(service.url, "lm", corpus, overwrite=True)
    with pytest.raises(InputError, match="up to 50 words"):
        encoders.build(service.url, "lm", corpus)
    assert set(service.asked) == {"/v1/builds?"}


def test_the_service_keeps_its_limits_whatever_the_client(model, corpus, serve, monkeypatch):
    sent = upload("tiny")
    for limit, flag in (({"max_words": 50}, "--max-words"), ({"max_upload": 999}, "--max-upload")):
        answer = put(serve(builds=allowing(model, **limit)), sent)
        assert (answer.status, flag in answer.json()["detail"]) == (413, True)
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    monkeypatch.setattr(AllowedBuilds, "command", lambda *_: waiting)
    service = serve(builds=allowing(model, max_queue=2, max_upload=100_000))
    assert put(service, upload("tiny", "long", template="{text}" + 9000 * "x")).status == 413
    sent = [upload("tiny", f"upload{layer}", layers=layer) for layer in range(3)]
    assert [put(service, each).status for each in (*sent, sent[0])] == [200, 200, 409, 200]
    assert service.get(f"/v1/builds/{file_fingerprint(sent[1])}").json()["ahead"] == 1
    service.get(f"/v1/builds/{file_fingerprint(sent[1])}", "DELETE")
    assert put(service, sent[2]).status == 200
    for limit in ("max_disk", "min_free"):
        with pytest.raises(StoreError, match=limit.replace("_", "-")):
            run_here(allowing(model, **{limit: 10**15 if limit == "min_free" else 999}), sent[0])
    assert featstore.open().catalog().empty


def test_an_error_reaches_the_client_without_the_services_paths(model, corpus, serve):
    service = serve(builds=allowing(model))
    (model / "config.json").write_text("{")
    with pytest.raises(featstore.FeatstoreError, match=r"lm/config\.json") as raised:
        encoders.build(service.url, "lm", corpus)
    assert str(Path.cwd()) not in str(raised.value)
    assert service.get("/v1/builds").json()["jobs"][0]["state"] == "failed"


def test_a_request_changes_nothing_that_is_stored(model, corpus):
    builds = allowing(model)
    encoders.build("store", model, corpus, meta={"step": 1})
    before, (first, *rest) = contents(Path("store")), SPLITS["train"]
    write_corpus(Path("tags/tiny"), SPLITS | {"train": [[(w, "X") for w, _ in first], *rest]})
    moved = {"train": SPLITS["train"][:-1], "dev": SPLITS["train"][-1:] + SPLITS["dev"]}
    write_corpus(Path("splits/tiny"), SPLITS | moved)
    for given, said in [
        ({"corpus": "tags/tiny", "model_name": "mine"}, "other Number, upos"),
        ({"corpus": "splits/tiny"}, "other splits"),
        ({"corpus": "tiny", "meta": {"step": 2}}, "--meta step"),
        ({"corpus": "tiny", "format": "zarr"}, "--format"),
        ({"corpus": "tiny", "dtype": "float32"}, "made differently"),
    ]:
        with pytest.raises(ConflictError, match=said):
            run_here(builds, upload(**given))
    assert contents(Path("store")) == before


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"upos"', b'"form"'),
        (b'{"forms"', b'{"sorts"'),
        (b'["', b'[ 1,"'),
        (b'"words":', b'"words":0,"x":'),
    ],
)
def test_a_malformed_upload_stores_nothing(model, corpus, old, new):
    (path := upload("tiny")).write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match="not a corpus as this featstore sends it"):
        run_here(allowing(model), path)
    assert featstore.open().catalog().empty


def test_labels_that_the_owner_stores_meanwhile_are_not_replaced(model, corpus, monkeypatch):
    (first, *rest), encode = SPLITS["train"], build.encode_missing
    write_corpus(Path("mended/tiny"), SPLITS | {"train": [[(w, "X") for w, _ in first], *rest]})

    def overtaken(*given):
        monkeypatch.setattr(build, "encode_missing", encode)
        encoders.build("store", model, "mended/tiny", model_name="owner", dtype="float32")
        return encode(*given)

    monkeypatch.setattr(build, "encode_missing", overtaken)
    with pytest.raises(ConflictError, match="cannot replace those"):
        run_here(allowing(model), upload("tiny"))
    assert featstore.open().features("owner").words["upos"][0] == "X"


def test_two_allowed_models_cannot_share_a_name_nor_take_each_others(model, bert, corpus):
    with pytest.raises(SettingError, match="would be named lm"):
        AllowedBuilds.of("store", [str(model), "someone/lm"], Limits())
    builds = AllowedBuilds.of("store", [str(model), str(bert)], Limits())
    with pytest.raises(SettingError, match="another model's name"):
        builds.check(read_header(upload("tiny", model_name="bert")))
