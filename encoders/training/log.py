"""What a training shows as it runs, and writes to its log."""

import json
import logging
import math
from dataclasses import astuple, dataclass
from typing import IO

from encoders.training.settings import TrainConfig
from featstore.progress import Bar

log = logging.getLogger(__name__)

STEPS_PER_LINE = 50


@dataclass(frozen=True)
class Tally:
    loss: float = 0.0
    words: int = 0
    """Predicted, counting sentence boundaries."""
    seconds: float = 0.0
    padding: int = 0
    places: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean_loss(self) -> float:
        return self.loss / self.words

    @property
    def words_per_second(self) -> float:
        return self.words / self.seconds

    @property
    def padding_share(self) -> float:
        return self.padding / self.places


class TrainingLog:
    def __init__(
        self, file: IO[bytes], bar: Bar, config: TrainConfig, unwritten: dict[str, list[Tally]]
    ) -> None:
        """`unwritten` has each direction's steps since its last line, and is kept up to date."""
        self._file, self._bar, self._config = file, bar, config
        self._unwritten = unwritten
        self._recent: dict[str, float] = {}

    def step(self, direction: str, epochs: float, rate: float, step: Tally) -> None:
        recent = 0.95 * self._recent.get(direction, step.mean_loss) + 0.05 * step.mean_loss
        self._recent[direction] = recent
        self._bar.advance(step.words, f"{self._title(direction, epochs)}, {self._text(recent)}")
        self._unwritten.setdefault(direction, []).append(step)
        if len(self._unwritten[direction]) == STEPS_PER_LINE:
            tally = sum(self._unwritten.pop(direction), Tally())
            self._write("steps", direction, epochs, tally, {"learning_rate": rate})

    def validation(self, direction: str, epochs: float, epoch: Tally, loss: float | None) -> None:
        """`epoch` counts the epoch so far."""
        dev = {} if loss is None else {"dev_loss": loss, "dev_perplexity": math.exp(loss)}
        self._write("epoch" if epochs % 1 == 0 else "validation", direction, epochs, epoch, dev)
        facts = [self._text(epoch.mean_loss), f"{epoch.words_per_second:,.0f} words/s"]
        facts += [f"dev {self._text(loss)}"] if loss is not None else []
        share = f" at {epochs % 1:.0%}" if epochs % 1 else ""
        log.info("%s%s: %s.", self._title(direction, epochs).capitalize(), share, ", ".join(facts))

    def _write(
        self, kind: str, direction: str, epochs: float, tally: Tally, more: dict[str, float]
    ) -> None:
        line = {
            "kind": kind,
            **({"direction": direction} if direction else {}),
            "epoch": round(epochs, 6),
            "loss": tally.mean_loss,
            "perplexity": perplexity(self._config, tally.mean_loss),
            "words_per_second": round(tally.words_per_second),
            "padding": round(tally.padding_share, 4),
            **more,
        }
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()

    def _title(self, direction: str, epochs: float) -> str:
        return f"{direction} epoch {math.ceil(round(epochs, 9))}/{self._config.epochs}".strip()

    def _text(self, loss: float) -> str:
        shown = perplexity(self._config, loss)
        return f"loss {loss:.2f}" + ("" if shown is None else f", perplexity {shown:,.1f}")


def perplexity(config: TrainConfig, loss: float) -> float | None:
    """Negative sampling gives no distribution over words, and so no perplexity."""
    return None if config.kind.embeddings_only else math.exp(loss)
