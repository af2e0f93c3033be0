"""A saved model in memory: its perplexity, its beam search, and the BLEU or accuracy of that."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from sacrebleu import BLEU
from safetensors.torch import load
from torch import Tensor

from encoders.models.lstm.folder import WEIGHTS, SavedModel, read_weights
from encoders.models.lstm.network import EncoderDecoder, TrainableNetwork, load_network
from encoders.models.lstm.shape import BACKWARD
from encoders.models.lstm.vocabulary import BOUNDARY_ID, SPECIAL, Padded, composed
from encoders.tokens.batching import Batcher
from encoders.training.batches import Batches, TextBatch, batches_of
from encoders.training.dataset import NumberedSplit
from encoders.training.files import NO_TAG, Example, TextFiles
from encoders.training.learner import mean_loss
from encoders.training.preprocessing import detokenizer, language_of, tokenizer
from featstore import progress
from featstore.compute.devices import resolve_device
from featstore.compute.runtime import exact_inference
from featstore.errors import InputError
from featstore.paths import scratch_folder
from featstore.rows import Indices
from featstore.storage.records import Record
from featstore.storage.writing.requests import UNKNOWN_ID

BATCH_WORDS = 8192
"""Counting each source word once per hypothesis."""

_LEAST_COUNTED_LENGTH = 16
"""A short sentence's hypotheses each take a row as wide as the vocabulary too."""

_MOST_NEW_TAGS = 0.5
_MOST_NEW_TAGS_OF_OTHER_TASK = 0.01

_LONGEST_RATIO, _LONGEST_EXTRA = 3, 20


