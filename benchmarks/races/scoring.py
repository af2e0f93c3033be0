"""Runs the sides of a race in turn, and makes rows of what they took."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import timed

from races.inputs import Inputs

HEADER = "| Work | Against | featstore | Peer | Ratio (range) |\n|---|---|--:|--:|--:|"


class Side(NamedTuple):
    seconds: list[float]
    answers: list[Any]


class Row(NamedTuple):
    work: str
    against: str
    ours: str
    theirs: str
    ratio: str
    target: str
    is_met: bool | None

    def __str__(self) -> str:
        verdict = {True: f" {self.target}: met", False: f" {self.target}: MISSED", None: ""}
        return self.figures + verdict[self.is_met]

    @property
    def figures(self) -> str:
        """As the manual has it, without the target."""
        return f"| {' | '.join(self[:5])} |"


def race(
    inputs: Inputs,
    sides: Mapping[str, Callable[[], Any]],
    times: int = 1,
    once: Collection[str] = (),
    *,
    turns: bool = True,
) -> dict[str, Side]:
    """If it `turns`, every other round runs backwards, so that a machine's drift favours no side.

    Peers that take minutes run `once`, and every round is compared with that. Named last, they
    run between the first two rounds.
    """
    found = {name: Side([], []) for name in sides}
    for number in range(times * inputs.rounds):
        for name in list(sides)[:: -1 if turns and number % 2 else 1]:
            if number and name in once:
                continue
            answer, seconds = timed(sides[name])
            inputs.empty_trash()
            found[name].seconds.append(seconds)
            found[name].answers.append(answer)
    return found


def own_times(side: Side) -> Side:
    """For a side whose answer is the time that counts."""
    return Side(side.answers, [])


def speed_row(
    work: str,
    against: str,
    ours: Side,
    theirs: Side,
    least: float | None,
    *,
    form: Callable[[float], str] = "{:.1f}x".format,
) -> Row:
    """The ratio is the peer's time over ours, within each round."""
    ratios = np.divide(theirs.seconds, ours.seconds)
    target, is_met = (form(least), bool(np.median(ratios) >= least)) if least else ("", None)
    times = _time(ours), _time(theirs)
    return Row(work, against, *times, spread(ratios, form), target.replace(".0x", "x"), is_met)


def cost_row(work: str, against: str, ours: Side, theirs: Side, most: float | None) -> Row:
    """The time that we add to the peer's, which may be `most` times as long."""
    added, form = np.divide(ours.seconds, theirs.seconds) - 1, "{:+.0%}".format
    target = f"{form(most - 1)} at most" if most else ""
    is_met = bool(np.median(added) <= most - 1) if most else None
    return Row(work, against, _time(ours), _time(theirs), spread(added, form), target, is_met)


def memory_row(against: str, ours: Side, theirs: Side, most: float) -> Row:
    """Of sides whose answers end with their peak in MB."""
    peaks = [[peak for *_, peak in side.answers] for side in (ours, theirs)]
    shares, sizes = np.divide(*peaks), (f"{np.median(each):,.0f} MB" for each in peaks)
    cells = *sizes, spread(shares, "{:.0%}".format), f"{most:.0%} at most"
    return Row("Its peak memory", against, *cells, bool(np.median(shares) <= most))


def writing_row(stored: Side, unstored: Side) -> Row:
    work, against = "Its writing and checksums", "The same build, storing nothing"
    return cost_row(work, against, stored, unstored, 1.1)


def accuracy_row(against: str, ours: Any, theirs: Any, most_lost: float | None = 0.2) -> Row:
    """Of shares from 0 to 1, in points."""
    gains = 100 * np.subtract(ours, theirs)
    if not abs(gains.mean()) < 5:
        sys.exit(f"{against}: {gains.mean():+.1f} points apart, so a side has gone wrong.")
    means = (f"{100 * np.mean(side):.2f}" for side in (ours, theirs))
    target = f"-{most_lost} at worst" if most_lost else ""
    is_met = bool(gains.mean() >= -most_lost) if most_lost else None
    return Row(
        "Its accuracy", against, *means, spread(gains, "{:+.2f}".format, np.mean), target, is_met
    )


def spread(values: Any, form: Callable[[float], str], centre: Any = np.median) -> str:
    middle, low, high = (form(each(values)) for each in (centre, np.min, np.max))
    return middle if low == high else f"{middle} ({low} to {high})"


def require_same(found: np.ndarray, expected: np.ndarray, peer: str, within: float = 2e-3) -> None:
    """A ratio means something only if both sides computed the same. float16 loses up to 1e-3."""
    if found.shape != expected.shape:
        sys.exit(f"{peer} gave shape {expected.shape}, and featstore {found.shape}.")
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    if not errors.max() <= within:
        sys.exit(f"{(~(errors <= within)).sum()} rows differ from those of {peer}.")


@contextmanager
def silence() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        yield


def _time(side: Side) -> str:
    seconds = float(f"{np.median(side.seconds):.3g}")
    return f"{seconds:,g} s" if seconds >= 0.1 else f"{1000 * seconds:g} ms"
