"""What a build stores for each shape of LSTM, against torch's own on one sequence at a time."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import encoders
from encoders.models.lstm import runners
from featstore import ConflictError, SettingError
from support import vocabulary
from training_support import config_of, random_sentences, train_tiny, write_lines

SHAPES = {
    "forward": ("translation", {"embedding_width": 5, "residual": True, "depth": 3}, [5, 8, 8, 8]),
    "joint": ("translation", {"bidirectional": True, "embedding_width": 5}, [5, 16, 16]),
    "residual": ("autoencoder", {"bidirectional": True, "residual": True}, [8, 16, 16]),
    "apart": ("bilm", {"embedding_width": 5, "residual": True}, [10, 16, 16]),
}
SENTENCES = random_sentences(40, seed=5, lengths=(1, 9))


def trained(shape, **changes):
    objective, settings, _ = SHAPES[shape]
    return train_tiny(objective, **settings | changes).path


def plain_rows(model, sequences):
    """Each sequence is a list of sentences, which are read with a boundary between them."""
    tensors, shape = load_file(model / "model.safetensors"), config_of(model)["shape"]
    ids = {word: n for n, word in enumerate(vocabulary(model))}

    def stack(prefix, numbers):
        layers = [tensors[f"{prefix}encoder.embedding.weight"][numbers]]
        for n in range(shape["depth"]):
            joint = shape.get("directions") == "joint"
            lstm = torch.nn.LSTM(layers[-1].shape[1], shape["width"], bidirectional=joint)
            blocks = {name: "backward_" * name.endswith("reverse") for name in lstm.state_dict()}
            lstm.load_state_dict(
                {
                    name: tensors[f"{prefix}encoder.{b}blocks.{n}.{name.removesuffix('_reverse')}"]
                    for name, b in blocks.items()
                }
            )
            output = lstm(layers[-1])[0].detach()
            layers.append(output + layers[-1] if n and shape.get("residual") else output)
        return layers

    rows = []
    for sentences in sequences:
        numbers = torch.tensor([1, *(n for s in sentences for n in (*map(ids.get, s), 1))])
        layers = stack("", numbers)
        if shape.get("directions") == "apart":
            back = stack("backward.", numbers.flip(0))
            layers = [torch.cat([a, b.flip(0)], 1) for a, b in zip(layers, back, strict=True)]
        rows.append([layer[numbers != 1] for layer in layers])
    return [torch.cat(layer).numpy() for layer in zip(*rows, strict=True)]


def built(model, sentences, **settings):
    splits = {"train": sentences[:-2], "dev": sentences[-2:-1], "test": sentences[-1:]}
    settings = {"dtype": "float32", "overwrite": True, "corpus_name": "lists"} | settings
    features = encoders.build("store", model, **splits, **settings).features
    return [features.layer(layer).compute() for layer in features.layers]


@pytest.mark.parametrize("budget", [1, 8192], ids=["alone", "padded"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_stores_what_torch_gives(shape, budget, small_parts, monkeypatch):
    monkeypatch.setattr(runners, "BATCH_WORDS", budget)
    model = trained(shape)
    layers = built(model, SENTENCES)
    assert [layer.shape[1] for layer in layers] == SHAPES[shape][2]
    for found, expected in zip(layers, plain_rows(model, [[s] for s in SENTENCES]), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "sees_future", "sees_past"),
    [
        ("forward", [False], [True]),
        ("apart", [False, True], [True, False]),
        ("joint", [True, True], [True, True]),
    ],
)
def test_a_forward_model_cannot_see_the_future_nor_a_backward_one_the_past(
    shape, sees_future, sees_past
):
    top = built(trained(shape), [list("abc"), list("abd"), list("ebc")])[-1]
    usual, other_future, other_past = (np.split(top[row], len(sees_past)) for row in (1, 4, 7))
    for others, expected in ((other_future, sees_future), (other_past, sees_past)):
        assert [np.abs(a - b).max() > 1e-6 for a, b in zip(usual, others, strict=True)] == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_untrained_models_of_any_shape_are_zhang_and_bowmans(shape):
    model = trained(shape, epochs=0)
    for name, tensor in load_file(model / "model.safetensors").items():
        assert tensor.abs().max() == 0 if "bias" in name else 0.05 < tensor.abs().max() <= 0.1
    layers = built(model, SENTENCES, untrained=True)
    assert [layer.shape[1] for layer in layers] == SHAPES[shape][2]
    assert 0.09 < np.abs(layers[0]).max() <= 0.1
    assert not np.allclose(*np.split(layers[-1], 2, axis=1))


def write_documents(path, groups):
    return write_lines(path, [line for sentences in groups for line in (*sentences, "")])


@pytest.mark.parametrize("stretch", [7, 1024])
@pytest.mark.parametrize("count", [1, 5, 20], ids=["one", "split-by-sentence", "split-by-document"])
@pytest.mark.parametrize("shape", ["forward", "apart"])
def test_document_context_reads_each_document_whole(
    shape, count, stretch, small_parts, monkeypatch
):
    monkeypatch.setattr(runners, "STRETCH_WORDS", stretch)
    model, size = trained(shape), len(SENTENCES) // count
    groups = [SENTENCES[start : start + size] for start in range(0, len(SENTENCES), size)]
    settings = {"context": "document", "dtype": "float32"}
    corpus = write_documents("corpus.txt", groups)
    encoders.build("store", model, corpus, layers=[0], **settings)
    features = encoders.build("store", model, corpus, **settings).features
    order = features._entry.corpus.source_order()
    assert list(order) != sorted(order)  # Splitting the one file has reordered its sentences.
    for layer, expected in enumerate(plain_rows(model, groups)):
        found = np.concatenate([features.sentence(n, layer=layer) for n in order])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_long_document_is_read_a_few_times_and_not_once_per_part(small_parts, monkeypatch):
    monkeypatch.setattr(runners, "STRETCH_WORDS", 16)
    reads, read = [], runners.DocumentRunner._read
    monkeypatch.setattr(
        runners.DocumentRunner, "_read", lambda r, s, c: reads.extend(s) or read(r, s, c)
    )
    for split, count in (("train", 300), ("dev", 2), ("test", 2)):
        write_lines(f"corpus/{split}.txt", random_sentences(count))
    encoders.build("store", trained("apart"), "corpus", context="document")
    assert len(reads) < 2 * 3 * len(set(reads))


def test_context_and_document_boundaries_are_in_the_fingerprint(caplog):
    model = trained("apart")
    for split, sentences in (("train", SENTENCES[:30]), ("test", SENTENCES[30:])):
        write_lines(f"corpus/{split}.txt", sentences)
    with caplog.at_level(logging.WARNING):
        encoders.build("store", model, "corpus", context="document")
    assert "marks no documents, so each file is one" in caplog.text
    assert encoders.build("store", model, "corpus", context="document").encoded_sentences == 0
    with pytest.raises(ConflictError, match="context from document to sentence"):
        encoders.build("store", model, "corpus")
    write_documents("corpus/train.txt", [SENTENCES[:10], SENTENCES[10:30]])
    with pytest.raises(ConflictError, match=r"changed: documents\)"):
        encoders.build("store", model, "corpus", context="document")


def test_document_context_is_refused_where_it_would_mean_nothing(bert, corpus):
    models = [bert, trained("joint"), train_tiny("skipgram", "skipgram").path]
    for model in models:
        with pytest.raises(SettingError, match="--context"):
            encoders.build("store", model, corpus, context="document")
    assert not Path("store").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("shape", SHAPES)
def test_cuda_stores_the_same(shape):
    model = trained(shape, device="cuda")
    expected = plain_rows(model, [[s] for s in SENTENCES])[-1]
    np.testing.assert_allclose(built(model, SENTENCES, device="cuda")[-1], expected, atol=1e-5)


@pytest.mark.parametrize("shape", ["forward", "apart"])
def test_bf16_is_near_float32_and_never_taken_for_it(shape):
    model = trained(shape)
    exact = built(model, SENTENCES)[-1]
    with pytest.raises(ConflictError, match="precision"):
        built(model, SENTENCES, precision="bf16", overwrite=False)
    coarse = built(model, SENTENCES, precision="bf16", device="cpu")[-1]
    assert 1e-4 < np.linalg.norm(coarse - exact) / np.linalg.norm(exact) < 0.03


@pytest.mark.parametrize(("shape", "context"), [("joint", "sentence"), ("apart", "document")])
def test_bf16_is_refused_where_it_would_round_the_cell(shape, context):
    with pytest.raises(SettingError, match="--precision does not apply"):
        built(trained(shape), SENTENCES, precision="bf16", context=context)
