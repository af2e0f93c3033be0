"""Runs a tokenizer and a torch network, with no code for any one architecture."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from encoders.models import scoring
from encoders.models.linear_layers import speed_up
from encoders.models.network import Network, run_checked, run_padded
from encoders.models.packing import Packer
from encoders.models.passes import Pass, Sequences, TokenBatch
from encoders.models.protocol import (
    Activations,
    Capture,
    Edit,
    HookPoint,
    ModelOptions,
    Site,
    Surprisals,
    TextReader,
    are_sentences,
)
from encoders.models.trial import TRIAL_TOKENS, can_skip_places, require_same, try_out, try_sites
from encoders.tokens.alignment import (
    WORD_AUDIT,
    Alignment,
    Tokenizer,
    align_text,
    align_words,
    audit_sentence,
)
from encoders.tokens.batching import Batcher, distinct_windows
from encoders.tokens.pooling import Pooled, pool_texts, pool_words, with_first_rows
from featstore import progress
from featstore.compute.products import warn_without_bf16
from featstore.compute.runtime import (
    POOL_SIZE,
    download,
    exact_inference,
    has_thread_pool,
    upload,
)
from featstore.corpus.sentences import Sentence
from featstore.errors import InputError, SettingError
from featstore.results.predictions import Floats
from featstore.rows import Indices, Vectors
from featstore.storage.entry_rows import TokenizedText
from featstore.storage.options import DECODER, RESIDUAL
from featstore.storage.records import Record
from featstore.storage.row_table import Corpus
from featstore.storage.writing.requests import ModelInfo

if TYPE_CHECKING:
    from encoders.models.protocol import Batch

BATCH_TOKENS = {"packed": 384, "cpu": 768, "other": 8192}
"""On a CPU, larger batches lose more to padding than their products gain. Unless the weights are
packed beforehand, each product packs them anew, which takes more rows to pay for."""
USUAL_WINDOW = 4096
"""For a model and a tokenizer that state no limit."""
_CAPTURED_BYTES = {"packed": 128 << 20, "cpu": 128 << 20, "other": 2 << 30}
"""For one batch, unless a single sequence takes more."""


class Predictor(Protocol):
    """A network that has its head."""

    is_masked: bool
    mask: int | None
    word_marks: Vectors

    def predict(
        self, batch: TokenBatch, queries: scoring.Queries, edits: Sequence[Edit]
    ) -> tuple[Floats, Floats]:
        """Each target's nats without an edit and under each, and each place's word marks."""

    def editing(self, edit: Edit) -> AbstractContextManager[None]: ...


class TokenModel:
    """A tokenizer and a network, from sentences to rows: windows, batches, passes and pooling."""

    def __init__(
        self,
        network: Network,
        tokenizer: Tokenizer,
        options: ModelOptions,
        description: dict[str, object],
        *,
        distrust: bool = True,
    ) -> None:
        """`description` is for `featstore info`, and `distrust` for code that is not transformers'.

        Such a network is never copied, and its real batches are checked too.
        """
        self._network, self._tokenizer, self._options = network, tokenizer, options
        self._description, self._distrust = description, distrust
        self._special = special = len(tokenizer.before) + len(tokenizer.after)
        stated = [limit for limit in (network.limit, tokenizer.limit) if limit]
        self._window = options.window or min(stated, default=USUAL_WINDOW)
        if self._window <= special:
            raise SettingError(f"--window must be above {special}: special tokens take that many.")
        if network.limit and self._window > network.limit:
            raise SettingError(f"--window must be at most {network.limit}, the model's positions.")
        self._room, self._largest_checked = self._window - special, 1

    def info(self, corpus: Corpus) -> ModelInfo:
        self.load(corpus)
        options = self._options
        audit, first_seen = Counter[str](), dict[str, int]()
        for number, (sentence, aligned) in enumerate(self._scan(corpus)):
            counts = audit_sentence(sentence, aligned, self._room, self._tokenizer.unknown)
            audit += counts
            first_seen = dict.fromkeys(counts, number) | first_seen
        keys = [k for k in WORD_AUDIT if k != "words_sharing_pieces" or options.input == "text"]
        description = self._described(input=options.input, pooling=options.pooling or "mean")
        description["first_sentence"] = {key: first_seen[key] for key in keys if key in first_seen}
        return ModelInfo(self._behaviour.widths, description, {key: audit[key] for key in keys})

    def text_reader(self, corpus: Corpus) -> TextReader:
        self.load(corpus)
        widths, causal = self._behaviour.widths, self._behaviour.causal
        tokenize, start = self._tokenizer.tokenize, self._tokenizer.start
        return TextReader(tokenize, widths, self._described(), causal, self._window, start=start)

    def sites(self, corpus: Corpus) -> dict[str, Site]:
        self.load(corpus)
        return self._sites | ({DECODER: Site([])} if self._network.has_decoder else {})

    def _described(self, **alignment: str) -> Record:
        options = self._options
        reading = {"window": self._window, **options.changed_among("bos", "language")}
        encoder = self._description | options.changed_among("precision", "weights")
        return {"encoder": encoder, "alignment": alignment | reading}

    def load(self, corpus: Corpus) -> None:
        if hasattr(self, "_batcher"):
            return
        network, options, distrust = self._network, self._options, self._distrust
        first = self._align(corpus.sentences(range(min(corpus.record.sentences, TRIAL_TOKENS))))
        length = np.clip((network.limit or self._window) - self._special, 2, TRIAL_TOKENS)
        sample = np.resize([token for aligned in first for token in aligned.ids], length).tolist()
        speed = partial(speed_up, network.model, bf16=options.is_bf16, words=corpus.record.words)
        is_exact = not (options.is_bf16 or distrust)
        is_packed = is_exact and speed()
        with exact_inference():
            self._behaviour = behaviour = try_out(network, self._tokenizer, sample)
            self._sites = (
                try_sites(network, self._tokenizer, sample) if options.looks_inside else {}
            )
        if options.is_bf16:  # After the trial, which needs float32 to tell what padding does.
            warn_without_bf16(network.device)
            is_packed = speed()
        kind = "packed" if is_packed else "cpu" if network.device.type == "cpu" else "other"
        self._batcher = Batcher(BATCH_TOKENS[kind], pads=behaviour.pads)
        self._captured_bytes, self._skips = _CAPTURED_BYTES[kind], dict[int, bool]()
        # No trial could tell a fault of a shortcut from coarse rounding.
        self._is_exact = is_exact and not behaviour.coarse
        # Batches that run at once need modules of their own, for their hooks and caches.
        is_plain = not distrust and not hasattr(network.model, "hf_device_map")
        uses_pool = is_plain and has_thread_pool(network.device)
        # Some masked models scale a sequence by its share of masks.
        packs = self._is_exact and behaviour.pads and (behaviour.causal or not options.predicts)
        self._packer = Packer(network, behaviour, self._batcher, packs=packs, uses_pool=uses_pool)
        self._idle = SimpleQueue[Network]()
        self._idle.put(network)
        for _ in range(POOL_SIZE - 1 if uses_pool else 0):
            shared = {id(weights): weights for weights in network.model.parameters()}
            self._idle.put(copy.deepcopy(network, shared))

    def run(self, batch: "Batch", capture: Capture) -> Iterator[Activations]:
        if capture.depth > (self._network.depth or capture.depth):
            raise ValueError(f"Block {capture.depth} was not loaded.")
        sites = self._sites | {RESIDUAL: Site(self._behaviour.widths)}
        width = sum(sites[site].widths[layer] for layer, site in capture.points)
        self._batcher.limit(self._captured_bytes // (4 * width))
        if are_sentences(batch):
            return self._run_words(batch, capture)
        return self._run_texts(cast("Sequence[TokenizedText]", batch), capture)

    def _run_words(self, batch: Sequence[Sentence], capture: Capture) -> Iterator[Activations]:
        aligned, device = self._align(batch), self._network.device
        windows = distinct_windows(aligned, self._tokenizer, self._room, self._behaviour.causal)
        sequences, before = list(windows), len(self._tokenizer.before)

        def pool(states: dict[HookPoint, Tensor], places: dict[int, Indices]) -> Pooled:
            uses = [(w, own[before:]) for n, own in places.items() for w in windows[sequences[n]]]
            return pool_words(states, uses, self._options.pooling, device)

        return self._pooled(sequences, (), capture, pool)

    def _run_texts(self, batch: Sequence[TokenizedText], capture: Capture) -> Iterator[Activations]:
        uses = defaultdict(list)  # A text that is repeated, as for each of its spans, runs once.
        for text, row in with_first_rows(batch):
            uses[tuple(text.token_ids), tuple(text.token_types or ())].append((text, row))
        distinct = list(uses)

        def pool(states: dict[HookPoint, Tensor], places: dict[int, Indices]) -> Pooled:
            texts = [(*use, own) for n, own in places.items() for use in uses[distinct[n]]]
            return pool_texts(states, texts, self._network.device)

        ids, types = ([each[side] for each in distinct] for side in (0, 1))
        read = [[n for t, _ in uses[each] for row in t.pooled for n in row] for each in distinct]
        return self._pooled(ids, types, capture, pool, read)

    def score(self, batch: "Batch", edits: Sequence[Edit] = ()) -> Surprisals:
        head, tokenizer = cast("Predictor", self._network), self._tokenizer
        if head.is_masked == self._behaviour.causal:
            raise InputError(
                f"By its config this is a {'masked' if head.is_masked else 'causal'} language "
                "model, but a trial of what its tokens see says otherwise. Check is_decoder there."
            )
        if not are_sentences(batch):
            texts = cast("Sequence[TokenizedText]", batch)
            inputs = [scoring.Input((*t.token_ids,), (*(t.token_types or ()),)) for t in texts]
            scores = self._token_scores(inputs, edits, word_ends=False)
            return scoring.of_texts([scores[each].nats for each in inputs], texts)
        windows = distinct_windows(self._align(batch), tokenizer, self._room, not head.is_masked)
        word_ends = not (head.is_masked or edits) and bool(head.word_marks[:, 0].any())
        scores = self._token_scores(map(scoring.Input, windows), edits, word_ends=word_ends)
        lengths, marks = [len(each.forms) for each in batch], head.word_marks if word_ends else None
        return scoring.of_words(scores, windows, lengths, len(tokenizer.before), marks)

    def _token_scores(
        self, inputs: Iterable[scoring.Input], edits: Sequence[Edit], *, word_ends: bool
    ) -> dict[scoring.Input, scoring.TokenScores]:
        head, scores = cast("Predictor", self._network), scoring.blank_scores(inputs, len(edits))

        def predict(batch: TokenBatch, queries: scoring.Queries) -> tuple[Floats, Floats]:
            with self._borrowed() as network:
                nats, chances = cast("Predictor", network).predict(batch, queries, edits)
            if not np.isfinite(nats[0]).all() or np.isnan(nats).any():
                raise InputError(
                    "The model gave NaN or infinity for a token's probability. If it runs in "
                    "float16, use --weights bfloat16. If it is steered, lower --scale."
                )
            return nats, chances

        def in_passes(
            sequences: Sequences, types: Sequences, work: scoring.Work, begin: scoring.Begin
        ) -> None:
            depth, purpose = len(self._behaviour.widths) - 1, (*edits, word_ends)
            for passes in self._packer.arrange(sequences, types, depth, purpose, len(edits)):
                if passes.prefix:
                    begin(passes.prefix, self._network.device)
                deque(self._packer.map(passes, work), maxlen=0)

        if head.is_masked and head.mask is not None:
            special = {*self._tokenizer.before, *self._tokenizer.after}
            scoring.score_masked(scores, predict, in_passes, head.mask, special)
        else:
            scoring.score_causally(scores, predict, in_passes, word_ends=word_ends)
        return scores

    def editing(self, edit: Edit) -> AbstractContextManager[None]:
        """Of the network itself, whoever runs it."""
        return cast("Predictor", self._network).editing(edit)

    @contextmanager
    def _borrowed(self) -> Iterator[Network]:
        network = self._idle.get()
        try:
            yield network
        finally:
            self._idle.put(network)

    def _pooled(
        self,
        sequences: Sequences,
        types: Sequences,
        capture: Capture,
        pool: Callable[[dict[HookPoint, Tensor], dict[int, Indices]], Pooled],
        read: Sequences = (),
    ) -> Iterator[Activations]:
        """`read` has the tokens of each sequence that `pool` reads, unless it reads them all."""
        device, skips = self._network.device, bool(read) and self._can_skip_places(capture.depth)

        def run(batch: TokenBatch) -> dict[HookPoint, Tensor]:
            with self._borrowed() as network:
                return run_checked(network, batch, capture)

        def encode(of_prefix: dict[HookPoint, Tensor], own: Pass) -> Activations:
            batch, size = own.batch, own.batch.ids.numel()
            # The prefix's states come after those of the batch.
            places = {n: np.append(size + np.arange(batch.start), p) for n, p in own.places.items()}
            kept = np.unique(np.concatenate([p[read[n]] if read else p for n, p in places.items()]))
            if skips and 0 < 2 * len(inside := kept[kept < size]) < size:
                batch = batch._replace(kept=upload(inside, device))
            states = run(batch)
            if self._distrust:
                self._check_batch(own, states, sequences, types, capture)
            if kept[-1] >= size:
                states = {p: torch.cat([*states[p], *of_prefix[p]]) for p in states}
            rows, vectors = pool(states, places)
            return Activations(rows, download(vectors))

        purpose = (*capture.points, capture.edit)
        for passes in self._packer.arrange(sequences, types, capture.depth, purpose):
            of_prefix = passes.prefix.run(run, device) if passes.prefix else {}
            yield from self._packer.map(passes, partial(encode, of_prefix))

    def _can_skip_places(self, depth: int) -> bool:
        if self._is_exact and depth not in self._skips:
            self._skips[depth] = can_skip_places(self._network, self._behaviour.sample, depth)
        return self._skips.get(depth, False)

    def _check_batch(
        self,
        own: Pass,
        states: dict[HookPoint, Tensor],
        sequences: Sequences,
        types: Sequences,
        capture: Capture,
    ) -> None:
        """A model that sorts its batch may keep the order of one as small as the trial's."""
        if (size := len(numbers := list(own.places))) < 2 * self._largest_checked:
            return
        for number in {numbers[0], numbers[size // 3], numbers[-1]}:
            alone = run_padded(self._network, [sequences[number]], capture, types[number:][:1])
            batched = [states[point].flatten(0, 1)[own.places[number]] for point in alone]
            coarse = self._options.is_bf16 or self._network.is_coarse
            require_same(batched, [each[0] for each in alone.values()], coarse=coarse)
        self._largest_checked = size

    def _align(self, sentences: Sequence[Sentence]) -> list[Alignment]:
        align = align_text if self._options.input == "text" else align_words
        return align(sentences, self._tokenizer)

    def _scan(self, corpus: Corpus) -> Iterator[tuple[Sentence, Alignment]]:
        with progress.track("Splitting words", corpus.record.words, "words") as bar:
            for sentences in corpus.scan():
                yield from zip(sentences, self._align(sentences), strict=True)
                bar.advance(sum(len(sentence.forms) for sentence in sentences))
