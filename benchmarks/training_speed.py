"""The time to a dev perplexity of translation, beside a plain PyTorch loop of the same model."""

import argparse
import math
import random
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import print_machine, timed, verdict
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

import encoders

WIDTH, DEPTH, BATCH, VOCABULARY = 256, 2, 64, 50_000
PADDING, BOUNDARY, UNKNOWN = range(3)
LEAST_RATIO = 2
MOST_EPOCHS = 3

Pairs = list[tuple[Tensor, Tensor]]


class Plain(nn.Module):
    """It starts as featstore's model does, or it would lose by its first weights alone."""

    def __init__(self, source_words: int, target_counts: Tensor) -> None:
        super().__init__()
        self.source, self.target = (
            nn.Embedding(n, WIDTH) for n in (source_words, len(target_counts))
        )
        self.encoder = nn.ModuleList(nn.LSTM(WIDTH, WIDTH) for _ in range(DEPTH))
        self.decoder = nn.LSTM(WIDTH, WIDTH, DEPTH)
        self.bridges = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH))
        self.query, self.merge = (nn.Linear(n * WIDTH, WIDTH, bias=False) for n in (1, 2))
        self.head, self.dropout = nn.Linear(WIDTH, len(target_counts)), nn.Dropout(0.1)
        for name, weight in self.named_parameters():
            if name in ("source.weight", "target.weight") or "weight_ih" in name:
                nn.init.normal_(weight, std=3 / WIDTH**0.5 if "weight_ih" in name else 0.3)
            elif "bias_" in name:
                nn.init.zeros_(weight)
        self.head.bias.data = ((target_counts + 1) / (target_counts + 1).sum()).log()

    def forward(self, batch: Pairs) -> tuple[Tensor, int]:
        source, target = (pad_sequence(list(side)) for side in zip(*batch, strict=True))
        ends, memory = (source != PADDING).sum(0) - 1, self.dropout(self.source(source))
        hidden, cells = [], []
        for block, bridge in zip(self.encoder, self.bridges, strict=True):
            memory = block(memory)[0]
            hidden.append(memory[ends, torch.arange(len(batch))])
            cells.append(bridge(hidden[-1]))
        start = torch.stack(hidden), torch.stack(cells)
        states = self.decoder(self.dropout(self.target(target[:-1])), start)[0]
        scores = torch.einsum("tbw,sbw->tbs", self.query(states), memory) / WIDTH**0.5
        weights = scores.masked_fill(source.T == PADDING, -torch.inf).softmax(-1)
        context = torch.einsum("tbs,sbw->tbw", weights, memory)
        outputs = self.dropout(self.merge(torch.cat([context, states], -1)).tanh())
        real = target[1:] != PADDING
        loss = cross_entropy(self.head(outputs[real]), target[1:][real], reduction="sum")
        return loss, int(real.sum())


def batches(pairs: Pairs) -> list[Pairs]:
    ordered = sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0])))
    return [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]


def plain_loop(folder: Path) -> tuple[float, float]:
    """One epoch. Returns the dev perplexity, and the predicted words a second."""
    sides, sizes = {}, []
    for language in ("en", "de"):
        lines = {
            s: (folder / f"{s}.{language}").read_text().splitlines() for s in ("train", "valid")
        }
        common = Counter(" ".join(lines["train"]).split()).most_common(VOCABULARY)
        ids = {word: number for number, (word, _) in enumerate(common, UNKNOWN + 1)}
        sizes.append(len(ids) + UNKNOWN + 1)
        # As in featstore, a quarter of the words seen once train the unknown word.
        stand_ins = {word: UNKNOWN for word, count in common[::4] if count == 1}
        for split, text in lines.items():
            known = ids | stand_ins if split == "train" else ids
            numbered = ([known.get(word, UNKNOWN) for word in line.split()] for line in text)
            sides[split, language] = [torch.tensor([BOUNDARY, *n, BOUNDARY]) for n in numbered]
    train, dev = (
        batches([(en[:-1], de) for en, de in zip(sides[s, "en"], sides[s, "de"], strict=True)])
        for s in ("train", "valid")
    )
    torch.manual_seed(0)
    model = Plain(sizes[0], torch.cat(sides["train", "de"]).bincount(minlength=sizes[1]))
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    started, total = time.perf_counter(), 0
    for step, batch in enumerate(random.Random(0).sample(train, len(train))):
        done = (step + 0.5) / len(train)
        optimizer.param_groups[0]["lr"] = min(done / 0.02, 1, 2 * (1 - done)) / WIDTH
        optimizer.zero_grad()
        loss, words = model(batch)
        (loss / words).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        total += words
    speed = total / (time.perf_counter() - started)
    with torch.no_grad():
        losses, counts = zip(*map(model.eval(), dev), strict=True)
    return math.exp(sum(losses) / sum(counts)), speed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="data/text of a study's --out")
    parser.add_argument("--pairs", type=int, default=20_000)
    given = parser.parse_args()
    print_machine()
    torch.optim.Adam(nn.Linear(1, 1).parameters())  # Or the first side would pay for its imports.
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in ("train.en", "train.de", "valid.en", "valid.de"):
            lines = (given.text / name).read_text().splitlines(keepends=True)
            (folder / name).write_text("".join(lines[: given.pairs]))
        (goal, speed), plain_seconds = timed(lambda: plain_loop(folder))
        print(f"Plain loop: perplexity {goal:.2f} in {plain_seconds:.1f} s, {speed:,.0f} words/s")
        for precision in ("float32", "auto"):
            for epochs in range(1, MOST_EPOCHS + 1):
                ours = encoders.train(
                    folder / "train.en",
                    folder / f"{precision}-{epochs}",
                    **{"objective": "translation", "target": folder / "train.de"},
                    **{"tokenize": "none", "batch_size": BATCH, "epochs": epochs},
                    precision=precision,
                )
                print(
                    f"--precision {precision} --epochs {epochs}: perplexity "
                    f"{ours.dev_perplexity:.2f} in {ours.seconds:.1f} s, "
                    f"{ours.words_per_second:,.0f} words/s"
                )
                if has_arrived := ours.dev_perplexity <= goal:
                    break
    ratio = plain_seconds / ours.seconds
    return verdict(f"{ratio:.1f}x as fast", f"{LEAST_RATIO}x", has_arrived and ratio >= LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(not main())
