"""Downloads, against a small hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

import encoders
import featstore
from featstore import ConflictError, InputError, NotFoundError
from support import SENTENCES
from transformer_support import Plain, assert_rows, save_tiny

WORDS = SENTENCES[:4]
OLD, NEW = "1" * 40, "2" * 40
COMMITS = {"main": NEW, "step5": OLD, OLD: OLD, NEW: NEW}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        self.wfile.write(self.answer())

    def answer(self):
        path = self.path.partition("?")[0].removeprefix("/api/models").strip("/")
        _, name, kind, revision, *file = [*path.split("/"), "", "", ""][:5]
        status, headers, body = 200, {}, b""
        if name != "tiny":
            status, code = (403, "GatedRepo") if name == "gated" else (401, "RepoNotFound")
            headers = {"X-Error-Code": code}
        elif revision not in COMMITS:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif kind == "revision":
            files = [
                {"rfilename": p.name} for p in (self.server.root / COMMITS[revision]).iterdir()
            ]
            body = json.dumps(
                {"id": "lab/tiny", "sha": COMMITS[revision], "siblings": files}
            ).encode()
        else:
            body = (self.server.root / COMMITS[revision] / file[0]).read_bytes()
            headers = {"X-Repo-Commit": COMMITS[revision], "ETag": hashlib.sha256(body).hexdigest()}
            self.server.asked.add(file[0])
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.asked = tmp_path / "hub", set()
    for seed, commit in enumerate((OLD, NEW)):
        folder = save_tiny(server.root / commit, seed=seed)
        for unwanted in ("pytorch_model.bin", "tf_model.h5", "modeling.py"):
            (folder / unwanted).write_text("never read")
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    unplug(server)


def unplug(server):
    server.shutdown()
    server.server_close()


def test_a_revision_is_pinned_and_its_commit_recorded(hub):
    built = encoders.build("store", "lab/tiny", WORDS, revision="step5", dtype="float32")
    assert_rows(built.features, Plain.load(hub.root / OLD).rows(WORDS))
    encoder = featstore.open("store").info("tiny")["description"]["encoder"]
    assert (encoder["name"], encoder["revision"], encoder["commit"]) == ("lab/tiny", "step5", OLD)
    assert hub.asked == {
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    same = encoders.build("store", "lab/tiny", WORDS, revision=OLD, dtype="float32")
    assert same.encoded_sentences == 0
    with pytest.raises(ConflictError, match="changed: weights"):
        encoders.build("store", "lab/tiny", WORDS, dtype="float32")


def test_untrained_downloads_no_weights(hub):
    assert encoders.build("store", "lab/tiny", WORDS, untrained=True).model == "tiny-untrained"
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize(
    ("name", "revision", "error", "message"),
    [
        ("lab/tinny", None, NotFoundError, "Hub shows no model of that name"),
        ("lab/tiny", "v9", NotFoundError, "no revision 'v9' of lab/tiny"),
        ("lab/gated", None, InputError, "is gated"),
    ],
)
def test_what_the_hub_lacks_is_named(hub, name, revision, error, message):
    with pytest.raises(error, match=message):
        encoders.build("store", name, WORDS, revision=revision)


def test_without_a_network_the_cache_serves_or_the_error_says_so(hub, monkeypatch, caplog):
    monkeypatch.setattr("time.sleep", lambda _: None)
    encoders.build("store", "lab/tiny", WORDS)
    encoders.build("store", "lab/tiny", WORDS, revision="step5", untrained=True)
    unplug(hub)
    assert encoders.build("store", "lab/tiny", WORDS).encoded_sentences == 0
    assert encoders.build("other", "lab/tiny", WORDS).encoded_sentences == len(WORDS)
    assert "Using the cached lab/tiny" in caplog.text
    for name, revision in [("lab/other", None), ("lab/tiny", "step5")]:
        with pytest.raises(NotFoundError, match="Hub cannot be reached"):
            encoders.build("third", name, WORDS, revision=revision)
