"""Counts and baselines that are published with the corpora."""

from collections import Counter

import pandas as pd
import pytest

import encoders
import probes
from corpus_support import read
from featstore.corpus.lines import read_lines
from featstore.results.baselines import baselines_of
from featstore.results.tasks import load_task
from support import real_corpus


def baseline(features, task):
    entry = features._entry
    loaded = load_task(entry.corpus, task)
    predicted = baselines_of(loaded, entry, entry).guesses["baseline"].predicted
    return 100 * (predicted == loaded.test.labels).mean()


def plain_baseline(words):
    train, test = (words[words["split"] == split] for split in ("train", "test"))
    overall = Counter(train["tag"])

    def best(tags):
        counts = Counter(tags)
        return min(counts, key=lambda tag: (-counts[tag], -overall[tag], tag))

    known = train.groupby("form")["tag"].agg(best)
    return 100 * (test["form"].map(known).fillna(best(train["tag"])) == test["tag"]).mean()


def test_ud_ewt(model):
    folder = real_corpus("ud-ewt")
    features = encoders.build("store", model, folder, layers=[0]).features
    sizes = features.words.groupby("split", sort=False)["sentence"].agg(["nunique", "size"])
    assert sizes.to_numpy().tolist() == [[12_544, 204_577], [2_001, 25_147], [2_077, 25_094]]
    (result,) = probes.run(features).itertuples()
    assert (round(100 * result.baseline, 1), result.classes, result.words) == (86.2, 17, 25_094)
    assert (result.unseen_words, result.seen_words) == (2_292, 25_094 - 2_292)
    assert baseline(features, "xpos") == pytest.approx(83.8, abs=0.1)
    lines = (line for _, line in read_lines(next(folder.glob("*dev.conllu*"))))
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
    rebuilt = features.select(split="dev", position=0).context()["text"]
    assert [text.split() for text in rebuilt] == [text.split() for text in texts]


def test_pmb_semantic_tags(model):
    folder = real_corpus("pmb-semtags")
    built = encoders.build("store", model, folder, columns="form,sem", layers=[0])
    assert (built.sentences, built.words) == (58_517 + 2_592 + 2_705, 535_805 + 16_624 + 17_165)
    assert baseline(built.features, "sem") == pytest.approx(83.5, abs=0.1)


def test_pmb_with_its_fourth_split(model):
    folder = real_corpus("pmb")
    built = encoders.build("store", model, folder, columns="form,_,_,sem,ccg,_,_", layers=[0])
    documents = built.features.column("document").groupby(built.features.column("split")).nunique()
    assert documents.to_dict() == {"train": 7_668, "dev": 1_169, "test": 1_048, "eval": 830}
    for task, published in {"sem": 85.1, "ccg": 77.9}.items():
        words = built.features.words.rename(columns={task: "tag"})
        ours = baseline(built.features, task)
        assert ours == pytest.approx(plain_baseline(words))
        # On so few words, the rule for ties moves the last digit.
        assert ours == pytest.approx(published, abs=0.15)
    classes = real_corpus("semtag-classes.tsv")
    assert probes.run(built.features, task="sem", label_map=classes, epochs=1)["classes"][0] == 13
    assert probes.run(built.features, task="ccg", epochs=1)["classes"][0] == 294


@pytest.mark.parametrize(
    ("path", "flags", "sentences", "task", "classes"),
    [
        ("truth/cities.csv.gz", {}, [1_196, 150, 150], "city", 748),
        ("truth/common_claim_true_false.csv.gz", {}, [3_560, 445, 445], "label", 2),
        ("places", {"split_column": "is_test"}, [31_668, 7_917], "entity_type", 3),
        ("sick", {"text_column": "sentence_A"}, [4_500, 500, 4_927], "entailment_judgment", 3),
        ("halueval", {"text_column": "chatgpt_response"}, [3_605, 451, 451], "hallucination", 2),
        ("semeval2010-task8", {}, [8_000, 2_717], "relation", 19),
        ("wnut17", {}, [3_394, 1_009, 1_287], "label", 13),
        ("up-ewt", {}, [2_002, 2_077], "upos", 17),
    ],
)
def test_other_public_sets(path, flags, sentences, task, classes):
    preview = encoders.preview("store", corpus=real_corpus(path), **flags)
    assert [split["sentences"] for split in preview.splits.values()] == sentences
    assert preview.tasks[task]["classes"] == classes


def test_answers_of_many_lines_are_the_same_in_csv_and_tsv():
    table = pd.read_json(next(real_corpus("halueval").glob("*.gz")), lines=True, dtype=False)
    table = table[["chatgpt_response", "hallucination"]]
    for name, separator in (("a.csv", ","), ("a.tsv", "\t")):
        table.to_csv(name, sep=separator, index=False)
        found = read(name)
        assert [each["text"] for each in found] == list(table["chatgpt_response"])
        assert sum(each["hallucination"] == "yes" for each in found) == 815
