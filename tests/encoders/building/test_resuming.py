import errno
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import featstore
from featstore import ConflictError, NotFoundError
from featstore.storage.parts import Parts
from support import FORMS, PART_ROWS, SENTENCES, change_embedding, plain_layers

PARTS = -(-len(FORMS) // PART_ROWS)


def test_a_stopped_build_encodes_only_the_parts_that_it_lacks(build, encoder_calls):
    encoder_calls.fail_at = 2
    with pytest.raises(KeyboardInterrupt):
        build()
    assert not featstore.open().catalog()["finished"].any()
    resumed = build().features.layer(2).compute()
    assert len(encoder_calls.layers) == PARTS
    np.testing.assert_array_equal(resumed, build(store="whole").features.layer(2).compute())


def test_finished_layers_stay_readable_beside_unfinished_ones(build, encoder_calls):
    build(layers=[0])
    encoder_calls.fail_at = PARTS + 1
    with pytest.raises(KeyboardInterrupt):
        build()
    assert len(featstore.open()["lm", 0, "tiny"].compute()) == len(FORMS)
    with pytest.raises(NotFoundError, match=r"Layer 1 .* is unfinished"):
        featstore.open()["lm", 1, "tiny"]


def test_parts_of_other_weights_are_never_resumed(build, model, encoder_calls):
    encoder_calls.fail_at = 2
    with pytest.raises(KeyboardInterrupt):
        build(dtype="float32")
    change_embedding(model, lambda weights: weights.__imul__(2))
    with pytest.raises(ConflictError, match="unfinished build"):
        build(dtype="float32")
    values = build(dtype="float32", overwrite=True).features.layer(0).compute()
    np.testing.assert_array_equal(values, plain_layers(model, SENTENCES)[0])


def test_a_full_disk_is_explained_and_finished_parts_stay(build, command, format, monkeypatch):
    write = Parts.write

    def fill_up(self, part, values):
        if part == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, part, values)

    with monkeypatch.context() as patch:
        patch.setattr(Parts, "write", fill_up)
        failed = command(f"build --model lm --corpus tiny --format {format}", code=1)
    assert "The disk is full" in failed.stderr
    assert 0 < build().encoded_sentences < len(SENTENCES)


def test_builds_at_the_same_time_encode_once_and_lose_no_layer(build, encoder_calls):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda layers: build(layers=layers), [[0, 1], [1, 2], [1]]))
    assert featstore.open().features().layers == [0, 1, 2]
    assert sum(layers.count(1) for layers in encoder_calls.layers) == PARTS
