"""Scores a model on a text: its perplexity and, if it has a decoder, its output."""

from itertools import chain, groupby, pairwise

from sacrebleu import BLEU

from encoders.evaluation.loaded import LoadedModel
from encoders.lstm.folder import SavedModel
from encoders.lstm.vocabulary import BOUNDARY_ID, composed
from encoders.text.moses import detokenizer, language_of, tokenizer
from encoders.text.reading import NO_TAG, Example, Text
from encoders.text.splits import Split
from featstore.errors import InputError
from featstore.paths import scratch_folder
from featstore.rows import Indices
from featstore.storage.records import Record
from featstore.storage.writing.requests import UNKNOWN_ID

_MOST_NEW_TAGS = 0.5
_MOST_NEW_TAGS_OF_OTHER_TASK = 0.01


def score_text(
    model: LoadedModel, saved: SavedModel, text: Text, beam: int
) -> tuple[Record, list[str] | None]:
    """The scores, and the output's lines."""
    source, target = saved.vocabularies.source, saved.vocabularies.predicted
    # A corpus file's words are not split again, as in a build.
    plain = text.sources[0].is_plain
    languages = [language if plain else None for language in saved.vocabularies.moses_languages]
    with scratch_folder() as scratch:
        split = Split(scratch, "test", saved.objective)
        split.tokenize((e for e in text.examples("Tokenising") if e.complete), languages)
        split.number(saved.vocabularies)
        unknown_share = int(split.target.counts[UNKNOWN_ID]) / split.target.words
        if saved.objective.tags:
            _refuse_other_tags(saved, text, split.target.counts)
        scores: Record = {
            "sentences": split.source.sentences,
            "words": split.target.words,
            "unknown_share": unknown_share,
            **model.perplexities(split),
        }
    if not saved.objective.decodes:
        return scores, None
    examples, tokenize = _to_decode(text), tokenizer(languages[0])
    said = iter(
        model.decode([source.number(tokenize(e.source)) for e in examples if e.source], beam)
    )
    outputs = [next(said) if example.source else [] for example in examples]
    scores["beam"] = beam
    if saved.objective.tags:
        return scores | _accuracy(text, examples, outputs), [" ".join(tags) for tags in outputs]
    write, lines, references = detokenizer(target.rules), [], []
    for _, group in groupby(zip(examples, outputs, strict=True), lambda pair: pair[0].line):
        sentences, words = zip(*group, strict=True)
        lines.append(" ".join(map(write, words)))
        references.append(" ".join(chain.from_iterable(e.target or [] for e in sentences)))
    if target.rules.moses_language:
        references = [composed(line) for line in references]
    # Chinese has a tokeniser of its own. Those for Japanese and Korean need other packages.
    side = "target" if saved.objective.parallel else "source"
    language = saved.training.get(f"{side}_language") or languages[1] or language_of(text.paths[-1])
    metric = BLEU(tokenize="zh" if language == "zh" else "13a", force=True)
    bleu = metric.corpus_score(lines, [references]).score
    return scores | {"bleu": bleu, "signature": str(metric.get_signature())}, lines


def _refuse_other_tags(saved: SavedModel, text: Text, counts: Indices) -> None:
    """A tagger scored on another tag set would pass for a low upper bound."""
    task, known = saved.training.get("task"), saved.vocabularies.predicted
    unlabelled = [counts[n] for n in known.number([NO_TAG]) if n != UNKNOWN_ID]
    share = counts[UNKNOWN_ID] / max(counts.sum() - counts[BOUNDARY_ID] - sum(unlabelled), 1)
    if share > (_MOST_NEW_TAGS if task in (None, text.task) else _MOST_NEW_TAGS_OF_OTHER_TASK):
        raise InputError(
            f"{share:.0%} of the tags in {text} are not among those that the model learnt"
            f"{f' for {task}' if task else ''}. Check --task, or train a model for these tags."
        )


def _to_decode(text: Text) -> list[Example]:
    """Each with its reference as the target."""
    examples = list(text.examples("Reading"))
    if text.objective.next_sentence:
        pairs = (pair for pair in pairwise(examples) if pair[1].follows)
        return [Example(a.source, b.source, True, line) for line, (a, b) in enumerate(pairs)]
    return examples if text.objective.parallel else [e._replace(target=e.source) for e in examples]


def _accuracy(text: Text, examples: list[Example], outputs: list[list[str]]) -> Record:
    gold = chain.from_iterable(example.target or [] for example in examples)
    pairs = zip(gold, chain.from_iterable(outputs), strict=True)
    if not (right := [label == tag for label, tag in pairs if label != NO_TAG]):
        raise InputError(f"No word of {text} has a tag. Check the file, and --task.")
    return {"accuracy": sum(right) / len(right)}
