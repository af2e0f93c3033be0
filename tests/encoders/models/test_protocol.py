"""What every adapter promises."""

import numpy as np
import pytest

import encoders
from encoders.building.plan import plan_build
from encoders.models.protocol import Capture, HookPoint, ModelOptions
from encoders.spec import BuildSpec
from featstore.corpus.options import CorpusSpec
from featstore.store import layout_of
from transformer_support import Plain


class Lengths:
    widths, fingerprint = (1, 1, 1), ()

    def encode(self, sentences, layers):
        return [{n: [[len(word) + n] for word in words] for n in layers} for words in sentences]


@pytest.mark.parametrize("kind", ["lstm", "documents", "saved", "in memory", "tapped", "custom"])
def test_a_run_gives_each_row_once_and_only_what_is_captured(kind, model, bert, corpus):
    plain, taps = Plain.load(bert), ["embeddings", "encoder.layer.0", "encoder.layer.1"]
    given, options = {
        "lstm": (model, {}),
        "documents": (model, {"context": "document"}),
        "saved": (bert, {}),
        "in memory": (plain.whole.requires_grad_(False), {"tokenizer": plain.tokenizer}),
        "tapped": (encoders.TappedModel(plain.whole, taps, plain.tokenizer), {}),
        "custom": (Lengths(), {}),
    }[kind]
    stored = encoders.build("store", given, corpus, dtype="float32", **options).features
    spec = BuildSpec(model=given, corpus=CorpusSpec(corpus=corpus), running=ModelOptions(**options))
    with plan_build(spec, layout_of("other")) as plan:
        table, sentences = plan.corpus, range(3, 9)
        plan.model.load(table)
        results = list(plan.model.run(table.sentences(sentences), Capture.of([1])))
    covered, rows = table.rows_of(sentences), np.concatenate([each.rows for each in results])
    assert sorted(rows) == list(range(len(covered)))
    assert all(list(each.vectors) == [HookPoint(1)] for each in results)
    found = np.concatenate([each.vectors[HookPoint(1)] for each in results])
    np.testing.assert_allclose(found, stored.layer(1).compute()[covered.start + rows], atol=1e-4)
