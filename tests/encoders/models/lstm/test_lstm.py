import json
from itertools import count
from threading import Semaphore

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import encoders
from encoders.building.buffers import Buffers
from encoders.models.lstm import runners
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.network import load_stacks
from encoders.models.lstm.saved import LstmModel
from encoders.models.protocol import Activations, Capture, HookPoint
from featstore import InputError, NotFoundError
from featstore.compute.devices import resolve_device
from featstore.errors import OutOfMemoryError
from featstore.storage.writing.entries import EntryWriter
from support import PART_ROWS, SENTENCES, plain_layers

WORDS = st.sampled_from(["the", "dog", "sees", "zebra", "<unk>", "</s>"])


@pytest.mark.parametrize("runner", [runners.PrefixTreeRunner, runners.PaddedRunner])
@given(
    sentences=st.lists(st.lists(WORDS, min_size=1, max_size=9), min_size=1, max_size=12),
    layers=st.sets(st.integers(0, 2), min_size=1).map(sorted),
    budget=st.sampled_from([1, 7, 1000]),
)
def test_no_vector_depends_on_its_batch(model, monkeypatch, runner, sentences, layers, budget):
    monkeypatch.setattr(runners, "BATCH_NODES", budget)
    monkeypatch.setattr(runners, "BATCH_WORDS", budget)
    saved = read_model(model)
    (network,) = load_stacks(saved.shape, (model / "model.safetensors").read_bytes())
    batches = list(
        runner(network).run(
            [saved.vocabularies.source.number(s) for s in sentences], Capture.of(layers)
        )
    )
    words = np.concatenate([batch.rows for batch in batches])
    assert sorted(words) == list(range(sum(map(len, sentences))))
    expected = plain_layers(model, sentences)
    for layer in layers:
        vectors = np.concatenate([batch.vectors[HookPoint(layer)] for batch in batches])
        np.testing.assert_allclose(vectors, expected[layer][words], atol=1e-6)


def test_threads_hand_the_states_on(model, corpus, monkeypatch, threads):
    monkeypatch.setattr(runners, "BATCH_NODES", 1)
    features = encoders.build("store", model, corpus, dtype="float32", device="cpu").features
    for layer, expected in enumerate(plain_layers(model, SENTENCES)):
        np.testing.assert_allclose(features.layer(layer), expected, atol=1e-6)
    assert torch.get_num_threads() == threads


def test_a_failure_in_one_thread_ends_the_other(model, corpus, monkeypatch, threads):
    calls, scan = count(), runners._Block.scan

    def failing(*given):
        if next(calls) == 3:
            raise MemoryError
        return scan(*given)

    monkeypatch.setattr(runners, "BATCH_NODES", 1)
    monkeypatch.setattr(runners._Block, "scan", failing)
    with pytest.raises(OutOfMemoryError):
        encoders.build("store", model, corpus, device="cpu")


def test_a_slow_write_holds_up_no_encoding_and_keeps_its_values(build, model, monkeypatch):
    encoded, encode, write = Semaphore(0), LstmModel.run, EntryWriter.write

    def noting(*given):
        yield from encode(*given)
        encoded.release()

    def after_the_next_part(entry, part, *rest):
        is_last = entry.rows_of(part).stop == sum(map(len, SENTENCES))
        for _ in range((part == 0) + (not is_last)):
            assert encoded.acquire(timeout=60)
        write(entry, part, *rest)

    monkeypatch.setattr(LstmModel, "run", noting)
    monkeypatch.setattr(EntryWriter, "write", after_the_next_part)
    features = build(dtype="float32").features
    assert len(features) > 2 * PART_ROWS
    np.testing.assert_allclose(features.layer(2), plain_layers(model, SENTENCES)[2], atol=1e-6)


def test_encoding_stops_at_the_deepest_layer_asked_for(model, corpus, monkeypatch):
    ran, scan = set(), runners._Block.scan
    monkeypatch.setattr(runners._Block, "scan", lambda b, *rest: ran.add(b) or scan(b, *rest))
    encoders.build("store", model, corpus, layers=[1], device="cpu")
    assert len(ran) == 1


def test_the_fast_cast_gives_numpys_bits():
    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
    ties = (bits & np.uint32(0xFFFFE000)) | np.uint32(0x1000)
    values = np.concatenate([bits, ties]).view(np.float32)
    values = values[np.abs(values) <= 65_504]
    assert Buffers(None).to_float16(values).tobytes() == values.astype(np.float16).tobytes()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda b: Activations(b.rows[1:], {n: v[1:] for n, v in b.vectors.items()}),
            "0 rows instead",
        ),
        (lambda b: Activations(b.rows, {n: v[:1] for n, v in b.vectors.items()}), "gave shape"),
    ],
)
def test_an_encoder_that_loses_a_word_stores_nothing(model, corpus, monkeypatch, spoil, message):
    encode = LstmModel.run
    monkeypatch.setattr(LstmModel, "run", lambda *given: map(spoil, encode(*given)))
    with pytest.raises(InputError, match=message):
        encoders.build("store", model, corpus)
    assert not list(corpus.parent.glob("store/features/*"))


def test_a_build_leaves_torchs_random_state_alone(model, corpus):
    state = torch.get_rng_state()
    encoders.build("store", model, corpus)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["config.json", "vocabulary.json", "model.safetensors"])
def test_a_model_file_that_is_cut_short_is_named(model, corpus, name):
    (model / name).write_bytes((model / name).read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        encoders.build("store", model, corpus)


def test_a_model_of_a_newer_version_is_refused(model, corpus):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"version": 4}))
    with pytest.raises(InputError, match=r"version 4.*Upgrade"):
        encoders.build("store", model, corpus)


def test_a_mistyped_model_lists_its_neighbours(model, corpus):
    with pytest.raises(NotFoundError, match="Nearby: lm"):
        encoders.build("store", "ml", corpus)


def test_auto_picks_cuda_where_there_is_one():
    assert [resolve_device("auto", gpus) for gpus in (0, 2)] == ["cpu", "cuda"]
    with pytest.raises(InputError, match="finds 2 CUDA devices"):
        resolve_device("cuda:2", 2)


@pytest.mark.cuda
def test_cuda_trains_and_builds_what_the_plain_model_gives(corpus):
    model = encoders.train(corpus, "gpu", depth=2, width=16, epochs=2, device="cuda").path
    features = encoders.build("store", model, corpus, dtype="float32", device="cuda").features
    expected = plain_layers(model, SENTENCES)[2]
    np.testing.assert_allclose(features.layer(2).compute(), expected, atol=1e-5)