class LoadedModel:
    def __init__(self, folder: Path, saved: SavedModel, weights: str, device: str) -> None:
        """`weights` is the fingerprint that the file must have."""
        self.device = resolve_device(device, torch.cuda.device_count())
        tensors = load(read_weights(folder, weights, "evaluation"))
        self._saved, self._networks = saved, dict[str, TrainableNetwork]()
        for prefix in saved.shape.prefixes:
            self._networks[prefix] = load_network(saved, tensors, prefix).to(self.device)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{folder / WEIGHTS} holds NaN or infinity. Train the model again.")

    def score(self, text: TextFiles, beam: int) -> tuple[Record, list[str] | None]:
        """The scores, and a decoder's output as lines."""
        saved, languages = self._saved, _languages(self._saved, text)
        with scratch_folder() as scratch:
            split = NumberedSplit(scratch, "test", saved.objective)
            split.tokenize((e for e in text.examples("Tokenising") if e.complete), languages)
            split.number(saved.vocabularies)
            if saved.objective.tags:
                _refuse_other_tags(saved, text, split.target.counts)
            scores: Record = {
                "sentences": split.source.sentences,
                "words": split.target.words,
                "unknown_share": int(split.target.counts[UNKNOWN_ID]) / split.target.words,
                **self._perplexities(split),
            }
        if not saved.objective.decodes:
            return scores, None
        examples, tokenize = _to_decode(text), tokenizer(languages[0])
        ids = [saved.vocabularies.source.number(tokenize(e.source)) for e in examples if e.source]
        said = iter(self.decode(ids, beam))
        outputs = [next(said) if example.source else [] for example in examples]
        if saved.objective.tags:
            metrics, lines = _accuracy(text, examples, outputs), list(map(" ".join, outputs))
        else:
            metrics, lines = _bleu(saved, text, examples, outputs)
        return scores | {"beam": beam} | metrics, lines

    def _perplexities(self, split: NumberedSplit) -> dict[str, float]:
        """A bilm's is the geometric mean of its two models', which are given too."""
        losses = [
            mean_loss(network, _tracked(batches_of(split, backward=prefix == BACKWARD)))
            for prefix, network in self._networks.items()
        ]
        named = {"perplexity": fmean(losses)}
        if len(losses) > 1:
            named |= {"forward_perplexity": losses[0], "backward_perplexity": losses[1]}
        return {name: math.exp(min(loss, 700)) for name, loss in named.items()}

    def decode(self, sentences: Sequence[list[int]], beam: int) -> list[list[str]]:
        network, words = self._networks[""], self._saved.vocabularies.predicted.words
        assert isinstance(network, EncoderDecoder)
        lengths = np.array([len(ids) for ids in sentences])
        stream = np.array([BOUNDARY_ID, *(n for ids in sentences for n in (*ids, BOUNDARY_ID))])
        starts = np.cumsum(lengths + 1) - lengths - 1

        def search(batch: Indices) -> tuple[Indices, list[list[int]]]:
            source = Padded.cut_from(stream, starts[batch], lengths[batch] + 2)
            return batch, beam_search(network, source, beam)

        said: list[list[str]] = [[] for _ in sentences]
        sizes = lengths.clip(_LEAST_COUNTED_LENGTH).tolist()
        with exact_inference(), progress.track("Decoding", len(sentences), "sentences") as bar:
            for batch, found in Batcher(max(BATCH_WORDS // beam, 1)).map(sizes, search):
                for number, ids in zip(batch, found, strict=True):
                    said[number] = [words[n] for n in ids]
                bar.advance(len(batch))
        return said


def _tracked(batches: Batches) -> Iterator[TextBatch]:
    with progress.track("Scoring", batches.words, "words") as bar:
        for batch in batches.in_order():
            yield batch
            bar.advance(batch.words)


def _bleu(
    saved: SavedModel, text: TextFiles, examples: list[Example], outputs: list[list[str]]
) -> tuple[Record, list[str]]:
    """With the output's lines. The sentences that were cut from one line are joined again."""
    rules = saved.vocabularies.predicted.rules
    write, lines, references = detokenizer(rules), [], []
    for _, group in groupby(zip(examples, outputs, strict=True), lambda pair: pair[0].line):
        sentences, words = zip(*group, strict=True)
        lines.append(" ".join(map(write, words)))
        references.append(" ".join(chain.from_iterable(e.target or [] for e in sentences)))
    if rules.moses_language:
        references = [composed(line) for line in references]
    side = "target" if saved.objective.parallel else "source"
    language = saved.training.get(f"{side}_language") or _languages(saved, text)[1]
    # Chinese has a tokeniser of its own. Those for Japanese and Korean need other packages.
    is_chinese = (language or language_of(text.paths[-1])) == "zh"
    metric = BLEU(tokenize="zh" if is_chinese else "13a", force=True)
    bleu = metric.corpus_score(lines, [references]).score
    return {"bleu": bleu, "signature": str(metric.get_signature())}, lines


def _languages(saved: SavedModel, text: TextFiles) -> list[str | None]:
    """For Moses. A corpus file's words are not split again, as in a build."""
    return saved.vocabularies.moses_languages if text.sources[0].is_plain else [None, None]


def _refuse_other_tags(saved: SavedModel, text: TextFiles, counts: Indices) -> None:
    """A tagger scored on another tag set would pass for a low upper bound."""
    task, known = saved.training.get("task"), saved.vocabularies.predicted
    unlabelled = [counts[n] for n in known.number([NO_TAG]) if n != UNKNOWN_ID]
    share = counts[UNKNOWN_ID] / max(counts.sum() - counts[BOUNDARY_ID] - sum(unlabelled), 1)
    if share > (_MOST_NEW_TAGS if task in (None, text.task) else _MOST_NEW_TAGS_OF_OTHER_TASK):
        raise InputError(
            f"{share:.0%} of the tags in {text} are not among those that the model learnt"
            f"{f' for {task}' if task else ''}. Check --task, or train a model for these tags."
        )


def _to_decode(text: TextFiles) -> list[Example]:
    """Each with its reference as the target."""
    examples = list(text.examples("Reading"))
    if text.objective.next_sentence:
        pairs = (pair for pair in pairwise(examples) if pair[1].follows)
        return [Example(a.source, b.source, True, line) for line, (a, b) in enumerate(pairs)]
    return examples if text.objective.parallel else [e._replace(target=e.source) for e in examples]


def _accuracy(text: TextFiles, examples: list[Example], outputs: list[list[str]]) -> Record:
    gold = chain.from_iterable(example.target or [] for example in examples)
    pairs = zip(gold, chain.from_iterable(outputs), strict=True)
    if not (right := [label == tag for label, tag in pairs if label != NO_TAG]):
        raise InputError(f"No word of {text} has a tag. Check the file, and --task.")
    return {"accuracy": sum(right) / len(right)}


def beam_search(model: EncoderDecoder, source: Padded, beam: int) -> list[list[int]]:
    """For each sentence, the finished hypothesis with the best log probability per word.

    A finished hypothesis keeps its place in the beam for as long as its score earns it.
    """
    memory, place = model.read(source)
    device, tags = memory.values.device, model.decoder.settings.aligned
    words = torch.from_numpy(source.lengths - 2).to(device)
    limits = words if tags else _LONGEST_RATIO * words + _LONGEST_EXTRA
    going = torch.arange(len(words), device=device)
    rows = going.repeat_interleave(beam)
    memory, place = memory.take(rows), place.take(rows)
    # All start alike, so only the first may be extended.
    scores = torch.full((len(going), beam), -torch.inf, device=device)
    scores[:, 0] = 0
    said = torch.full((len(rows), 1), BOUNDARY_ID, device=device)
    ended = torch.zeros(len(rows), dtype=torch.bool, device=device)
    best: list[list[int]] = [[] for _ in going]
    best_scores = torch.full((len(going),), -torch.inf, device=device)
    while len(going):
        step = place.steps
        output, place = model.decoder(said[None, :, -1], place, memory)
        must_end = ended | (step >= limits[going]).repeat_interleave(beam)
        options = _allowed(model.head.log_prob(output[0]), must_end, ended, step, tags)
        gains, choices = options.topk(min(beam, options.shape[1]))
        scores, picks = (scores.view(-1, 1) + gains).view(len(going), -1).topk(beam)
        firsts = beam * torch.arange(len(going), device=device)[:, None]
        parents = (firsts + picks // gains.shape[1]).flatten()
        new = choices.view(len(going), -1).gather(1, picks).flatten()
        said = torch.cat([said[parents], new[:, None]], dim=1)
        just_ended = (new == BOUNDARY_ID) & ~ended[parents]
        ended = (new == BOUNDARY_ID) | scores.flatten().isinf()
        mean, which = (scores / (step + 1)).where(just_ended.view(-1, beam), -torch.inf).max(1)
        for n in (mean > best_scores[going]).nonzero().flatten().tolist():
            best[int(going[n])] = said[n * beam + which[n], 1:-1].tolist()
        best_scores[going] = best_scores[going].maximum(mean)
        stays = ~ended.view(-1, beam).all(1)
        kept = stays.repeat_interleave(beam)
        if not stays.all():
            memory = memory.take(kept)
        going, scores, said, ended = going[stays], scores[stays], said[kept], ended[kept]
        place = place.take(parents[kept])
    return best


def _allowed(options: Tensor, must_end: Tensor, ended: Tensor, step: int, tags: bool) -> Tensor:
    """No output is empty, and a tagger says a tag for each word and then ends."""
    ending = options[:, BOUNDARY_ID].masked_fill(ended | tags, 0)
    if tags:
        options[:, : len(SPECIAL)] = -torch.inf
    elif step == 0:
        options[:, BOUNDARY_ID] = -torch.inf
    options[must_end] = -torch.inf
    options[must_end, BOUNDARY_ID] = ending[must_end]
    return options
