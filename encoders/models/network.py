"""Runs a tokenizer and a torch network, with no code for any one architecture.

What differs between architectures is found out by a trial on a dozen tokens, before any build.
"""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from encoders.models import scoring
from encoders.models.passes import Pass, Sequences, TokenBatch, padded_batch, plain_pass, tree_pass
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
from encoders.tokens.prefixes import Tree, prefix_trees, strains
from featstore import progress
from featstore.compute.products import Dense, warn_without_bf16
from featstore.compute.runtime import (
    POOL_SIZE,
    download,
    exact_inference,
    has_thread_pool,
    thread_pool,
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

TRIAL_TOKENS = 12
BATCH_TOKENS = {"packed": 384, "cpu": 768, "other": 8192}
"""On a CPU, larger batches lose more to padding than their products gain. Unless the weights are
packed beforehand, each product packs them anew, which takes more rows to pay for."""
USUAL_WINDOW = 4096
"""For a model and a tokenizer that state no limit."""
_MOST_NODES_PER_TOKEN = 0.9
"""Trees that save less do not pay for their masks."""
_MOST_BYTES_COPIED = 512 << 20
_CAPTURED_BYTES = {"packed": 128 << 20, "cpu": 128 << 20, "other": 2 << 30}
"""For one batch, unless a single sequence takes more."""

T = TypeVar("T")


class Network(Protocol):
    """The torch side of a `TokenModel`."""

    model: nn.Module
    limit: int | None
    """The most tokens that it has positions for."""
    takes_mask: bool
    device: torch.device
    depth: int | None = None
    """Where only the first blocks are loaded, their number. Higher layers have only their shape."""
    takes_trees: bool = False
    """It can be given positions, and a mask of what each token sees."""
    has_decoder: bool = False
    is_coarse: bool = False
    """It computes in fewer bits than float32."""

    def find_layers(self, ids: Tensor) -> Capture:
        """All that it has, found by running one sequence. It comes before any `run`."""

    def find_sites(self, ids: Tensor) -> dict[str, Site]:
        """Likewise, after `find_layers`."""
        return {}

    def run(self, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
        """(sequences, tokens, width) for each point."""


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


class StopEarly(BaseException):
    """Raised by a hook once all that was asked for is known. No model's `except` catches it."""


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
            raise SettingError(f"--window must be above {special}: special pieces take that many.")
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
        with exact_inference():
            self._behaviour, self._sites = _try_out(network, self._tokenizer, sample), {}
            if options.looks_inside:
                self._sites = _try_sites(network, self._tokenizer, sample)
        kind = "cpu" if network.device.type == "cpu" else "other"
        # After the trial, which needs float32 to tell what padding does.
        if options.is_bf16:
            warn_without_bf16(network.device)
        if (options.is_bf16 or not distrust) and _speed_up(network.model, bf16=options.is_bf16):
            kind = "packed"
        self._batcher = Batcher(BATCH_TOKENS[kind], pads=self._behaviour.pads)
        self._captured_bytes, self._proven = _CAPTURED_BYTES[kind], dict[tuple[int, int], int]()
        is_exact = self._behaviour.pads and not (options.is_bf16 or distrust)
        self._shares = network.takes_trees and self._behaviour.causal and is_exact
        # Batches that run at once need modules of their own, for their hooks and caches.
        is_plain = not distrust and not hasattr(network.model, "hf_device_map")
        self._uses_pool = is_plain and has_thread_pool(network.device)
        self._idle = SimpleQueue[Network]()
        self._idle.put(network)
        for _ in range(POOL_SIZE - 1 if self._uses_pool else 0):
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
        return self._pooled(ids, types, capture, pool)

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

        def in_passes(sequences: Sequences, types: Sequences, work: Callable[[Pass], None]) -> None:
            deque(
                self._in_passes(sequences, types, len(self._behaviour.widths) - 1, work), maxlen=0
            )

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
    ) -> Iterator[Activations]:
        def encode(own: Pass) -> Activations:
            with self._borrowed() as network:
                states = run_checked(network, own.batch, capture)
            # A model that sorts its batch may keep the order of one as small as the trial's.
            if (
                self._distrust
                and (size := len(numbers := list(own.places))) >= 2 * self._largest_checked
            ):
                for number in {numbers[0], numbers[size // 3], numbers[-1]}:
                    alone = run_padded(network, [sequences[number]], capture, types[number:][:1])
                    batched = [states[point].flatten(0, 1)[own.places[number]] for point in alone]
                    coarse = self._options.is_bf16 or network.is_coarse
                    _require_same(batched, [each[0] for each in alone.values()], coarse=coarse)
                self._largest_checked = size
            rows, vectors = pool(states, own.places)
            return Activations(rows, download(vectors))

        return self._in_passes(sequences, types, capture.depth, encode)

    def _in_passes(
        self, sequences: Sequences, types: Sequences, depth: int, work: Callable[[Pass], T]
    ) -> Iterator[T]:
        device, trees = self._network.device, [] if any(types) else self._trees(sequences, depth)

        def of_batch(numbers: Indices) -> T:
            if trees:
                return work(tree_pass([trees[number] for number in numbers], device))
            return work(plain_pass(numbers, sequences, types, device))

        lengths = [len(tree.ids) for tree in trees] or list(map(len, sequences))
        with thread_pool(device) if self._uses_pool else nullcontext(map) as each:
            yield from self._batcher.map(lengths, of_batch, each)

    def _trees(self, sequences: Sequences, depth: int) -> list[Tree]:
        """Empty if they save little, or if the hardest sequences differ there from alone."""
        trees = prefix_trees(sequences) if self._shares else []
        if sum(len(tree.ids) for tree in trees) >= _MOST_NODES_PER_TOKEN * sum(map(len, sequences)):
            return []
        every = [(strains(path), tree, n) for tree in trees for n, path in tree.paths.items()]
        for kind in range(3 * bool(every)):
            own, tree, number = max(every, key=lambda each: each[0][kind])
            if own[kind] > self._proven.get((depth, kind), 0):
                if not _is_same_in_tree(self._network, tree, number, sequences[number], depth):
                    self._shares = False
                    return []
                self._proven |= {
                    (depth, k): max(n, self._proven.get((depth, k), 0)) for k, n in enumerate(own)
                }
        return trees

    def _align(self, sentences: Sequence[Sentence]) -> list[Alignment]:
        align = align_text if self._options.input == "text" else align_words
        return align(sentences, self._tokenizer)

    def _scan(self, corpus: Corpus) -> Iterator[tuple[Sentence, Alignment]]:
        with progress.track("Splitting words", corpus.record.words, "words") as bar:
            for sentences in corpus.scan():
                yield from zip(sentences, self._align(sentences), strict=True)
                bar.advance(sum(len(sentence.forms) for sentence in sentences))


def _is_same_in_tree(
    network: Network, tree: Tree, number: int, ids: Sequence[int], depth: int
) -> bool:
    capture, (batch, places) = Capture.of([depth]), tree_pass([tree], network.device)
    try:
        (found,) = run_checked(network, batch, capture).values()
    except Exception:  # A model that makes its own use of the mask fails in many ways.
        return False
    (alone,) = run_padded(network, [ids], capture).values()
    return largest_difference(found[0, places[number]], alone[0]) < 5e-5


def run_padded(
    network: Network, sequences: Sequences, capture: Capture, types: Sequences = ()
) -> dict[HookPoint, Tensor]:
    return run_checked(network, padded_batch(sequences, types, device=network.device), capture)


def run_checked(network: Network, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
    ids, states = batch.ids, network.run(batch, capture)
    for (layer, _), state in states.items():
        shape = tuple(getattr(state, "shape", ()))
        if shape[:-1] != ids.shape:
            raise InputError(
                f"Layer {layer} of the model has shape {shape} for {len(ids)} sequences of "
                f"{ids.shape[1]} pieces, so it has no vector for each piece. Choose another model."
            )
    return states


@dataclass(frozen=True)
class Behaviour:
    widths: list[int]
    causal: bool
    """No token sees those after it, so windows favour the context on the left."""
    pads: bool
    """Masked padding changes no value, as it does in FNet and ConvBERT."""
    signature: list[str]
    """Coarse figures of the outputs, which differ where the same weights are used differently."""


def _try_out(network: Network, tokenizer: Tokenizer, sample: Sequence[int]) -> Behaviour:
    """Nothing is assumed of an architecture that a few short sequences can show."""
    half, before, after = (len(sample) + 1) // 2, tokenizer.before, tokenizer.after
    changed = [*sample[:half], *(abs(token - 1) for token in sample[half:])]
    long, other, short, changed = (
        [*before, *each, *after] for each in (sample, sample[::-1], sample[:half], changed)
    )
    every = network.find_layers(torch.tensor([long], device=network.device))
    loaded = Capture(every.points[: (network.depth or every.depth) + 1])
    whole, shorter = _last_of(network, every, [long]), _last_of(network, loaded, [short])
    alone, coarse = whole[: len(shorter)], network.is_coarse or _is_coarse(whole)
    _require_same(_last_of(network, loaded, [other, long]), alone, coarse=coarse)
    # Of the same length, so that both round alike. Coarse rounding would still grow with depth.
    shared, looked_at = len(before) + half, Capture(every.points[: 2 if coarse else None])
    starts = (
        [s[:shared] for s in each] for each in (_last_of(network, looked_at, [changed]), whole)
    )
    pads = network.takes_mask and not coarse
    return Behaviour(
        widths=[state.shape[-1] for state in whole],
        causal=_difference(*starts) < (2e-3 if coarse else 1e-4),
        pads=pads and _difference(_last_of(network, loaded, [long, short]), shorter) < 5e-5,
        signature=[_signature(state) for state in whole],
    )


def _try_sites(network: Network, tokenizer: Tokenizer, sample: Sequence[int]) -> dict[str, Site]:
    long, other = ([*tokenizer.before, *x, *tokenizer.after] for x in (sample, sample[::-1]))
    sites = network.find_sites(torch.tensor([long], device=network.device))
    first = Capture([HookPoint(list(map(bool, s.widths)).index(True), n) for n, s in sites.items()])
    if sites:
        batched, alone = (_last_of(network, first, each) for each in ([other, long], [long]))
        _require_same(batched, alone, coarse=network.is_coarse)
    return sites


def _last_of(network: Network, capture: Capture, sequences: Sequences) -> list[Tensor]:
    states = run_padded(network, sequences, capture)
    return [states[point][-1, : len(sequences[-1])] for point in capture.points]


def largest_difference(found: Tensor, expected: Tensor) -> float:
    """Over the rows, as a share of the row's norm. NaN is left for the build to report."""
    found, expected = (each.cpu().double().nan_to_num() for each in (found, expected))
    norms = expected.norm(dim=-1).clamp(min=torch.finfo(torch.float32).tiny)
    return float(((found - expected).norm(dim=-1) / norms).max())


def _require_same(batched: list[Tensor], alone: list[Tensor], *, coarse: bool = False) -> None:
    if _difference(batched, alone) > (0.1 if coarse or _is_coarse(alone) else 5e-3):
        raise InputError(
            "The model gives a sentence other vectors in a batch than alone. It gets ids of shape "
            "(sentences, pieces): check batch_first, that no tap sees the batch sorted, and that "
            "it draws no random numbers in eval mode."
        )


def _is_coarse(states: list[Tensor]) -> bool:
    return any(state.dtype in (torch.float16, torch.bfloat16) for state in states)


def _difference(found: list[Tensor], expected: list[Tensor]) -> float:
    return max(map(largest_difference, found, expected))


def _signature(state: Tensor) -> str:
    """Rounded, so that the last bits, which vary between machines, seldom change it."""
    values = state.cpu().double().flatten()
    places, norm = torch.arange(len(values), dtype=torch.float64), float(values.norm())
    shadows = (float(values @ torch.cos(places**2 * turn)) / (norm or 1) for turn in (1, 2))
    return " ".join([f"{norm:.3g}", *(f"{shadow:z.3f}" for shadow in shadows)])


def _speed_up(model: nn.Module, *, bf16: bool) -> bool:
    """Gives the linear layers the fast products. Returns whether their weights get packed.

    Only `forward` is replaced, since some models look at their layers' weights.
    """
    weights = {module: w for module in model.modules() if (w := _weight_of(module)) is not None}
    size = sum(weight.nbytes for weight in weights.values())
    if bf16 and 2 * size < _bytes_of_matrices(model):
        raise SettingError(
            "--precision bf16 would do little for this model, since most of its weights are not in "
            "plain linear layers. Leave it out."
        )
    layers = []
    for module, weight in weights.items():
        bias = module.bias if isinstance(module.bias, Tensor) else None
        layers.append(Dense(weight, bias, bf16=bf16, copies=size <= _MOST_BYTES_COPIED))
        vars(module)["forward"] = layers[-1]
    return any(layer.is_packed for layer in layers)


def _bytes_of_matrices(model: nn.Module) -> int:
    owners = (module for module in model.modules() if not isinstance(module, nn.Embedding))
    return sum(w.nbytes for each in owners for w in each.parameters(recurse=False) if w.ndim > 1)


def _weight_of(module: nn.Module) -> Tensor | None:
    """As (outputs, inputs). Not of subclasses, which may compute anything."""
    weight, kind = module._parameters.get("weight"), type(module)
    if weight is None or weight.dtype != torch.float32 or "forward" in vars(module):
        return None
    if (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D"):
        return weight.T
    return weight if kind is nn.Linear else None
