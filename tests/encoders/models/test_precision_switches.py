from operator import attrgetter

import numpy as np
import pytest
import torch

import encoders


@pytest.mark.parametrize(
    ("switch", "precision"),
    [
        ("", "tf32"),
        ("", "bf16"),
        ("mkldnn.matmul", "bf16"),
        ("cuda.matmul", "tf32"),
        ("cudnn.rnn", "tf32"),
    ],
)
def test_a_build_ignores_torchs_precision_switches_and_leaves_them_as_they_were(switch, precision):
    backends = torch.backends
    every = [backends.mkldnn.matmul, backends.mkldnn.rnn, backends.cuda.matmul, backends.cudnn.rnn]

    def settings():
        return [each.fp32_precision for each in every]

    class Spy:
        widths, fingerprint = [1], {"version": 1}

        def encode(self, sentences, layers):
            during.append(settings())
            return [[np.ones((len(words), 1))] for words in sentences]

    owner, during, first = attrgetter(switch)(backends) if switch else backends, [], settings()
    usual = owner.fp32_precision
    owner.fp32_precision = precision
    try:
        before = settings()
        encoders.build("store", Spy(), [["a", "dog"]])
        assert (during[0], settings()) == (["ieee"] * 4, before)
    finally:
        owner.fp32_precision = usual
    assert settings() == first
