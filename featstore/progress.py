"""Progress of long work: bars on a terminal or in a notebook, otherwise log lines."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LOG_LINES = 15.0

_display: ContextVar[Progress | None] = ContextVar("display", default=None)
Report = Callable[[str, int, int, str], None]
"""Gets a bar's title, how much is done, its total and its unit. No title ends the bar."""
_report: ContextVar[Report | None] = ContextVar("report", default=None)


class Bar:
    def __init__(self, display: Progress, title: str, total: int, unit: str, done: int) -> None:
        self._display = display
        self._title, self._total, self._unit = title, total, unit
        self._done = self._done_before = done
        self._started = self._logged = time.monotonic()
        self.task = display.add_task(title, total=total, completed=done, status="")
        if report := _report.get():
            report(title, done, total, unit)

    def advance(self, amount: int, note: str = "") -> None:
        self._done += amount
        if report := _report.get():
            report(self._title, self._done, self._total, self._unit)
            return
        now = time.monotonic()
        rate = (self._done - self._done_before) / max(now - self._started, 1e-9)
        facts = [note] if note else []
        if rate:
            left = timedelta(seconds=round(max(self._total - self._done, 0) / rate))
            facts = [_rate_text(rate, self._unit), f"{left} left", *facts]
        self._display.update(self.task, completed=self._done, status=", ".join(facts))
        if self._display.disable and rate and now - self._logged >= SECONDS_BETWEEN_LOG_LINES:
            self._logged = now
            share = min(self._done / max(self._total, 1), 1)
            log.info("%s: %.0f%%, %s", self._title, 100 * share, ", ".join(facts))


@contextmanager
def track(title: str, total: int, unit: str, done: int = 0) -> Iterator[Bar]:
    """A bar with rate and time left. Bars opened inside it appear beneath it."""
    with ExitStack() as stack:
        display = _display.get()
        if display is None:
            display = _new_display()
            if not display.disable:
                stack.enter_context(display)
            stack.callback(_display.reset, _display.set(display))
        bar = Bar(display, title, total, unit, done)
        stack.callback(display.remove_task, bar.task)
        if report := _report.get():
            stack.callback(report, "", 0, 0, "")
        yield bar


@contextmanager
def hidden() -> Iterator[None]:
    token = _display.set(Progress(disable=True))
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def reported(report: Report) -> Iterator[None]:
    """Instead of shown, for a process that works for another."""
    token = _report.set(report)
    try:
        with hidden():
            yield
    finally:
        _report.reset(token)


def _new_display() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        # Without that package, rich would put a warning into the notebook for each bar.
        disable=not (find_spec("ipywidgets") if console.is_jupyter else console.is_interactive),
    )


def _rate_text(rate: float, unit: str) -> str:
    if unit == "bytes":
        return f"{rate / 1e6:.1f} MB/s"
    return f"{rate:,.0f} {unit}/s" if rate >= 10 else f"{60 * rate:.1f} {unit}/min"
