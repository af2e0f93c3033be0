"""Each edit against a plain hook, and LEACE against the concept-erasure package."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from concept_erasure import LeaceEraser
from safetensors.torch import load_file
from scipy import stats

import encoders
import featstore
import probes
from encoders.interventions.fitting import Erasing
from encoders.models.language import LanguageModel
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.network import load_network
from featstore import InputError, NotFoundError, SettingError
from featstore.features import unwrap
from probing_support import made_up_splits, one_word_sentences, plant, plant_arrays
from site_support import save_architecture
from support import write_corpus
from text_support import exact, jsonl, statements

CAUSAL = transformers.AutoModelForCausalLM


class Lab:
    """A small GPT-2 with every site of 90 statements stored, and the plain model beside it."""

    def __init__(self):
        statements().to_csv("pets.csv", index=False)
        self.model = CAUSAL.from_pretrained(save_architecture("gpt2", auto=CAUSAL))
        self.tokenizer = transformers.AutoTokenizer.from_pretrained("gpt2", padding_side="left")
        exact("gpt2", "pets.csv", rows="text", pooling="mean", site="residual,heads,mlp,neurons")
        self.blocks, self.store = self.model.requires_grad_(False).transformer.h, featstore.open()
        self.test = list(self.store.features().select(split="test").table["text"])

    def train_rows(self, layer, site="residual"):
        features = self.store.features(site=site).select(split="train")
        return torch.from_numpy(features.layer(layer).compute())

    def probe(self, layer, site="residual", task="label"):
        row = probes.run(self.store.features(site=site), layer, task, probe="mean-diff")
        return probes.load(self.store, row["id"][0])

    def losses(self):
        each = [self.tokenizer(text, return_tensors="pt")["input_ids"] for text in self.test]
        sums = [float(self.model(ids, labels=ids).loss) * (ids.numel() - 1) for ids in each]
        return np.array(sums), np.array([ids.numel() - 1 for ids in each])

    def loss(self):
        sums, tokens = self.losses()
        return sums.sum() / tokens.sum()

    @contextmanager
    def changing_input(self, module, change):
        with module.register_forward_pre_hook(lambda _, given: (change(given[0]), *given[1:])):
            yield

    def intervene(self, **settings):
        return encoders.intervene("store", "gpt2", "pets.csv", **{"draws": 2} | settings)


@pytest.fixture
def lab():
    return Lab()


def test_steering_adds_spreads_of_the_direction_and_a_null_edit_changes_nothing(lab, command):
    result = lab.probe(2)
    line = f"intervene --model gpt2 --corpus pets.csv --steer {result.id[:8]} --scale -4,0,4"
    rows = json.loads(command(f"{line} --json").stdout)
    direction = torch.from_numpy(result.direction()).float()
    step = (lab.train_rows(2) @ direction).std(correction=0) * direction
    before, tokens = lab.losses()
    for row in rows:
        with lab.changing_input(lab.blocks[2], lambda x, row=row: x + row["scale"] * step):
            after, _ = lab.losses()
        expected = [each.sum() / tokens.sum() for each in (before, after)]
        assert [row["loss_before"], row["loss_after"]] == pytest.approx(expected, abs=1e-5)
        error = stats.sem(after - before - row["change"] * tokens) / tokens.mean()
        margin = stats.t.ppf(0.975, len(tokens) - 1) * error
        assert row["change_high"] - row["change"] == pytest.approx(margin, abs=1e-5)
        assert row["excess"] == pytest.approx(row["loss_after"] - row["loss_random"])
    assert rows[1]["loss_before"] == rows[1]["loss_after"] == pytest.approx(rows[1]["loss_random"])
    assert len({rows[2][f"loss_{stage}"] for stage in ("before", "after", "random")}) == 3
    flipped = lab.intervene(steer=result.id, scale=4, toward="0")
    assert flipped["loss_after"][0] == pytest.approx(rows[0]["loss_after"])
    assert "after less random" in command(line).stdout
    page = probes.report(site="residual").read_text()
    assert "Change by scale" in page
    assert f"{rows[2]['loss_after']:.3f}" in page


def test_the_last_layer_and_what_an_mlp_adds_can_be_edited(lab):
    for layer, site, module in (
        (3, "residual", lab.model.transformer.ln_f),
        (1, "mlp", lab.blocks[0].mlp),
    ):
        mean = lab.train_rows(layer, site).mean(dim=0)
        is_chosen = torch.isin(torch.arange(16), torch.tensor([3, 5, 6]))
        with module.register_forward_hook(
            lambda _, __, x, m=mean, c=is_chosen: torch.where(c, m, x)
        ):
            expected = lab.loss()
        row = lab.intervene(layers=layer, site=site, ablate="3,5-6").iloc[0]
        assert row["loss_after"] == pytest.approx(expected, abs=1e-5) != row["loss_before"]


def test_a_head_or_the_top_of_a_ranking_is_set_to_its_mean(lab):
    ranking = probes.neurons(lab.store.features(site="neurons"), 2, "label", keep="none", show=0)
    cases = [
        (
            "heads",
            lab.blocks[1].attn.c_proj,
            range(8, 16),
            {"ablate": 1, "layers": 2, "site": "heads"},
        ),
        (
            "neurons",
            lab.blocks[1].mlp.c_proj,
            ranking.ranking["unit"][:4],
            {"ablate": ranking.id, "top": 4},
        ),
    ]
    for site, module, units, settings in cases:
        mean = lab.train_rows(2, site).mean(dim=0)
        is_chosen = torch.isin(torch.arange(len(mean)), torch.tensor(list(units)))
        with lab.changing_input(module, lambda x, m=mean, c=is_chosen: torch.where(c, m, x)):
            assert lab.intervene(**settings)["loss_after"][0] == pytest.approx(lab.loss(), abs=1e-5)


def test_erasing_while_the_model_runs_is_the_packages_eraser_in_a_hook(lab):
    labels = lab.store.features().select(split="train").table["animal"]
    z = torch.tensor(pd.get_dummies(labels).to_numpy(float))
    eraser = LeaceEraser.fit(
        lab.train_rows(1).double(), z, shrinkage=False, constrain_cov_trace=False
    )
    with lab.changing_input(lab.blocks[1], lambda x: eraser(x.double()).float()):
        expected = lab.loss()
    row = lab.intervene(layers=1, erase="animal").iloc[0]
    assert (row["rank"], row["loss_after"]) == (2, pytest.approx(expected, abs=1e-4))


def test_controls_have_the_rank_of_the_eraser_which_leaves_outliers_alone():
    values = np.random.default_rng(0).normal(size=(5000, 12)).astype("f4")
    values[:, 0] += (labels := np.arange(5000) % 4)
    values[::20] *= 100
    features = plant_arrays("m", one_word_sentences(labels, 4600, 200), [values], dtype="float32")
    edit, *controls = (fit := Erasing(unwrap(features)[0], 0, "", "upos")).edits(None, 3)
    x, is_ordinary = torch.from_numpy(values[:4600]), np.arange(4600) % 20 > 0
    z = torch.eye(4)[labels[:4600]][is_ordinary].double()
    peer = LeaceEraser.fit(x[is_ordinary].double(), z, shrinkage=False, constrain_cov_trace=False)
    np.testing.assert_allclose(edit.apply(x)[is_ordinary], peer(x[is_ordinary].double()), atol=1e-4)
    assert torch.equal(edit.apply(x)[~is_ordinary], x[~is_ordinary])
    assert fit.counts() == {"train_words": 4370, "outlier_words": 230, "rank": 3}
    changes = [each.apply(x) - x for each in (edit, *controls)]
    assert [torch.linalg.matrix_rank(each, rtol=1e-4) for each in changes] == [3] * 4
    assert len({float(each.sum()) for each in changes}) == 4


def test_after_an_erasure_a_fresh_probe_has_the_majority_and_lower_layers_are_as_they_were(command):
    write_corpus(corpus := Path("made-up"), made_up_splits())
    plain = exact(save_architecture("gpt2", auto=CAUSAL), corpus).features
    built = exact("gpt2", corpus, erase="upos", edit_layer=2)
    assert (built.model, built.encoded_sentences > 0) == ("gpt2-erase-upos-at2", True)
    before, after = (probes.run(each, 2, probe="ridge").iloc[0] for each in (plain, built.features))
    assert after["score"] <= after["majority_baseline"] + 0.03 < before["score"] - 0.3
    np.testing.assert_allclose(built.features.layer(1), plain.layer(1), atol=1e-5)
    assert not np.allclose(built.features.layer(3), plain.layer(3), atol=1e-2)
    line = "build --model gpt2 --corpus made-up --dtype float32 --erase upos --edit-layer"
    assert "Nothing needed" in command(f"{line} 2").stdout
    assert "changed: edit" in command(f"{line} 1 --model-name {built.model}", 1).stderr


def test_scales_share_the_blocks_below_and_a_result_is_cached_until_its_layer_goes(
    lab, monkeypatch
):
    result, calls, score = lab.probe(2), [], LanguageModel.predict

    def counting(*given):
        def note(module, *_):
            if type(module).__name__ == "GPT2Attention":
                calls.append(module.layer_idx)

        with torch.nn.modules.module.register_module_forward_hook(note):
            return score(*given)

    monkeypatch.setattr(LanguageModel, "predict", counting)
    first = lab.intervene(steer=result.id, scale=[1, 2])
    assert list(np.bincount(calls) / calls.count(0)) == [1, 1, 1 + 2 * 3]
    calls.clear()
    again = lab.intervene(steer=result.id, scale=[2, 1])
    assert (calls, list(again["id"]), again["cached"].all()) == ([], list(first["id"][::-1]), True)
    assert list(lab.intervene(steer=result.id, scale=1, layers="1-2")["cached"]) == [False, True]
    lab.store.remove("gpt2", "pets.csv", site="residual", layers=2)
    assert lab.store.info()["results"] == 1


def test_an_edit_from_one_corpus_is_scored_on_the_pairs_of_another(lab):
    pairs = [{"good": f"{n}: the owl is dry!", "bad": f"{n}: the owl is wet?"} for n in range(30)]
    given = "store", "gpt2", jsonl("pairs.jsonl", pairs)
    plain = encoders.surprisal(*given, pairs="good,bad")
    row = encoders.intervene(*given, pairs="good,bad", erase="label", layers=2).iloc[0]
    assert (row["fit_corpus"], row["metric"], row["texts"]) == ("pets.csv", "accuracy", 30)
    assert (row["accuracy_before"], row["loss_before"]) == pytest.approx(
        (plain.accuracy, plain.loss)
    )
    with encoders.edited("store", lab.model, lab.tokenizer, erase="label", layer=2):
        losses = []
        for lab.test in ([pair[side] for pair in pairs] for side in ("good", "bad")):
            losses.append(lab.losses()[0])
    assert row["accuracy_after"] == np.mean(losses[0] < losses[1])
    assert row["loss_after"] * row["tokens"] == pytest.approx(np.sum(losses), rel=1e-5)


def test_one_text_has_no_interval_and_a_few_unchanged_pairs_a_wide_one(lab, command):
    Path("one.txt").write_text(lab.test[0])
    line = "intervene --model gpt2 --layer 1 --ablate 0 --draws 2 --fit-corpus pets.csv"
    assert "? to ?" in command(f"{line} --test one.txt").stdout
    assert "ablate units 0" in probes.report("store", "report").read_text()
    pd.DataFrame({"good": lab.test[:4], "bad": lab.test[1:5]}).to_csv("pairs.csv", index=False)
    line = f"intervene --model gpt2 --steer {lab.probe(1).id} --scale 0 --pairs good,bad"
    (row,) = json.loads(command(f"{line} --corpus pairs.csv --json").stdout)
    assert row["change"] == 0
    assert row["change_high"] == pytest.approx(stats.binomtest(0, 4).proportion_ci().high)


def test_ones_own_model_is_edited_in_generate_but_never_its_padding_and_is_put_back(lab):
    result = lab.probe(1)
    direction = torch.from_numpy(result.direction()).float()
    step = 40 * (lab.train_rows(1) @ direction).std(correction=0) * direction
    batch = lab.tokenizer(["the dog is", "x"], return_tensors="pt", padding=True)

    def run():
        states = lab.model(**batch, output_hidden_states=True).hidden_states
        written = lab.model.generate(
            **batch,
            max_new_tokens=4,
            pad_token_id=1,
            return_dict_in_generate=True,
            output_logits=True,
        )
        return states[2], torch.stack(written.logits)

    plain = run()
    with lab.changing_input(lab.blocks[1], lambda x: x + step):
        expected = run()
    editing = encoders.edited("store", lab.model, lab.tokenizer, steer=result.id, scale=40)
    found, inputs = [], []

    def fail():
        with editing, lab.blocks[1].register_forward_pre_hook(lambda _, x: inputs.append(x[0])):
            found.extend(run())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    is_real = batch["attention_mask"] > 0
    np.testing.assert_allclose(found[0][is_real], expected[0][is_real], atol=1e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-3)
    unedited = lab.model(**batch, output_hidden_states=True).hidden_states[1]
    assert torch.equal((inputs[0] != unedited).any(dim=-1), is_real)
    assert all(map(torch.equal, run(), plain))
    assert not torch.allclose(plain[1], found[1], atol=1e-2)


def test_a_direction_of_another_model_site_or_kind_is_refused(lab):
    result, heads, classes = lab.probe(2), lab.probe(2, "heads"), lab.probe(2, task="animal")
    other = save_architecture("gpt2", "other", CAUSAL, seed=1)
    with pytest.raises(InputError, match="another model"):
        encoders.intervene("store", other, "pets.csv", steer=result.id, scale=1)
    editing = encoders.edited(
        "store", CAUSAL.from_pretrained(other), lab.tokenizer, steer=result.id, scale=1
    )
    with pytest.raises(InputError, match="does not give layer 2"), editing:
        pass
    planted = probes.run(plant("m"), 1, one_tag="NOUN")["id"][0]
    for settings, error, said in [
        ({"steer": heads.id, "scale": 1, "site": "mlp"}, InputError, "at the site heads"),
        ({"steer": planted, "scale": 1}, InputError, "another model"),
        ({"steer": classes.id, "scale": 1}, SettingError, "--toward one of: cat, dog, owl"),
        ({"steer": result.id}, SettingError, "needs --scale"),
        ({"steer": "abcdef", "scale": 1}, NotFoundError, "No result has"),
        ({"ablate": result.id}, InputError, "not that of a ranking"),
        ({"ablate": 2, "site": "heads"}, SettingError, "heads are 0 to 1"),
        ({"erase": "colour"}, NotFoundError, "with the label colour"),
        ({"erase": "label", "ablate": 1}, SettingError, "one of"),
    ]:
        with pytest.raises(error, match=said):
            lab.intervene(**settings)


@pytest.mark.parametrize(("site", "layer"), [("residual", 0), ("residual", 1), ("cell", 2)])
def test_an_lstm_is_edited_between_its_blocks_or_within_one(site, layer, model, corpus):
    row = encoders.intervene("store", model, corpus, layers=layer, site=site, ablate="0-3").iloc[0]
    plain = encoders.surprisal("plain", model, corpus).features.select(split="test").table
    assert (
        row["loss_before"]
        == pytest.approx(plain["surprisal"].mean(), rel=1e-5)
        != row["loss_after"]
    )
    settings = {"ablate": "0-3", "edit_layer": layer, "edit_site": site, "model_name": "edited"}
    exact(model, corpus, site="residual,cell,output-gate", **settings)
    own = featstore.open().features("edited", site=site).layer(layer).compute()
    train = featstore.open().features("lm", site=site).select(split="train").layer(layer).compute()
    np.testing.assert_allclose(
        own[:, :4], np.tile(train.mean(axis=0)[:4], (len(own), 1)), atol=1e-5
    )
    hidden, cell, gate = (
        featstore.open().features("edited", site=s).layer(2)
        for s in ("residual", "cell", "output-gate")
    )
    np.testing.assert_allclose(hidden, gate * np.tanh(cell), atol=1e-6)
    top = featstore.open().features("edited").select(split="test")
    network = load_network(saved := read_model(model), load_file(model / "model.safetensors"))
    ids = torch.tensor(saved.vocabularies.source.number(list(top.table["form"])))
    logs = network.head.log_prob(torch.from_numpy(top.layer(2).compute()))[:-1]
    follows = torch.tensor(top.table["position"][1:].to_numpy() > 0)
    later = -logs.gather(1, ids[1:, None])[follows].sum().item()
    firsts = row["loss_after"] * row["tokens"] - later
    assert firsts == pytest.approx(plain.query("position == 0")["surprisal"].sum(), rel=0.1)
