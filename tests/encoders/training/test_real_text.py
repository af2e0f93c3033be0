"""Short trainings on public text."""

import pytest

import encoders
from support import real_corpus
from training_support import config_of

SHORT = {"depth": 1, "width": 64, "vocab_size": 1000, "device": "cpu"}


def test_a_short_english_german_training_learns_from_its_source():
    folder = real_corpus("tatoeba-en-de")
    source, target = (folder / f"train.{language}.gz" for language in ("en", "de"))
    trained = encoders.train(
        source, "de", objective="translation", target=target, first=4000, epochs=2, **SHORT
    )
    right = encoders.evaluate("de", folder / "valid.en.gz", folder / "valid.de.gz", beam=1)
    assert right.perplexity == pytest.approx(trained.dev_perplexity)
    assert right.sentences == len(right.translations) == 1595
    assert trained.dev_perplexity < 15
    assert right.bleu > 1


@pytest.mark.parametrize("objective", ["translation", "skipthought"])
def test_verses_of_uneven_lengths_need_little_padding(objective):
    folder = real_corpus("bible")
    settings = {"target": folder / "valid.zh.gz"} if objective == "translation" else {}
    settings |= SHORT | {"width": 8, "batch_size": 64, "epochs": 1}
    trained = encoders.train(folder / "valid.en.gz", "model", objective=objective, **settings)
    assert 0 < trained.padding < 0.1
    assert config_of("model")["training"]["sentences"] == 1059
