import gc
import os
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import constants, hf_hub_download
from hypothesis import HealthCheck, settings

import cli
import encoders
import featstore
from bucket_support import BUCKET, NO_OTHER_SETTINGS, WRITER, Relay, endpoint_in, seaweed
from encoders.models.lstm.saved import LstmModel
from encoders.models.token_model import TokenModel
from featstore.remote import retrying
from featstore.storage.hdf5 import Hdf5Backend
from featstore.storage.writing import layers as layer_writing
from featstore.storage.zarr import ZarrBackend
from service_support import Service
from support import CHUNK_ROWS, DEPTH, PART_ROWS, SPLITS, WIDTH, needs, write_corpus
from transformer_support import TINY, save_tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

OFFLINE = constants.HF_HUB_OFFLINE


def pytest_collection_modifyitems(items):
    # The longest go first, or one worker would end on them while the other waits.
    longest = ("test_the_examples_run", "test_a_study_")
    items.sort(key=lambda item: not item.name.startswith(longest))
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that torch and transformers have defined.


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith(("FEATSTORE_", "AWS_"))]:
        monkeypatch.delenv(variable)
    for name, value in NO_OTHER_SETTINGS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FEATSTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def download(request, monkeypatch):
    """Lets a test reach the Hub, and skips it if a model cannot be had."""
    assert request.node.get_closest_marker("hub"), "make test must pass without the network."
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", OFFLINE)

    def available(name):
        try:
            hf_hub_download(name, "config.json")
        except OSError:
            pytest.skip(f"needs {name} from the Hugging Face Hub")
        return name

    return available


@pytest.fixture
def small_parts(monkeypatch):
    """So that a few hundred words make several parts of several chunks."""
    monkeypatch.setattr(layer_writing, "PART_ROWS", (PART_ROWS, PART_ROWS))
    monkeypatch.setattr(layer_writing, "CHUNK_BYTES", CHUNK_ROWS * WIDTH * 2)


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    """torch's. Two of them make a thread pool."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture(params=["hdf5", "zarr"])
def format(request):
    return request.param


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    text = write_corpus(folder / "text", SPLITS)
    encoders.train(text, folder / "lm", depth=DEPTH, width=WIDTH, epochs=2, device="cpu")
    return folder / "lm"


@pytest.fixture
def model(_trained, tmp_path):
    return shutil.copytree(_trained, tmp_path / "lm")


@pytest.fixture
def bert(tmp_path):
    return save_tiny(tmp_path / "bert")


@pytest.fixture(params=TINY)
def tiny(request, tmp_path):
    """A saved transformer of each kind: encoder, decoder and encoder-decoder."""
    return save_tiny(tmp_path / request.param, request.param)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "tiny", SPLITS)


@pytest.fixture
def build(model, corpus, format, small_parts, tmp_path):
    """Builds lm on tiny into ./store. Any argument can be replaced."""
    usual = {"store": tmp_path / "store", "model": model, "corpus": corpus, "format": format}
    return lambda **changes: encoders.build(**(usual | changes))


@pytest.fixture
def store(build):
    build()
    return featstore.open("store")


@pytest.fixture
def features(store):
    return store.features("lm", "tiny")


@pytest.fixture
def _quick_retries(monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(retrying, "_reached", set())
    monkeypatch.setattr(retrying, "_down", {})


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The endpoint of an S3 server. .ci/run has started one, since that takes a while."""
    if started := os.environ.get("TEST_S3_FOLDER"):
        yield endpoint_in(Path(started))
        return
    with seaweed(needs("weed"), tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3, monkeypatch, _quick_retries):
    """The address for a new store, with the AWS settings that reach it."""
    for name, value in (WRITER | {"AWS_ENDPOINT_URL": s3}).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid4().hex}/my-store"


@pytest.fixture
def relay(s3):
    with Relay(s3) as relay:
        yield relay


@pytest.fixture
def serve(_quick_retries):
    """Serves a store on loopback until the test ends."""
    with ExitStack() as stack:
        yield lambda store="store", **settings: stack.enter_context(Service(store, **settings))


@pytest.fixture
def service(store, serve):
    return serve()


@pytest.fixture
def chunks_read(monkeypatch):
    """Gains (layer, part, chunk) for each chunk that h5py or zarr is asked for."""
    seen = []

    def counting(original):
        @contextmanager
        def open_part(self, part):
            layer, step = int(self.public_path.parents[1].name), self._generation.chunk_rows

            def read(start, values):
                stop = start + len(values)
                seen.extend((layer, part, n) for n in range(start // step, -(-stop // step)))
                return read_rows(start, values)

            with original(self, part) as read_rows:
                yield read

        return open_part

    for backend in (Hdf5Backend, ZarrBackend):
        monkeypatch.setattr(backend, "open_part", counting(backend.open_part))
    return seen


@pytest.fixture
def encoder_calls(monkeypatch):
    """Counts loads, and lists the layers asked for by each call. Fails call number `fail_at`."""
    calls = SimpleNamespace(loads=0, layers=[], fail_at=None)
    load, encode = LstmModel.load, LstmModel.run

    def counted_load(self, corpus):
        calls.loads += 1
        load(self, corpus)

    def counted_encode(self, batch, capture):
        if calls.fail_at == len(calls.layers):
            calls.fail_at = None
            raise KeyboardInterrupt
        calls.layers.append(list(capture.layers))
        return encode(self, batch, capture)

    monkeypatch.setattr(LstmModel, "load", counted_load)
    monkeypatch.setattr(LstmModel, "run", counted_encode)
    return calls


@pytest.fixture
def block_calls(monkeypatch):
    """Gains (weights, sentences) for each transformer block that runs on the corpus."""
    calls, run = [], TokenModel.run
    monkeypatch.setattr("encoders.models.packing._LEAST_TREES", 10**9)  # A line for each sentence.

    def note(module, inputs, _):
        if type(module).__name__ in ("BertLayer", "GPT2Block", "T5Block"):
            calls.append((next(module.parameters()), len(inputs[0])))

    def watched(*given):
        with torch.nn.modules.module.register_module_forward_hook(note):
            yield from run(*given)

    monkeypatch.setattr(TokenModel, "run", watched)
    return calls


@pytest.fixture
def command():
    """Runs `featstore <line>` in this process, and checks its exit code."""

    def run(line, code=0):
        result = CliRunner().invoke(cli.main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
